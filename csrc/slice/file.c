/* Opening and mapping the cache file. It is mended in place, never renamed or shrunk, because
 * monitors map it once and keep that mapping. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slice/setup.h"

#define OPEN_FLAGS (O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)
#define OPEN_TRIES 50

/* Users with different uids share what we create, and the umask is not ours to change. */
static void make_folders(const char *file)
{
    char path[HS_PATH];
    hs_copy_text(path, file, sizeof path);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0777) == 0)
            chmod(path, 0777);
        *slash = '/';
    }
}

static int open_or_create(const char *path)
{
    for (int try = 0;; try++) {
        /* O_CREAT alone would be refused on another user's file in a sticky folder. */
        int fd = open(path, OPEN_FLAGS);
        if (fd < 0 && errno == ENOENT) {
            make_folders(path);
            fd = open(path, OPEN_FLAGS | O_CREAT | O_EXCL, 0666);
        }
        /* EACCES may be another user's creator that has yet to widen the mode. */
        if (fd >= 0 || try == OPEN_TRIES || (errno != EEXIST && errno != EACCES))
            return fd;
        hs_sleep(MS);
    }
}

void slice_take_orders(struct slice *slice, const struct hs_orders *orders)
{
    struct hs_orders *kept = &slice->cache->ours.orders;
    for (int limit = 0; limit < HS_LIMITS; limit++)
        STORE(kept->modes[limit], LOAD(orders->modes[limit]));
    STORE(kept->grace_mib, LOAD(orders->grace_mib));
    STORE(kept->grace_ppm, LOAD(orders->grace_ppm));
}

bool slice_would_be_off(const struct hs_config *config)
{
    struct extension_head ours;
    int fd = open(config->cache, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (!hs_read_at(fd, &ours, offsetof(struct extension_head, cards), EXTENSION_OFFSET) ||
        ours.magic != EXTENSION_STAMP)
        memset(&ours, 0, offsetof(struct extension_head, cards));
    if (fd >= 0)
        close(fd);
    if (!ours.orders.modes[HS_MEMORY])
        ours.orders = config->orders;
    return is_off(&ours);
}

static int map_file(struct slice *slice, struct hs_error *error)
{
    const char *path = slice->config.cache;
    struct stat status;
    if (hs_fstat(slice->fd, &status) != 0 || !S_ISREG(status.st_mode))
        return hs_fail(error, "the cache file %s is not a regular file: " CACHE_MEND, path);
    slice->device = status.st_dev;
    slice->inode = status.st_ino;
    slice->created = status.st_size == 0;
    if (slice->created)
        fchmod(slice->fd, 0666 | (hs_config_names_slice(&slice->config) ? 0 : MADE_UNLIMITED));
    posix_fadvise(slice->fd, 0, 0, POSIX_FADV_RANDOM); /* see blocks.c */
    if (setup_file(slice, error))
        return -1;
    void *mapping = mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, slice->fd, 0);
    if (mapping == MAP_FAILED)
        return hs_fail(error, "cannot map the cache file %s (%s): " CACHE_MEND, path,
                       strerror(errno));
    slice->cache = mapping;
    struct extension_head *ours = &slice->cache->ours;
    if (blocks_pin(slice->fd, mapping) != 0) {
        setup_lacks_blocks(slice, error);
        munmap(mapping, MAPPED_SIZE);
        return -1;
    }
    if (LOAD(ours->loans_used) && blocks_for_loans(slice->fd, LOAD(ours->loans_used)) != 0)
        STORE(ours->loans_used, 0); /* the file was cut, so they are gone */
    /* Once the file has orders, the coordinator keeps them up to date. */
    if (slice->config.orders.modes[HS_MEMORY] && !LOAD(ours->orders.modes[HS_MEMORY]))
        slice_take_orders(slice, &slice->config.orders);
    setup_header(slice->cache);
    return 0;
}

static void make_absolute(char *path)
{
    char folder[HS_PATH];
    if (path[0] == '/' || !getcwd(folder, sizeof folder))
        return;
    size_t length = strlen(folder);
    if (length + 1 + strlen(path) >= HS_PATH)
        return;
    memmove(path + length + 1, path, strlen(path) + 1);
    folder[length] = '/';
    memcpy(path, folder, length + 1);
}

int slice_attach(struct slice *slice, const struct hs_config *config, struct hs_error *error)
{
    *slice = (struct slice){
        .config = *config, .slot = NO_SLOT, .guard = PTHREAD_MUTEX_INITIALIZER, .life_fd = -1};
    make_absolute(slice->config.cache);
    slice->fd = hs_above_streams(open_or_create(slice->config.cache));
    if (slice->fd < 0)
        return hs_fail(error, "cannot open the cache file %s (%s): " CACHE_MEND, config->cache,
                       errno == ELOOP ? "it is a symbolic link" : strerror(errno));
    if (map_file(slice, error) == 0)
        return 0;
    close(slice->fd);
    return -1;
}

static bool is_our_file(const struct slice *slice, int fd)
{
    struct stat status;
    return fd >= 0 && hs_fstat(fd, &status) == 0 && status.st_dev == slice->device &&
           status.st_ino == slice->inode;
}

void slice_forget(struct slice *slice)
{
    if (!slice->bequeathed && is_our_file(slice, slice->life_fd))
        close(slice->life_fd);
    if (is_our_file(slice, slice->fd))
        close(slice->fd);
    slice->life_fd = slice->fd = -1;
    slice->life_page = NULL;
    slice->slot = NO_SLOT;
}

void slice_detach(struct slice *slice)
{
    if (slice->life_page)
        munmap(slice->life_page, 1);
    slice_forget(slice);
    munmap(slice->cache, MAPPED_SIZE);
    slice->cache = NULL;
}

int slice_reopen(const struct slice *slice)
{
    int fd = hs_above_streams(open(slice->config.cache, OPEN_FLAGS));
    if (fd < 0 || is_our_file(slice, fd))
        return fd;
    hs_close(fd);
    errno = ESTALE;
    return -1;
}

int slice_descriptor(struct slice *slice)
{
    if (!is_our_file(slice, slice->fd))
        slice->fd = slice_reopen(slice);
    return slice->fd;
}

bool slice_orphaned(const struct slice *slice)
{
    /* Closing an O_PATH descriptor leaves POSIX locks alone. */
    int fd = open(slice->config.cache, O_PATH | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return errno == ENOENT;
    bool same = is_our_file(slice, fd);
    close(fd);
    return !same;
}

int hs_prepare(const struct hs_config *config, char **uuids, int count, struct hs_error *error)
{
    char names[HS_CARDS][HS_UUID];
    int numbers[HS_CARDS];
    int entries[HS_CARDS];
    struct slice slice;
    if (count > HS_CARDS)
        return hs_fail(error, "a slice can have at most %d cards, not %d", HS_CARDS, count);
    for (int i = 0; i < count; i++) {
        hs_copy_text(names[i], uuids[i], HS_UUID);
        numbers[i] = i;
    }
    if (slice_attach(&slice, config, error))
        return -1;
    int result = slice_enter(&slice, count, names, numbers, entries, error);
    slice_detach(&slice);
    return result;
}
