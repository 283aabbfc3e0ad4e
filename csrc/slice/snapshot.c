/* Reading a cache file that somebody else writes. It is copied with pread, since a mapping dies
 * of SIGBUS when the file is cut, and every count is clamped. */
#include <string.h>

#include "slice/slice.h"

/* It does not write its version, nor the path on which it charges memory. */
#define FIRST_RELEASE "0.1.0"

struct device_table {
    uint64_t count;
    char uuids[HS_CARDS][HS_UUID];
    uint64_t limit[HS_CARDS], sm_limit[HS_CARDS];
};

static uint32_t as_cap(uint64_t percent)
{
    return percent < 100 ? (uint32_t)percent : 0;
}

static enum hs_policy as_policy(uint32_t stored)
{
    return stored <= HS_POLICY_DISABLE ? (enum hs_policy)stored : HS_POLICY_DEFAULT;
}

static bool read_common(int fd, const struct format *format, struct hs_snapshot *snapshot,
                        int *slot_count)
{
    struct device_table devices;
    struct hami_tail tail = {0};
    size_t tail_size = format->name == HS_FORMAT_0 ? offsetof(struct hami_tail, last_kernel_time)
                                                   : offsetof(struct hami_tail, post_init);
    if (!hs_read_at(fd, &devices, sizeof devices, format->devices) ||
        !hs_read_at(fd, &tail, tail_size, format->tail))
        return false;
    snapshot->format = format->name;
    snapshot->modes[HS_MEMORY] = snapshot->modes[HS_CORES] = HS_ENFORCE;
    snapshot->priority = tail.priority;
    snapshot->recent_kernel = tail.recent_kernel;
    snapshot->utilization_switch = tail.utilization_switch;
    snapshot->last_kernel_time = tail.last_kernel_time;
    snapshot->card_count = (int)min64(devices.count, HS_CARDS);
    for (int i = 0; i < HS_CARDS; i++) {
        hs_copy_text(snapshot->cards[i].uuid, devices.uuids[i], HS_UUID);
        snapshot->cards[i].limit = devices.limit[i];
        snapshot->cards[i].cores = as_cap(devices.sm_limit[i]);
    }
    *slot_count = tail.slot_count < 0 ? 0 : (int)min64((uint64_t)tail.slot_count, HS_SLOTS);
    return true;
}

/* Gives the slot's status, or -1 if the file is cut. */
static int read_mirror(int fd, const struct format *format, int index,
                       struct hs_process_view *process)
{
    struct hami_slot mirror; /* the other formats' slots are no larger */
    char *slot = (char *)&mirror;
    int32_t status;
    if (!hs_read_at(fd, slot, format->slot_size, format->slots + index * format->slot_size))
        return -1;
    memset(process, 0, sizeof *process);
    memcpy(&process->pid, slot, sizeof(int32_t));
    memcpy(&process->host_pid, slot + sizeof(int32_t), sizeof(int32_t));
    memcpy(&status, slot + format->status, sizeof status);
    bool ours = format->name == HS_FORMAT_HAMIPY;
    process->stage = ours ? min64(mirror.stage % HS_ROUND, HS_LOST) : HS_NOT_OPTED_IN;
    for (size_t card = 0; card < HS_CARDS; card++) {
        struct hami_memory memory;
        struct hami_utilization utilization;
        struct hs_use_view *use = &process->on[card];
        memcpy(&memory, slot + format->memory + card * format->memory_size,
               offsetof(struct hami_memory, parked));
        memcpy(&utilization, slot + format->utilization + card * format->utilization_size,
               offsetof(struct hami_utilization, spare));
        use->total = memory.total;
        use->parked = ours ? mirror.memory[card].parked : 0;
        use->by_kind[HS_CONTEXT] = memory.context;
        use->by_kind[HS_ALLOCATIONS] = memory.data;
        use->by_kind[HS_UNANNOUNCED] = memory.module;
        use->utilization = (uint32_t)min64(utilization.sm, 100);
    }
    return status != 0;
}

