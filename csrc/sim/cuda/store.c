/* A store is a word for each chunk, followed by the chunks' bytes, of which only those that were
 * written take host memory. The layout is the same in private and in shared memory. */
#include "sim/cuda/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHUNK ((size_t)64 << 10)
#define WRITTEN ((uint64_t)1 << 32)

static size_t chunk_count(size_t size)
{
    return (size + CHUNK - 1) / CHUNK;
}

size_t store_span(size_t size)
{
    return chunk_count(size) * sizeof(uint64_t) + size;
}

static char *bytes_of(const struct store *store)
{
    return (char *)(store->chunks + chunk_count(store->size));
}

static void open_store(struct store *store)
{
    if (store->chunks)
        return;
    if (store->size <= CHUNK) {
        store->chunks = new_memory(store_span(store->size));
        return;
    }
    void *pages = mmap(NULL, store_span(store->size), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    store->chunks = checked(pages == MAP_FAILED ? NULL : pages);
}

void store_release(struct store *store)
{
    if (store->chunks && store->size > CHUNK)
        munmap(store->chunks, store_span(store->size));
    else
        free(store->chunks);
    store->chunks = NULL;
}

void fill_bytes(char *out, size_t phase, uint32_t word, size_t size)
{
    size_t done = 0;
    for (; done < size && done < sizeof word; done++)
        out[done] = (char)(word >> (phase + done) % sizeof word * 8);
    for (; done < size; done *= 2)
        memcpy(out + done, out, done < size - done ? done : size - done);
}

static size_t within_chunk(size_t offset, size_t size)
{
    size_t room = CHUNK - offset % CHUNK;
    return size < room ? size : room;
}

static bool covers_chunk(const struct store *store, size_t offset, size_t size)
{
    return offset % CHUNK == 0 && size == within_chunk(offset, store->size - offset);
}

/* Where to write `size` bytes of one chunk. */
static char *writable(struct store *store, size_t offset, size_t size)
{
    uint64_t *chunk = &store->chunks[offset / CHUNK];
    size_t start = offset / CHUNK * CHUNK;
    if (!(*chunk & WRITTEN) && !covers_chunk(store, offset, size))
        fill_bytes(bytes_of(store) + start, 0, (uint32_t)*chunk,
                   within_chunk(start, store->size - start));
    *chunk = WRITTEN;
    return bytes_of(store) + offset;
}

static uint64_t chunk_at(const struct store *store, size_t offset)
{
    return store->chunks ? store->chunks[offset / CHUNK] : 0;
}

void store_read(const struct store *store, size_t offset, void *out, size_t size)
{
    for (size_t done = 0, step; done < size; done += step) {
        uint64_t chunk = chunk_at(store, offset + done);
        step = within_chunk(offset + done, size - done);
        if (chunk & WRITTEN)
            memmove((char *)out + done, bytes_of(store) + offset + done, step);
        else
            fill_bytes((char *)out + done, offset + done, (uint32_t)chunk, step);
    }
}

void store_write(struct store *store, size_t offset, const void *in, size_t size)
{
    open_store(store);
    for (size_t done = 0, step; done < size; done += step) {
        step = within_chunk(offset + done, size - done);
        memmove(writable(store, offset + done, step), (const char *)in + done, step);
    }
}

void store_fill(struct store *store, size_t offset, uint32_t word, size_t size)
{
    if (!store->chunks && !word)
        return;
    open_store(store);
    for (size_t done = 0, step; done < size; done += step) {
        size_t at = offset + done;
        step = within_chunk(at, size - done);
        if (covers_chunk(store, at, step))
            store->chunks[at / CHUNK] = word;
        else if (chunk_at(store, at) != word)
            fill_bytes(writable(store, at, step), at, word, step);
    }
}

void store_copy(struct store *to, size_t at, const struct store *from, size_t offset, size_t size)
{
    unsigned shift = (offset - at) % sizeof(uint32_t) * 8;
    for (size_t done = 0, step; done < size; done += step) {
        uint64_t chunk = chunk_at(from, offset + done);
        step = within_chunk(offset + done, size - done);
        if (chunk & WRITTEN)
            store_write(to, at + done, bytes_of(from) + offset + done, step);
        else
            store_fill(to, at + done, (uint32_t)((chunk << 32 | chunk) >> shift), step);
    }
}
