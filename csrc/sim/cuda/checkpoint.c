/* A process's checkpoint of itself. The contents stay where they are, and only the card's ledger
 * moves. As with the real driver, each move takes 4 MiB more, and a failed restore is final. */
#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

#include <unistd.h>

#define FIRST_VERSION 12080
#define SCRATCH (4 * MIB)

static CUprocessState state;
static pthread_cond_t unlocked = PTHREAD_COND_INITIALIZER;
static struct saved {
    int64_t bytes[KIND_COUNT], total, contexts;
} saved[SIM_CARDS];

void wait_until_unlocked(void)
{
    while (state != CU_PROCESS_STATE_RUNNING)
        pthread_cond_wait(&unlocked, &driver_lock);
}

static CUresult check(int pid, CUprocessState expected)
{
    if (pid != getpid() || machine.settings.driver_version < FIRST_VERSION)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (state == CU_PROCESS_STATE_FAILED && expected == CU_PROCESS_STATE_CHECKPOINTED)
        return CUDA_ERROR_OPERATING_SYSTEM;
    return state == expected ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

static CUresult lock(const CUcheckpointLockArgs *given)
{
    bool is_timed = given && given->timeoutMs;
    if (!wait_for_all_work(is_timed ? sim_now() + given->timeoutMs * MILLISECOND : SIM_NEVER))
        return CUDA_ERROR_NOT_READY;
    state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

static CUresult checkpoint(void)
{
    for (int card = 0; card < machine.state->machine.cards; card++) {
        const struct sim_usage *usage = sim_usage(&machine, machine.self, card);
        if (usage->bytes[KIND_MANAGED] || usage->imported)
            return CUDA_ERROR_NOT_SUPPORTED;
        if (usage->contexts && !sim_take(&machine, card, SCRATCH))
            return CUDA_ERROR_OUT_OF_MEMORY;
        sim_give(&machine, card, usage->contexts ? SCRATCH : 0);
    }
    for (int card = 0; card < machine.state->machine.cards; card++) {
        struct sim_usage *usage = sim_usage(&machine, machine.self, card);
        saved[card] = (struct saved){.contexts = atomic_exchange(&usage->contexts, 0)};
        for (int kind = 0; kind < KIND_COUNT; kind++) {
            saved[card].total += saved[card].bytes[kind] = usage->bytes[kind];
            refund(card, kind, saved[card].bytes[kind]);
        }
    }
    state = CU_PROCESS_STATE_CHECKPOINTED;
    return CUDA_SUCCESS;
}

static CUresult restore(void)
{
    state = CU_PROCESS_STATE_FAILED;
    for (int card = 0; card < machine.state->machine.cards; card++) {
        struct sim_usage *usage = sim_usage(&machine, machine.self, card);
        if (!saved[card].total)
            continue;
        if (!sim_take(&machine, card, saved[card].total + SCRATCH))
            return CUDA_ERROR_OUT_OF_MEMORY;
        sim_give(&machine, card, SCRATCH);
        for (int kind = 0; kind < KIND_COUNT; kind++)
            usage->bytes[kind] = saved[card].bytes[kind];
        usage->contexts = saved[card].contexts;
    }
    state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

static CUresult unlock(void)
{
    state = CU_PROCESS_STATE_RUNNING;
    pthread_cond_broadcast(&unlocked);
    return CUDA_SUCCESS;
}

#define STEP(name, from, ...)                                                                      \
    API(cuCheckpointProcess##name, FIRST_VERSION, PAST_LOCK,                                       \
        (int pid, __attribute__((unused)) CUcheckpoint##name##Args *given),                        \
        THEN(check(pid, CU_PROCESS_STATE_##from), __VA_ARGS__))

STEP(Lock, RUNNING, lock(given))
STEP(Checkpoint, LOCKED, checkpoint())
STEP(Restore, CHECKPOINTED, restore())
STEP(Unlock, LOCKED, unlock())
API(cuCheckpointProcessGetState, FIRST_VERSION, PAST_LOCK, (int pid, CUprocessState *out),
    THEN(check(pid, state), PUT(out, state)))
