/* The thread that parks this process and wakes it, with the driver's checkpoint calls. The
 * processes of a slice agree among themselves, by one word, so whoever gave the order may die. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "shim/control/control.h"

#define TICK (200 * MS)
#define WORK_ENDS_WITHIN (2 * SECOND)
#define OTHERS_ANSWER_WITHIN (5 * SECOND)
/* NVIDIA's libraries also enter the driver by private ways, but only between public calls. */
#define QUIET_FOR (10 * MS)

PER_PROCESS static enum hs_stage stage;
/* The latest order of each slice, and the one that is being obeyed. */
PER_PROCESS static uint32_t heard[HS_DEPTH], serial;
PER_PROCESS static int level;
PER_PROCESS static bool told_to_wake;

static struct cache *cache_at(int which)
{
    return LOAD(shim.slices.at[which])->cache;
}

static void publish(enum hs_stage next)
{
    static uint64_t calls;
    uint64_t before = SWAP(calls, LOAD(gate.calls));
    /* A call that waits for room does not keep the slice's other processes on the card. */
    bool has_called = (calls != before || (uint32_t)calls) && next != HS_WAITING;
    __atomic_store_n(&stage, next, __ATOMIC_SEQ_CST);
    memory_lock();
    EACH_CARD (card) {
        usage_park(card, usage_of(card)->parked); /* the cache file may be a new one */
    }
    for (int i = 0; i < shim.slices.depth && LOAD(own_slot(i)->state) != SLOT_LEAVING; i++) {
        struct slice *slice = shim.slices.at[i];
        if (has_called || !LOAD(slice->cache->ours.parking.called_at))
            STORE(slice->cache->ours.parking.called_at, hs_now());
        STORE(slice->cache->mirrors[slice->slot].stage, serial + next);
    }
    memory_unlock();
    STORE(gate.bell, &cache_at(0)->ours.park_order);
}

static void set_gate(enum gate_state state, enum hs_stage next)
{
    STORE(gate.knocked, false);
    publish(next);
    __atomic_store_n(&gate.state, state, __ATOMIC_SEQ_CST);
    hs_futex_wake(&gate.state);
}

/* The first to refuse gives the reason, and those that have parked already wake. Gives false. */
static __attribute__((format(printf, 1, 2))) bool object_to(const char *format, ...)
{
    struct cache *cache = cache_at(level);
    char reason[HS_REASON];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (CAS(cache->ours.park_order, (uint32_t){serial + HS_PARK}, serial + HS_REFUSED) ||
        CAS(cache->ours.park_order, (uint32_t){serial + HS_AGREED}, serial + HS_REFUSED))
        hs_copy_text(cache->notes.park_refusal, reason, HS_REASON);
    hs_futex_wake(&cache->ours.park_order);
    return false;
}

#define OBJECT(format, ...) object_to("process %d " format, getpid(), ##__VA_ARGS__)

static bool is_fit(void)
{
    if (!real.cuCheckpointProcessLock)
        return OBJECT("has a driver without the checkpoint calls, which came with 570");
    if (on_fallback() && kernel_is_seen())
        return OBJECT("charges memory on the fallback, where its room could not be secured");
    EACH_CARD (card) {
        if (usage_total(card) && room_free_on(card) == UINT64_MAX)
            return OBJECT("cannot learn the card's free memory from NVML");
    }
    uint64_t needed = room_on_host(cache_at(level));
    uint64_t room = hs_host_room("");
    return needed <= room ||
           object_to(
               "the copy needs %llu MiB of host memory, and its cgroup or machine has %llu left",
               (unsigned long long)(needed / MIB), (unsigned long long)(room / MIB));
}

static bool holds_only_its_own(void)
{
    if (LOAD(gate.shared_by))
        return OBJECT("has used %s, and shared memory cannot be parked", LOAD(gate.shared_by));
    EACH_CARD (card) {
        if (LOAD(usage_of(card)->managed) || LOAD(managed_pools))
            return OBJECT("has managed memory, which cannot be parked");
    }
    return true;
}

