/* Everything that the card loses or regains passes through here. */
#include "sim/cuda/memory.h"

static bool take(int card, int kind, int64_t bytes)
{
    if (sim_take(&machine, card, bytes))
        return true;
    if (kind == KIND_MANAGED)
        return false;
    evict_all(card);
    reclaim_pools(card);
    if (kind != KIND_GRAPH)
        trim_graph_memory(card);
    return sim_take(&machine, card, bytes);
}

CUresult charge(int card, int kind, int64_t bytes)
{
    if (!bytes || card == HOST || kind == UNCHARGED)
        return CUDA_SUCCESS;
    if (!take(card, kind, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct sim_usage *usage = sim_usage(&machine, machine.self, card);
    SIM_ADD(usage->bytes[kind], bytes);
    int64_t total = 0;
    for (int each = 0; each < KIND_COUNT; each++)
        total += usage->bytes[each];
    SIM_ADD(usage->peak, sim_max(0, total - usage->peak));
    return CUDA_SUCCESS;
}

void refund(int card, int kind, int64_t bytes)
{
    if (!bytes || card == HOST || kind == UNCHARGED)
        return;
    SIM_ADD(sim_usage(&machine, machine.self, card)->bytes[kind], -bytes);
    sim_give(&machine, card, bytes);
}

/* Moves a running total to `bytes`. */
CUresult recharge(int card, int kind, int64_t *held, int64_t bytes)
{
    if (bytes > *held)
        TRY(charge(card, kind, bytes - *held));
    else
        refund(card, kind, *held - bytes);
    *held = bytes;
    return CUDA_SUCCESS;
}

void count_import(int card, int64_t bytes)
{
    if (card != HOST)
        SIM_ADD(sim_usage(&machine, machine.self, card)->imported, bytes);
}
