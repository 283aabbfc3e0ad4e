#include "sim/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/locks.h"

#define HEADER_SIZE offsetof(struct sim_state, rules_claimed)
#define MAGIC                                                                                      \
    (0x68616d6973696d00 + SIM_LAYOUT + (sizeof(struct sim_state) + sizeof(struct sim_card)) * 256)

struct header {
    uint64_t magic, size;
    struct sim_machine_settings machine;
    struct sim_process_settings defaults;
};
_Static_assert(sizeof(struct header) == HEADER_SIZE, "the header is the start of the state");

static uint64_t hash(const void *data, size_t size)
{
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    return sum;
}

static uint64_t file_size(int64_t cards)
{
    uint64_t later = (uint64_t)sim_max(cards - SIM_FIRST_CARDS, 0);
    return sizeof(struct sim_state) + (uint64_t)cards * sizeof(struct sim_card) +
           later * SIM_RECORDS * sizeof(struct sim_usage);
}

/* The file appears whole or not at all, and of two makers the first wins. */
static void create(const char *path, const struct header *header, mode_t mode)
{
    char draft[sizeof(((struct sim *)NULL)->path) + 8];
    (void)snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return;
    bool made = fchmod(fd, mode) == 0 && ftruncate(fd, (off_t)header->size) == 0 &&
                pwrite(fd, header, sizeof *header, 0) == sizeof *header && link(draft, path) == 0;
    int cause = made ? 0 : errno;
    unlink(draft);
    close(fd);
    errno = cause;
}

static bool map(struct sim *sim, bool must_own, char *error)
{
    struct header header;
    struct stat status;
    if (fstat(sim->fd, &status) != 0 || (must_own && status.st_uid != geteuid()))
        return sim_error(error, "%s belongs to another user; set HAMIPY_SIM_STATE", sim->path);
    if (pread(sim->fd, &header, sizeof header, 0) != sizeof header || header.magic != MAGIC ||
        header.machine.cards < 1 || header.machine.cards > SIM_CARDS ||
        header.size != file_size(header.machine.cards) || (uint64_t)status.st_size != header.size)
        return sim_error(error, "%s is not a state file of this simulator; remove it", sim->path);
    void *state = mmap(NULL, header.size, PROT_READ | PROT_WRITE, MAP_SHARED, sim->fd, 0);
    if (state == MAP_FAILED)
        return sim_error(error, "cannot map %s: %s", sim->path, strerror(errno));
    madvise(state, header.size, MADV_RANDOM); /* reading ahead would fill the holes */
    sim->state = state;
    sim->device = status.st_dev;
    sim->inode = status.st_ino;
    return true;
}

/* Variable HAMIPY_SIM_STATE: The machine's file. `--sim` defaults to one in HAMIPY_HOME. Otherwise
 * each user has one in /tmp for each set of machine settings. */
bool sim_open(struct sim *sim, const char *path, char **env, char *error)
{
    struct header header = {.magic = MAGIC};
    bool named = path && *path;
    sim_default_settings(&header.machine, &header.defaults);
    /* The default file outlives its maker's run, so it must not keep that run's switches. */
    if (!sim_read_machine_settings(&header.machine, env, error) ||
        (named && !sim_read_process_settings(&header.defaults, env, error)))
        return false;
    header.size = file_size(header.machine.cards);

    if (!named)
        (void)snprintf(sim->path, sizeof sim->path, "/tmp/hamipy-sim-%u-%08x.state", geteuid(),
                       (unsigned)hash(&header, sizeof header));
    else if (snprintf(sim->path, sizeof sim->path, "%s", path) >= (int)sizeof sim->path)
        return sim_error(error, "the state file's path is too long");
    int flags = O_RDWR | O_CLOEXEC | (named ? 0 : O_NOFOLLOW);
    sim->fd = open(sim->path, flags);
    if (sim->fd < 0 && errno == ENOENT) {
        create(sim->path, &header, named ? 0666 : 0600);
        if (errno == 0 || errno == EEXIST)
            sim->fd = open(sim->path, flags);
    }
    if (sim->fd < 0)
        return sim_error(error, "cannot open %s: %s", sim->path, strerror(errno));

    if (map(sim, !named, error)) {
        char absolute[sizeof sim->path];
        if (realpath(sim->path, absolute))
            memcpy(sim->path, absolute, sizeof absolute);
        sim->settings = sim->state->defaults;
        if (sim_read_process_settings(&sim->settings, env, error))
            return true;
    }
    sim_close(sim);
    return false;
}

void sim_close(struct sim *sim)
{
    if (sim->state)
        munmap(sim->state, sim->state->size);
    close(sim->fd);
    sim->state = NULL;
}

static bool is_state_file(const struct sim *sim, int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_dev == sim->device && status.st_ino == sim->inode;
}

/* A new open file description, and so a new owner of locks. */
int sim_reopen(const struct sim *sim)
{
    int fd = open(sim->path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || is_state_file(sim, fd))
        return fd;
    close(fd);
    errno = ESTALE;
    return -1;
}

bool sim_lock(int fd, uint64_t serial, short type)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)serial, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

/* When in doubt the answer is yes: a living process must never lose its memory. */
bool sim_locked(struct sim *sim, uint64_t serial)
{
    for (;;) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)serial, .l_len = 1};
        int failed = fcntl(sim->fd, F_OFD_GETLK, &lock);
        if (!failed && lock.l_type != F_UNLCK)
            return true;
        if (is_state_file(sim, sim->fd))
            return failed;
        sim->fd = sim_reopen(sim); /* the program closed our descriptor */
        if (sim->fd < 0)
            return true;
    }
}

void sim_uuid(int card, bool mig, unsigned char bytes[16], char text[41])
{
    char *at = text + sprintf(text, mig ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++) {
        const unsigned char seed[] = {i, card, mig};
        bytes[i] = (unsigned char)(hash(seed, sizeof seed) * 0x9e3779b97f4a7c15 >> 56);
    }
    bytes[0] = (unsigned char)(0x50 + card); /* so that short prefixes are unique */
    for (int i = 0; i < 16; i++)
        at += sprintf(at, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", bytes[i]);
}

/* The bus in "[domain:]bus:device[.function]", or -1. Card N sits on bus N + 1. */
int sim_parse_bus(const char *id)
{
    const char *last = id ? strrchr(id, ':') : NULL;
    if (!last)
        return -1;
    const char *first = strchr(id, ':');
    char *end;
    long bus = strtol(first == last ? id : first + 1, &end, 16);
    return end == last && bus >= 0 && bus < 256 ? (int)bus : -1;
}
