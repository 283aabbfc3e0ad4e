#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct sim machine;
pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
__thread struct thread thread;

static _Atomic bool opened, ready;
static bool forked;
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static void complain(const char *error)
{
    (void)fprintf(stderr, "hamipy simulator: %s\n", error);
}

/* The resolver needs the settings before cuInit, so this does not join the machine. */
bool open_machine(void)
{
    static bool complained;
    char error[SIM_ERROR_SIZE];
    if (opened)
        return true;
    pthread_mutex_lock(&opening);
    opened = opened || sim_open(&machine, getenv("HAMIPY_SIM_STATE"), environ, error);
    if (!opened && !complained) {
        complained = true;
        complain(error);
    }
    pthread_mutex_unlock(&opening);
    return opened;
}

static CUresult admit(unsigned needs)
{
    if (thread.in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    if (!(needs & PAST_LOCK))
        wait_until_unlocked();
    if (needs & CONTEXT)
        TRY(check_context(current()));
    return needs & UNSAFE ? refuse_unsafe_call() : CUDA_SUCCESS;
}

CUresult enter(struct sim_entry *entry, unsigned needs)
{
    if (!ready)
        return needs & EARLY ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    TRY((CUresult)sim_enter(&machine, entry));
    if (needs & (EARLY | UNLOCKED))
        return CUDA_SUCCESS;
    pthread_mutex_lock(&driver_lock);
    CUresult result = admit(needs);
    if (result != CUDA_SUCCESS)
        pthread_mutex_unlock(&driver_lock);
    return result;
}

CUresult leave(struct sim_entry *entry, unsigned needs, CUresult result)
{
    if (!(needs & (EARLY | UNLOCKED)))
        pthread_mutex_unlock(&driver_lock);
    if (ready)
        sim_leave(&machine, entry);
    return result;
}

int sim_not_supported(struct sim_entry *entry)
{
    TRY(enter(entry, INIT));
    sim_log_unmodelled(&machine, entry);
    return leave(entry, INIT, CUDA_ERROR_NOT_SUPPORTED);
}

static CUresult initialise(unsigned flags);

API(cuInit, 2000, EARLY, (unsigned flags), initialise(flags))

static CUresult start(void)
{
    char error[SIM_ERROR_SIZE];
    if (!machine.self && !sim_start(&machine, SIM_CUDA, error)) {
        complain(error);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    TRY((CUresult)sim_enter(&machine, &entry_cuInit));
    TRY(choose_devices());
    ready = true;
    return CUDA_SUCCESS;
}

static CUresult initialise(unsigned flags)
{
    REQUIRE(flags == 0);
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!open_machine())
        return CUDA_ERROR_NO_DEVICE;
    pthread_mutex_lock(&driver_lock);
    CUresult result = ready ? CUDA_SUCCESS : start();
    pthread_mutex_unlock(&driver_lock);
    return result;
}

static void disown(void)
{
    opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    driver_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    forked |= ready;
    ready = false;
    machine.self = NULL;
    forget_sharing();
}

__attribute__((constructor)) static void load(void)
{
    pthread_atfork(NULL, NULL, disown);
}

/* Others notice a death only when they look. This dates it, so queued work ends on time. */
__attribute__((destructor)) static void unload(void)
{
    if (machine.self)
        machine.self->exited_at = sim_now();
}