static void view_card(const struct extension_head *ours, int entry, uint64_t now,
                      struct hs_card_view *card)
{
    const struct card_state *state = &ours->cards[entry];
    card->limit = term_value(&state->memory);
    card->limit_ceiling = state->memory.ceiling;
    card->limit_stated = state->memory.stated >> TERM_SHIFT;
    card->grace = ledger_grace(ours, entry);
    card->peak = state->peak;
    card->wanted = state->wanted;
    card->refusals = state->refusals;
    card->waived = state->waived;
    card->waived_ns = state->waived_ns;
    card->active_ns = state->active_ns;
    card->cores_stated = as_cap(state->cores.stated >> TERM_SHIFT);
    card->queries = state->queries;
    card->free_queries = state->free_queries;
    card->cores = as_cap(term_value(&state->cores));
    card->cores_ceiling = as_cap(state->cores.ceiling);
    card->cores_lent = (uint32_t)min64(lease_value(state->cores_lease, now), 100);
    card->room_awaited = lease_value(state->room_lease, now) * MIB;
    card->busy_ns = state->busy_ns;
    card->throttled_ns = state->throttled_ns;
    card->active_at = state->active_at;
    /* A library that knows no ranks moves active_at alone. */
    card->busy_page = excess(state->active_at, state->page_at) < 50 * MS ? state->page : 0;
    card->throttled_at = state->throttled_at;
    card->denied = state->denied != 0;
}

static bool make_safe(struct hs_failure *failure)
{
    failure->name[HS_NAME - 1] = failure->call[sizeof failure->call - 1] = '\0';
    for (int i = 0; i < HS_HOLDERS; i++)
        failure->holders[i].name[HS_NAME - 1] = '\0';
    return failure->card < HS_CARDS && failure->cause <= HS_CARD_DENIED;
}

static void view_failures(const struct extension_head *ours, struct hs_snapshot *snapshot)
{
    for (uint64_t age = min64(ours->failure_count, HS_FAILURES); age-- > 0;) {
        uint64_t number = ours->failure_count - age;
        struct hs_failure failure = ours->failures[number % HS_FAILURES];
        if (failure.number != number || !make_safe(&failure))
            continue;
        snapshot->failures[snapshot->failure_count++] = failure;
        if (failure.cause != HS_CARD_FULL)
            snapshot->cards[failure.card].refused_at = failure.time_ns;
    }
}

static bool read_notes(int fd, struct hs_snapshot *snapshot)
{
    struct notes notes;
    if (!hs_read_at(fd, &notes, sizeof notes, offsetof(struct cache, notes)))
        return false;
    hs_copy_text(snapshot->library, notes.library, HS_NAME);
    hs_copy_text(snapshot->park_refusal, notes.park_refusal, HS_REASON);
    if (make_safe(&notes.waived))
        snapshot->waived = notes.waived;
    for (int i = 0; !snapshot->library[0] && i < HS_CARDS; i++)
        if (snapshot->cards[i].peak)
            hs_copy_text(snapshot->library, FIRST_RELEASE, HS_NAME);
    return true;
}

static bool read_extension(int fd, struct hs_snapshot *snapshot, bool in_full, int *slot_count,
                           struct census *census)
{
    struct extension_head ours;
    int cards = in_full ? HS_CARDS : snapshot->card_count;
    size_t head = offsetof(struct extension_head, cards) + (size_t)cards * sizeof ours.cards[0];
    if (!hs_read_at(fd, &ours, in_full ? sizeof ours : head, EXTENSION_OFFSET))
        return false;
    uint64_t now = hs_now();
    snapshot->policy = as_policy(ours.policy);
    snapshot->priority = ours.priority ? (int32_t)min64(ours.priority - 1, INT32_MAX) : 1;
    snapshot->feedback = lease_value(ours.feedback_lease, now);
    for (int i = 0; i < cards; i++)
        view_card(&ours, i, now, &snapshot->cards[i]);
    snapshot->orders = ours.orders;
    snapshot->parking = ours.parking;
    snapshot->park_order = ours.park_order;
    for (int limit = 0; limit < HS_LIMITS; limit++) {
        snapshot->modes[limit] = mode_of(&ours, (enum hs_limit)limit);
        snapshot->chosen[limit] = ours.chosen[limit] ? snapshot->modes[limit] : HS_MODE_UNSET;
    }
    if (in_full)
        view_failures(&ours, snapshot);
    *slot_count = slots_used(&ours);
    census->loans_used = in_full ? ours.loans_used : 0;
    return !in_full || read_notes(fd, snapshot);
}

