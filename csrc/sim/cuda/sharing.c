/* Memory that other processes can open. It lasts while any descriptor has a read lock on its id,
 * so the kernel itself sees the last close() and the last death. */
#include "sim/cuda/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct table joined;
static int locks = -1;

void forget_sharing(void)
{
    if (locks >= 0 && !machine.settings.fork_keeps_memory)
        close(locks);
    locks = -1;
}

static bool lock(uint64_t id)
{
    if (locks < 0)
        locks = sim_reopen(&machine);
    return sim_lock(locks, id, F_RDLCK);
}

static size_t file_size(size_t size)
{
    return sizeof(struct description) + store_span(size);
}

/* Makes the file of contents if `fresh` describes one, and otherwise opens it. */
static struct description *map_contents(uint64_t id, const struct description *fresh)
{
    char path[sizeof machine.path + 24];
    struct stat status;
    sim_contents_path(&machine, id, path, sizeof path);
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (fresh ? O_CREAT | O_TRUNC : 0), 0600);
    if (fd < 0)
        return NULL;
    bool sized = !fresh || (fstat(locks, &status) == 0 && fchmod(fd, status.st_mode) == 0 &&
                            ftruncate(fd, (off_t)file_size(fresh->size)) == 0);
    void *mapped = sized && fstat(fd, &status) == 0
                       ? mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    close(fd);
    return mapped == MAP_FAILED ? NULL : mapped;
}

static struct sharing *remember(uint64_t id, struct description *description)
{
    struct sharing *sharing = new_memory(sizeof *sharing);
    *sharing =
        (struct sharing){id, 1, description, {(uint64_t *)(description + 1), description->size}};
    table_put(&joined, id, sharing);
    return sharing;
}

static int table_card(const struct description *description)
{
    return description->card == HOST ? 0 : description->card;
}

/* `bytes` move from this process's account to the shared object's. */
CUresult share(struct sharing **out, struct store *contents, struct description description,
               int64_t bytes)
{
    const struct sim_object object = {.held = (uint64_t)bytes, .type = OBJECT_SHARED};
    uint64_t id = sim_new_serial(&machine);
    struct description *mapped = lock(id) ? map_contents(id, &description) : NULL;
    if (!mapped) {
        sim_lock(locks, id, F_UNLCK);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    description.exporter = machine.self->serial;
    description.entry = sim_add_object(&machine, table_card(&description), id, &object);
    *mapped = description;
    struct sharing *sharing = remember(id, mapped);
    if (description.entry < 0) {
        mapped->entry = 0; /* another's entry, which its different id protects */
        leave_sharing(sharing);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (bytes)
        sim_give(&machine, description.card, bytes);
    if (contents->chunks)
        store_copy(&sharing->store, 0, contents, 0, description.size);
    store_release(contents);
    *out = sharing;
    return CUDA_SUCCESS;
}

CUresult join_sharing(struct sharing **out, uint64_t id)
{
    *out = table_get(&joined, id);
    if (*out) {
        (*out)->references++;
        return CUDA_SUCCESS;
    }
    REQUIRE(id && id <= machine.state->serials && sim_locked(&machine, id));
    struct description *mapped = lock(id) ? map_contents(id, NULL) : NULL;
    if (!mapped) {
        sim_lock(locks, id, F_UNLCK);
        return CUDA_ERROR_INVALID_VALUE;
    }
    *out = remember(id, mapped);
    return CUDA_SUCCESS;
}

void leave_sharing(struct sharing *sharing)
{
    if (--sharing->references)
        return;
    struct description *description = sharing->description;
    struct sim_card *card = &machine.state->cards[table_card(description)];
    sim_lock(locks, sharing->id, F_UNLCK);
    if (!sim_locked(&machine, sharing->id))
        sim_drop_object(&machine, &card->objects[description->entry], sharing->id);
    munmap(description, file_size(description->size));
    table_remove(&joined, sharing->id);
    free(sharing);
}

/* The descriptor carries the id as its file position. */
CUresult sharing_to_fd(const struct sharing *sharing, int *fd)
{
    *fd = sim_reopen(&machine);
    if (*fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (sim_lock(*fd, sharing->id, F_RDLCK) && lseek(*fd, (off_t)sharing->id, SEEK_SET) > 0)
        return CUDA_SUCCESS;
    close(*fd);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult sharing_from_fd(struct sharing **out, int fd)
{
    struct stat status;
    REQUIRE(fstat(fd, &status) == 0 && status.st_dev == machine.device &&
            status.st_ino == machine.inode);
    return join_sharing(out, (uint64_t)lseek(fd, 0, SEEK_CUR));
}
