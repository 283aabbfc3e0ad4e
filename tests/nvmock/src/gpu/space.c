/* The GPU's address space, as a sorted list of mappings onto this process's memory. */
#include "gpu/gpu.h"

static struct range {
    uint64_t start, end;
    char *host;
    uint64_t reference;
} *ranges;
static size_t range_count;

static size_t first_ending_after(uint64_t address)
{
    size_t low = 0, high = range_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(size_t at, struct range range)
{
    ranges = resize(ranges, (range_count + 1) * sizeof *ranges);
    memmove(ranges + at + 1, ranges + at, (range_count++ - at) * sizeof *ranges);
    ranges[at] = range;
}

void space_unmap(uint64_t address, uint64_t length)
{
    uint64_t end = address + length;
    while (length) {
        size_t at = first_ending_after(address);
        if (at == range_count || ranges[at].start >= end)
            return;
        struct range old = ranges[at];
        struct object *reference = object_by_id(old.reference);
        memmove(ranges + at, ranges + at + 1, (--range_count - at) * sizeof *ranges);
        if (old.end > end)
            insert(at, (struct range){end, old.end, old.host + (end - old.start),
                                      reference ? object_new(*reference)->id : 0});
        if (old.start < address)
            insert(at, (struct range){old.start, address, old.host, old.reference});
        else if (reference)
            object_free(reference);
    }
}

void space_map(uint64_t address, uint64_t length, char *host, uint64_t reference)
{
    space_unmap(address, length);
    insert(first_ending_after(address), (struct range){address, address + length, host, reference});
}

/* For a forked child. The list is not freed: another thread may have been changing it. */
void space_forget(void)
{
    ranges = NULL;
    range_count = 0;
}

/* Where an address is in this process, and how much is mapped from there on; NULL after a fault. */
char *space_find(uint64_t address, uint64_t *room)
{
    size_t at = first_ending_after(address);
    if (at == range_count || ranges[at].start > address) {
        say("GPU FAULT at %#lx", address);
        return NULL;
    }
    *room = ranges[at].end - address;
    return ranges[at].host + (address - ranges[at].start);
}

/* For a small structure, up to a QMD's size. After a fault it gives a place that does no harm. */
void *space_at(uint64_t address)
{
    static uint64_t nowhere[32];
    uint64_t room;
    char *host = space_find(address, &room);
    return host ? host : (char *)nowhere;
}

void space_store(uint64_t address, const void *data, uint64_t length)
{
    for (uint64_t done = 0, room; done < length; done += room) {
        char *to = space_find(address + done, &room);
        if (!to)
            return;
        memmove(to, (const char *)data + done, MIN(room, length - done));
    }
}

void space_copy(uint64_t to, uint64_t from, uint64_t length)
{
    for (uint64_t done = 0, room; done < length; done += room) {
        const char *data = space_find(from + done, &room);
        if (!data)
            return;
        space_store(to + done, data, MIN(room, length - done));
    }
}