/* With the gate shut. The meter's events are settled too, since nobody may ask for them later. */
static bool lock_driver(void)
{
    uint64_t began = hs_now();
    while (!LOAD(gate.knocked)) {
        bool is_calling = (uint32_t)ADD(gate.calls, 0) || background_is_busy();
        meter_wait_ends();
        if (!is_calling && !LOAD(meter.pending) && hs_now() > began + QUIET_FOR)
            break;
        if (hs_now() > began + WORK_ENDS_WITHIN)
            return OBJECT("has a kernel or a CUDA call that does not end");
        hs_sleep(MS);
    }
    if (LOAD(gate.knocked))
        return OBJECT("is busy: it called CUDA meanwhile");
    if (!holds_only_its_own())
        return false;
    scratch_release();
    CUcheckpointLockArgs patience = {.timeoutMs = WORK_ENDS_WITHIN / MS};
    CUresult result = CUDA(cuCheckpointProcessLock, getpid(), &patience);
    if (result == CUDA_ERROR_NOT_READY)
        return OBJECT("has a kernel or a CUDA call that does not end");
    return !result || OBJECT("cannot be locked by this driver (CUDA error %d)", result);
}

/* Gives the pid of one that has memory on a card and is not ready to move it, or 0. */
static int laggard(const struct cache *cache)
{
    for (int i = 0; i < slots_used(&cache->ours); i++) {
        uint32_t theirs = LOAD(cache->mirrors[i].stage);
        if (slot_on_cards(cache, i) && theirs != serial + HS_READY &&
            theirs % HS_ROUND != HS_PARKED)
            return LOAD(cache->slots[i].pid);
    }
    return 0;
}

static bool all_agree(void)
{
    uint32_t *order = &cache_at(level)->ours.park_order;
    publish(HS_READY);
    for (uint64_t deadline = hs_now() + OTHERS_ANSWER_WITHIN; LOAD(*order) == serial + HS_PARK;) {
        int pid = laggard(cache_at(level));
        if (LOAD(gate.knocked))
            OBJECT("is busy: it called CUDA meanwhile");
        else if (!pid)
            CAS(*order, (uint32_t){serial + HS_PARK}, serial + HS_AGREED);
        else if (hs_now() > deadline)
            object_to("process %d does not answer: it may be stopped", pid);
        else
            hs_sleep(MS), slices_sweep();
    }
    return LOAD(*order) == serial + HS_AGREED;
}

static void go_on(CUresult result, bool is_locked)
{
    shelf_close();
    result = result || !is_locked ? result : CUDA(cuCheckpointProcessUnlock, getpid(), NULL);
    EACH_CARD (card) {
        if (!result && LOAD(card->charged[HS_CONTEXT]))
            scratch_keep(card);
    }
    if (result)
        log_line(LOG_ERROR,
                 "the driver could not bring this process back (CUDA error %d), so its "
                 "GPU memory is lost and every CUDA call fails: restart it",
                 result);
    set_gate(result ? GATE_BROKEN : GATE_OPEN, result ? HS_LOST : HS_AWAKE);
}

static bool move_out(void)
{
    publish(HS_LEAVING);
    STORE(shelf_state, SHELF_FILLING);
    CUresult result = CUDA(cuCheckpointProcessCheckpoint, getpid(), NULL);
    if (result)
        return OBJECT("could not be moved by the driver (CUDA error %d)", result);
    STORE(shelf_state, SHELF_FULL);
    EACH_CARD (card) {
        ADD(usage_of(card)->parked, on_fallback() ? usage_total(card) : usage_of(card)->driver);
    }
    return true;
}

/* The driver's own handlers must not meet a move that is under way. */
static void at_exit(void)
{
    __atomic_store_n(&gate.exiting, true, __ATOMIC_SEQ_CST);
    for (enum hs_stage now; (now = __atomic_load_n(&stage, __ATOMIC_SEQ_CST)) == HS_RETURNING ||
                            (now > HS_AWAKE && now < HS_PARKED && !locks_held);)
        hs_sleep(MS);
}

