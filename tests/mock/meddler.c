/* A preload that makes the kernel driver seem other than the library expects. -D chooses how:
 *   HIDES_ALL, HIDES_MEMORY  before the library: those requests go straight to the mock
 *   FREEZES                  after it: the figure that libcuda's client is given never moves
 *   OLD                      after it: the driver says that it is version 470
 * `meddle(0)` pauses the first three. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "shim/memory/kernel/interface.h"

typedef int ioctl_function(int, unsigned long, void *);

static ioctl_function *next, *mock;
static int meddling = 1;
static uint32_t taker;
static __thread unsigned int stop_at;
static __thread int *stopped;

__attribute__((constructor)) static void find(void)
{
    Dl_info found;
    next = dlsym(RTLD_NEXT, "ioctl");
    dladdr(dlsym(RTLD_DEFAULT, "nvmock_refuse_video"), &found);
    mock = dlsym(dlopen(found.dli_fname, RTLD_LAZY), "ioctl");
}

void meddle(int on)
{
    meddling = on;
}

/* This thread's next request of that number sets *flag, and never returns. */
void block(unsigned int number, int *flag)
{
    stop_at = number;
    stopped = flag;
}

static int takes_memory(unsigned int number, const void *call)
{
    return number == RM_HEAP ||
           (number == RM_ALLOC && ((const struct rm_alloc *)call)->class == CLASS_VIDEO_MEMORY);
}

int meddler_ioctl(int fd, unsigned long request, void *call) __asm__("ioctl");
int meddler_ioctl(int fd, unsigned long request, void *call)
{
    unsigned int number = _IOC_TYPE(request) == RM_MAGIC ? _IOC_NR(request) : 0;
    while (number && number == stop_at) {
        __atomic_store_n(stopped, 1, __ATOMIC_SEQ_CST);
        pause();
    }
    if (takes_memory(number, call))
        taker = *(uint32_t *)call;
#if defined HIDES_ALL
    if (meddling)
        return mock(fd, request, call);
#elif defined HIDES_MEMORY
    if (meddling && takes_memory(number, call))
        return mock(fd, request, call);
#endif
    int result = next(fd, request, call);
#if defined FREEZES
    const struct rm_control *control = call;
    if (meddling && number == RM_CONTROL && control->command == GET_PID_USE &&
        control->client == taker) {
        struct pid_uses *uses = control->parameters;
        for (uint32_t i = 0; i < uses->count; i++)
            uses->list[i] = (struct pid_use){.pid = uses->list[i].pid, .unshared = 64 << 20};
    }
#elif defined OLD
    struct rm_version *version = call;
    if (number == RM_VERSION && version->command == VERSION_QUERY)
        strcpy(version->text, "470.256.02");
#endif
    return result;
}
