/* cuInit, fork and exit. Nothing happens in a process before its first cuInit. */
#include <errno.h>
#include <string.h>

#include "shim/memory.h"

PER_PROCESS struct shim shim;
PER_PROCESS static pthread_mutex_t starting;
static PER_THREAD bool in_start;

/* The linker gives the bounds of the PER_PROCESS section. */
extern char __start_hamipy_process[] __attribute__((visibility("hidden")));
extern char __stop_hamipy_process[] __attribute__((visibility("hidden")));

void shim_forget(void)
{
    memset(__start_hamipy_process, 0,
           (uintptr_t)__stop_hamipy_process - (uintptr_t)__start_hamipy_process);
    context_epoch++;
}

static CUresult join(void)
{
    if (cards_find() != 0)
        return CUDA_ERROR_NOT_SUPPORTED;
    for (int level = 0; level < shim.slices.depth; level++)
        if (slices_enter(shim.slices.at[level], level, shim.cards, shim.card_count) != 0)
            return CUDA_ERROR_OPERATING_SYSTEM;
    EACH_CARD (card) {
        log_line(LOG_INFO,
                 "Initializing: device %d is %s, with %llu MiB and %llu cores (0: all) in %s",
                 card->device, card->uuid,
                 (unsigned long long)(term_value(&card_state(card, 0)->memory) / MIB),
                 (unsigned long long)term_value(&card_state(card, 0)->cores),
                 shim.slices.at[0]->config.cache);
    }
    return CUDA_SUCCESS;
}

/* The slice comes first: if it cannot be kept, the driver stays uninitialised and refuses all. */
static CUresult start(unsigned int flags)
{
    CUresult result = is_second_copy() ? CUDA_SUCCESS : slices_open(&shim.slices, true);
    enum shim_state state = SHIM_FAILED;
    if (result == CUDA_SUCCESS && (result = real.cuInit(flags)) != CUDA_SUCCESS)
        state = SHIM_IDLE;
    if (result == CUDA_SUCCESS && shim.slices.depth)
        result = join();
    if (result == CUDA_SUCCESS)
        state = shim.slices.depth ? SHIM_ACTIVE : SHIM_PASSIVE;
    else
        slices_close(&shim.slices);
    STORE(shim.state, state);
    return result;
}

static bool has_started(void)
{
    return LOAD(shim.state) == SHIM_ACTIVE || LOAD(shim.state) == SHIM_PASSIVE;
}

EXPORT CUresult cuInit(unsigned int flags)
{
    if (!driver_find(LIB_CUDA, true) || !real.cuInit)
        return CUDA_ERROR_NO_DEVICE;
    if (in_start || has_started())
        return real.cuInit(flags);
    int saved = errno;
    in_start = true;
    pthread_mutex_lock(&starting);
    CUresult result = has_started() ? real.cuInit(flags) : start(flags);
    pthread_mutex_unlock(&starting);
    in_start = false;
    errno = saved;
    return result;
}

enum shim_state shim_catch_up(void)
{
    int count;
    if (LOAD(shim.state) == SHIM_IDLE && driver_find(LIB_CUDA, true) && !in_start &&
        CUDA(cuDeviceGetCount, &count) == CUDA_SUCCESS)
        cuInit(0);
    return LOAD(shim.state);
}