/* Gives whether a live process has the slot, or -1 if the file is cut. */
static int read_member(int fd, const struct format *format, int index,
                       struct hs_process_view *process, struct census *census)
{
    struct slot slot;
    if (!hs_read_at(fd, &slot, sizeof slot, slot_offset(index)))
        return -1;
    if (slot.state == SLOT_FREE || !slot.pid)
        return 0;
    if (!(census->alive[index] = lock_is_held(fd, slot_offset(index)))) {
        for (int i = 0; i < SLOT_CLIENTS && census->dead_count < COUNT(census->dead_clients); i++)
            if (slot.clients[i])
                census->dead_clients[census->dead_count++] = slot.clients[i];
        return 0;
    }
    if (read_mirror(fd, format, index, process) < 0)
        return -1;
    uint64_t now = hs_now();
    process->pid = slot.pid;
    process->pid_namespace = slot.pid_namespace;
    process->policy = as_policy(slot.policy);
    process->meter_failed = slot.meter_failed != 0;
    process->started_off = slot.memory_path == STARTED_OFF;
    process->memory_path = slot.memory_path <= HS_MEMORY_API ? slot.memory_path : HS_MEMORY_AUTO;
    hs_copy_text(process->name, slot.name, HS_NAME);
    for (int card = 0; card < HS_CARDS; card++) {
        struct hs_use_view *use = &process->on[card];
        use->parked = min64(use->parked, held_bytes(&slot.on[card]));
        use->total = held_bytes(&slot.on[card]) - use->parked;
        use->busy_ns = slot.on[card].busy_ns;
        use->utilization *= has_worked_lately(&slot.on[card], now);
        use->estimated = slot.on[card].estimated != 0;
        for (int kind = 0; kind < HS_KINDS; kind++)
            use->by_kind[kind] =
                use->parked ? 0 : (uint64_t)slot.on[card].by_kind[kind] << UNIT_SHIFT;
    }
    return 1;
}

static void add_use(struct hs_card_view *card, const struct hs_use_view *use)
{
    const uint64_t most = UINT64_MAX / HS_SLOTS;
    card->used += min64(use->total, most);
    card->parked += use->parked;
    for (int kind = 0; kind < HS_KINDS; kind++)
        card->by_kind[kind] += min64(use->by_kind[kind], most);
    card->utilization = (uint32_t)min64(card->utilization + use->utilization, 100);
    card->estimated |= use->estimated && use->total;
}

static int read_file(int fd, struct hs_snapshot *snapshot, bool in_full, struct hs_error *error)
{
    const struct format *format = format_of(fd, error);
    if (!format)
        return -1;
    bool ours = format->name == HS_FORMAT_HAMIPY;
    int slot_count = 0;
    struct census census = {0};
    memset(snapshot, 0, offsetof(struct hs_snapshot, failures));
    bool whole = read_common(fd, format, snapshot, &slot_count) &&
                 (!ours || read_extension(fd, snapshot, in_full, &slot_count, &census));
    for (int i = 0; in_full && whole && i < slot_count; i++) {
        struct hs_process_view *process = &snapshot->processes[snapshot->process_count];
        int live = ours ? read_member(fd, format, i, process, &census)
                        : read_mirror(fd, format, i, process);
        whole = live >= 0;
        if (live <= 0 || !process->pid)
            continue;
        snapshot->process_count++;
        for (int card = 0; card < HS_CARDS; card++) {
            add_use(&snapshot->cards[card], &process->on[card]);
            if (ours && process->on[card].total && process->memory_path == HS_MEMORY_AUTO)
                hs_copy_text(snapshot->library, FIRST_RELEASE, HS_NAME);
        }
    }
    uint64_t orphans[HS_CARDS] = {0};
    loans_read(fd, &census, orphans);
    for (int card = 0; card < HS_CARDS; card++) {
        snapshot->cards[card].used += orphans[card] << UNIT_SHIFT;
        snapshot->cards[card].by_kind[HS_ALLOCATIONS] += orphans[card] << UNIT_SHIFT;
    }
    return whole ? 0 : hs_fail(error, "it shrank while it was being read");
}

int hs_read(int fd, struct hs_snapshot *snapshot, struct hs_error *error)
{
    return read_file(fd, snapshot, true, error);
}

int hs_read_head(int fd, struct hs_snapshot *snapshot, struct hs_error *error)
{
    return read_file(fd, snapshot, false, error);
}
