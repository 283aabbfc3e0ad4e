/* cuInit, and the first half of the self-test: did the kernel driver's requests come through us? */
#include <stdlib.h>
#include <unistd.h>

#include "shim/control/control.h"
#include "slice/config.h"

static PER_THREAD bool in_start;

/* The only work at load time. A later look-up would clear the program's dlerror, or run in a signal
 * handler. The process with the pod's variables may never use the GPU, or overwrite them. */
__attribute__((constructor)) static void at_load(void)
{
    next_find();
    pod_publish(environ);
}

bool fall_back(const char *reason)
{
    if (shim.forced_path == HS_MEMORY_KERNEL) {
        LOG_ONCE(
            LOG_ERROR,
            "HAMIPY_MEMORY_PATH is kernel, but %s, so the limit cannot be kept: set it to auto",
            reason);
        STORE(kernel_fault, reason); /* for a later cuInit */
        STORE(shim.state, SHIM_FAILED);
        return false;
    }
    LOG_ONCE(slices_limit() ? LOG_WARNING : LOG_INFO,
             "memory is charged at the CUDA API, which is less exact, because %s (set "
             "HAMIPY_MEMORY_PATH=api to choose that without this line)",
             reason);
    kernel_stop();
    return true;
}

static CUresult take_cards(void)
{
    struct card found[HS_CARDS];
    int count = cards_of_cuda(found);
    const char *fault = LOAD(kernel_fault);
    for (int i = 0; i < count && !fault; i++)
        if (!kernel_has_card(found[i].uuid))
            fault = "cuInit did not open this card through NVIDIA's kernel driver";
    if (count < 0 || (fault && !on_fallback() && !fall_back(fault)))
        return CUDA_ERROR_NOT_SUPPORTED;
    /* NVML is slow to start, and adds nothing where CUDA shows all of its cards. */
    if (!cards_adopt(found, count, on_fallback() || getenv("CUDA_VISIBLE_DEVICES")))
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

static bool has_started(enum shim_state state)
{
    return state == SHIM_ACTIVE || state == SHIM_PASSIVE;
}

/* The slice comes first: if it cannot be kept, the driver stays uninitialised and refuses all.
 * Threads that start at once each take every step, and reach the same end. */
static CUresult start(unsigned int flags)
{
    CUresult result = slices_join();
    enum shim_state state = SHIM_FAILED;
    if (result == CUDA_SUCCESS && (result = CUDA(cuInit, flags)) != CUDA_SUCCESS)
        state = SHIM_IDLE;
    if (result == CUDA_SUCCESS && shim.slices.depth)
        result = take_cards();
    if (result == CUDA_SUCCESS)
        state = shim.slices.depth ? SHIM_ACTIVE : SHIM_PASSIVE;
    for (enum shim_state old = LOAD(shim.state);
         !has_started(old) && !CAS(shim.state, old, state);) {
    }
    if (state == SHIM_ACTIVE)
        parking_start();
    return result;
}

CUresult shim_init(unsigned int flags)
{
    if (!driver_find(LIB_CUDA, true) || !real.cuInit)
        return CUDA_ERROR_NO_DEVICE;
    if (in_start || has_started(LOAD(shim.state)))
        return CUDA(cuInit, flags);
    KEEP_ERRNO;
    int outer = serving;
    in_start = true;
    serving = HS_CONTEXT + 1;
    CUresult result = start(flags);
    serving = outer;
    in_start = false;
    return result;
}

enum shim_state shim_catch_up(void)
{
    int count;
    if (LOAD(shim.state) == SHIM_IDLE && driver_find(LIB_CUDA, true) && !in_start &&
        CUDA(cuDeviceGetCount, &count) == CUDA_SUCCESS)
        shim_init(0);
    return LOAD(shim.state);
}

bool unhooked_driver_is_limited(void)
{
    return slices_join() == CUDA_SUCCESS &&
           (!slices_limit() || (!on_fallback() && access("/dev/nvidiactl", F_OK) == 0));
}
