/* What this process alone has used, for a caller inside it: the pytest plugin. */
#include "shim/hooks/hook.h"

/* As in hamipy/pytest_meter.py, which may be of another release: it can never change. */
struct own_use {
    uint64_t held, peak, busy_ns;
};

/* Through our own hook, which then bills the work and settles the frees in streams. */
static void synchronize(void)
{
    cuCtxSynchronize();
    EACH_CARD (card) {
        CUcontext handle = LOAD(card->primary.alive) ? LOAD(card->primary.handle) : NULL;
        if (handle && CUDA(cuCtxPushCurrent_v2, handle) == CUDA_SUCCESS) {
            cuCtxSynchronize();
            (void)CUDA(cuCtxPopCurrent_v2, &(CUcontext){0});
        }
    }
}

static CUresult read_use(struct own_use uses[HS_CARDS], bool anew)
{
    if (!LOAD(captures)) /* a wait would end them */
        synchronize();
    if (anew)
        caches_trim();
    for (CUdevice device = 0; device < HS_CARDS; device++) {
        const struct card *card = card_of(device);
        if (!card)
            continue;
        uint64_t held = usage_asked_for(card);
        if (anew)
            STORE(usage_of(card)->peak, held);
        uses[device] = (struct own_use){held, LOAD(usage_of(card)->peak),
                                        LOAD(own_slot(0)->on[card->entry[0]].busy_ns)};
    }
    return CUDA_SUCCESS;
}

/* Wait for the work in the current and the primary contexts, and fill in `uses` by CUDA's ordinal.
 * To begin `anew`, libcuda's idle caches are given back and the peaks are reset. False unless CUDA
 * has been initialised under this library's watch. */
EXPORT bool hamipy_own_use(struct own_use uses[HS_CARDS], bool anew)
{
    if (LOAD(shim.state) != SHIM_ACTIVE)
        return false;
    __typeof__(&read_use) read = read_use;
    if (LOAD(gate_wanted)) /* a parked process wakes first */
        read = gate_wrap(__func__, read_use);
    return read(uses, anew) == CUDA_SUCCESS;
}