static void park(void)
{
    atexit(at_exit); /* each time, so as to run before all of the program's */
    publish(HS_PREPARING);
    if (!is_fit()) {
        publish(HS_AWAKE);
        return;
    }
    int turn = turn_begin(true);
    set_gate(GATE_SHUT, HS_PREPARING);
    bool is_locked = !__atomic_load_n(&gate.exiting, __ATOMIC_SEQ_CST) && lock_driver();
    if (is_locked && all_agree() && move_out())
        publish(HS_PARKED);
    else
        go_on(CUDA_SUCCESS, is_locked);
    turn_end(turn);
}

static void take_orders(void)
{
    slices_rejoin();
    for (int i = 0; i < shim.slices.depth; i++) {
        uint32_t order = LOAD(cache_at(i)->ours.park_order);
        if (SWAP(heard[i], order) == order || (i == level && order == serial + HS_AGREED))
            continue;
        told_to_wake = order % HS_ROUND == HS_WAKE || (i == level && order == serial + HS_REFUSED);
        if (order % HS_ROUND == HS_PARK && stage == HS_AWAKE &&
            slot_on_cards(cache_at(i), LOAD(shim.slices.at[i])->slot)) {
            level = i;
            serial = order - HS_PARK;
            park();
        }
    }
}

static bool is_to_wake(void)
{
    return LOAD(gate.knocked) || (told_to_wake && !LOAD(gate.exiting));
}

static void wake_the_others(void)
{
    uint32_t *order = &cache_at(level)->ours.park_order;
    uint32_t seen = LOAD(*order);
    if (!told_to_wake && seen % HS_ROUND != HS_PARK)
        CAS(*order, seen, seen - seen % HS_ROUND + HS_WAKE);
    hs_futex_wake(order);
}

static void wake(void)
{
    uint64_t began = hs_now();
    STORE(full_card_said, false);
    for (; is_to_wake(); take_orders()) {
        publish(HS_WAITING);
        int turn = turn_begin(false);
        struct card *full = room_secure(level, serial);
        if (full) {
            turn_end(turn);
            full_card_wait(full, room_to_wake(full, level, serial));
            continue;
        }
        wake_the_others();
        full_card_done();
        EACH_CARD (card) { /* no request will tell when the driver's own memory is back */
            ADD(usage_of(card)->parked, -min64(usage_of(card)->driver, usage_of(card)->parked));
        }
        publish(HS_RETURNING);
        STORE(shelf_state, SHELF_EMPTYING);
        CUresult result = CUDA(cuCheckpointProcessRestore, getpid(), NULL);
        for (int i = 0; !result && i < shim.slices.depth; i++) {
            STORE(cache_at(i)->ours.parking.wake_ns, hs_now() - began);
            ADD(cache_at(i)->ours.parking.wakes, 1);
        }
        ADD(gate.calls, UINT64_C(1) << 32); /* or it would still count as idle */
        go_on(result, true);
        turn_end(turn);
        return;
    }
    full_card_done();
    publish(HS_PARKED);
}

static void *run(void *unused)
{
    prctl(PR_SET_NAME, "hamipy-parker");
    past_gate = is_parker = true;
    while (stage != HS_LOST) {
        hs_futex_wait(&cache_at(0)->ours.park_order, heard[0], TICK);
        if (stage == HS_AWAKE) /* while it is parked, a caller at the gate may hold the loader */
            libraries_gate(true);
        take_orders();
        if (stage == HS_PARKED && is_to_wake())
            wake();
        publish(stage);
    }
    return unused;
}

void parking_start(void)
{
    if (!gate_wanted || !CAS(stage, (enum hs_stage){HS_NOT_OPTED_IN}, HS_AWAKE))
        return;
    libraries_gate(false);
    for (int i = 0; i < shim.slices.depth; i++)
        heard[i] = LOAD(cache_at(i)->ours.park_order);
    publish(HS_AWAKE);
    if (!thread_start(run))
        log_line(LOG_WARNING, "cannot start a thread, so this process cannot be parked");
}
