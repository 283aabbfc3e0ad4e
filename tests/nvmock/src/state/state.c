/* The machine's folder, and the lock on its state. */
#include "state/state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BACKING_BYTES (1l << 62)

struct state *state;
int backing_fd;
dev_t folder_device;
static char folder_path[PATH_MAX - 32];

/* The mock's own files do not go through its hooks, or through those of a library in front. */
int raw_open(const char *path, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0666);
}

const char *state_path(char *buffer, const char *name)
{
    snprintf(buffer, PATH_MAX, "%s/%s", folder_path, name);
    return buffer;
}

static int open_sized(const char *name, off_t size)
{
    char path[PATH_MAX];
    int fd = raw_open(state_path(path, name), O_RDWR | O_CLOEXEC);
    if (fd < 0 || ftruncate(fd, size))
        die("cannot use %s: %m", path);
    return fd;
}

void state_attach(const char *folder)
{
    struct stat status;
    snprintf(folder_path, sizeof folder_path, "%s", folder);
    backing_fd = open_sized("memory", BACKING_BYTES);
    int fd = open_sized("state", sizeof *state);
    void *shared =
        (void *)syscall(SYS_mmap, NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED || fstat(fd, &status))
        die("cannot map the state in %s: %m", folder);
    close(fd);
    folder_device = status.st_dev;
    state = shared;
}

void state_detach(void)
{
    munmap(state, sizeof *state);
    close(backing_fd);
    state = NULL;
}

void state_format(uint32_t gpus)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&state->lock, &kind);
    state->gpus = MIN(gpus, MAX_CARDS);
}

/* Returns false if the lock is not had within that time. */
bool state_lock(unsigned seconds)
{
    struct timespec deadline = {.tv_sec = time(NULL) + seconds};
    int error = pthread_mutex_timedlock(&state->lock, &deadline);
    if (error == EOWNERDEAD) {
        memory_recount();
        error = pthread_mutex_consistent(&state->lock);
    }
    return !error;
}

void state_unlock(void)
{
    pthread_mutex_unlock(&state->lock);
}
