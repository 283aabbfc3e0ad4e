/* The memory ledger. A process may be killed or stopped at any instruction, so there is no lock
 * and no total that can be left half updated.
 *
 * Each card has one word: the slice's total, and the name of the update that produced it (a
 * sequence number, a slot, and whether it cancels that slot's charge). A process writes its new
 * charge to its `intent`, swaps the word, and copies `intent` to `held`. The swap is the commit:
 * whoever comes next first finishes the copy that the word names. So the total is always the sum
 * of the `held` words, and a dead process's exact charge can be taken out of it. */
#include "slice/slice.h"

#define SLOT_SHIFT 32
#define CANCELS (UINT64_C(1) << 42)
#define NAMES_SLOT (UINT64_C(1) << 43)
#define SEQUENCE_ONE (UINT64_C(1) << 44)
#define NAME_MASK (SEQUENCE_ONE - (UINT64_C(1) << SLOT_SHIFT))
#define SEQUENCE_MASK (~(SEQUENCE_ONE - 1))

static uint64_t next_sequence(uint64_t word)
{
    return (word & SEQUENCE_MASK) + SEQUENCE_ONE;
}

static uint64_t name_of(int slot)
{
    return NAMES_SLOT | (uint64_t)slot << SLOT_SHIFT;
}

static void finish_update(struct cache *cache, int card, uint64_t word)
{
    struct slot_card *use = &cache->slots[(word >> SLOT_SHIFT) % HS_SLOTS].on[card];
    uint64_t held = LOAD(use->held);
    uint64_t result = word & CANCELS ? word & SEQUENCE_MASK : LOAD(use->intent);
    /* A later intent means that its owner has finished this one. */
    if (held != result && !((result ^ word) & SEQUENCE_MASK) &&
        LOAD(cache->ours.cards[card].ledger) == word)
        CAS(use->held, held, result);
}

static uint64_t settled_word(struct cache *cache, int card)
{
    uint64_t word = LOAD(cache->ours.cards[card].ledger);
    if (word & NAMES_SLOT)
        finish_update(cache, card, word);
    return word;
}

uint64_t ledger_grace(const struct extension_head *ours, int card)
{
    uint64_t limit = term_value(&ours->cards[card].memory);
    uint64_t lease = LOAD(ours->cards[card].grace_lease);
    uint64_t share = min64(limit >> UNIT_SHIFT, UINT32_MAX) * LOAD(ours->orders.grace_ppm);
    uint64_t whole = UINT64_C(1000000) * (MIB >> UNIT_SHIFT);
    uint64_t ordered = LOAD(ours->orders.grace_mib) + share / whole + (share % whole != 0);
    return limit ? max64(ordered, lease ? lease_value(lease, hs_now()) : 0) * MIB : 0;
}

uint64_t ledger_limit(const struct extension_head *ours, int card)
{
    return term_value(&ours->cards[card].memory) + ledger_grace(ours, card);
}

/* HAMi-core counted contexts, allocations and pools, and checked only the last two. */
uint64_t ledger_exempt(const struct cache *cache, int card)
{
    uint64_t bytes = 0;
    for (int i = 0; mode_of(&cache->ours, HS_MEMORY) == HS_AUDIT && i < slots_used(&cache->ours);
         i++) {
        const struct slot_card *use = &cache->slots[i].on[card];
        uint64_t units = LOAD(use->by_kind[HS_GRAPHS]);
        units += LOAD(use->by_kind[HS_UNANNOUNCED]);
        bytes += min64(units << UNIT_SHIFT, held_bytes(use));
    }
    return bytes;
}

static bool may_pass(const struct cache *cache, int card, enum hs_kind kind, uint64_t bytes)
{
    enum hs_mode mode = mode_of(&cache->ours, HS_MEMORY);
    if (LOAD(cache->ours.cards[card].denied))
        return mode != HS_ENFORCE;
    return mode == HS_OFF || (mode == HS_AUDIT && kind != HS_ALLOCATIONS && kind != HS_POOLS) ||
           bytes <= ledger_limit(&cache->ours, card) + ledger_exempt(cache, card);
}

static inline bool fits(const struct cache *cache, int card, enum hs_kind kind, uint64_t units)
{
    const struct card_state *state = &cache->ours.cards[card];
    uint64_t limit = term_value(&state->memory);
    units += (uint32_t)LOAD(state->orphans);
    if (UNLIKELY(units > UINT32_MAX))
        return false;
    return LIKELY(!LOAD(state->denied) && (!limit || units << UNIT_SHIFT <= limit)) ||
           may_pass(cache, card, kind, units << UNIT_SHIFT);
}

/* Keep the copy that HAMi's monitors read. */
static inline void mirror(const struct slot *slot, const struct slot_card *use,
                          struct hami_memory *memory)
{
    if (UNLIKELY(LOAD(slot->state) == SLOT_LEAVING))
        return;
    uint64_t total = held_bytes(use);
    uint64_t context = (uint64_t)use->by_kind[HS_CONTEXT] << UNIT_SHIFT;
    uint64_t module = (uint64_t)use->by_kind[HS_UNANNOUNCED] << UNIT_SHIFT;
    /* A monitor subtracts the parts from the total, unsigned, so the total is never the less. */
    if (total > memory->total)
        STORE(memory->total, total);
    STORE(memory->context, context);
    STORE(memory->module, module);
    STORE(memory->data, excess(total, context + module));
    STORE(memory->total, total);
}

static ALWAYS_INLINE bool update(struct slice *slice, int card, enum hs_kind kind, uint64_t more,
                                 uint64_t less, bool checked)
{
    struct cache *cache = slice->cache;
    struct card_state *state = &cache->ours.cards[card];
    struct slot *slot = &cache->slots[slice->slot];
    struct slot_card *use = &slot->on[card];
    struct hami_memory *mirrored = &cache->mirrors[slice->slot].memory[card];
    const uint64_t name = name_of(slice->slot);
    uint64_t word;
    uint64_t total;
    uint64_t intent;
    less = min64(less, use->by_kind[kind]);
    do {
        word = LOAD(state->ledger);
        /* An update of our own is finished already; a predecessor's was when we took the slot. */
        if ((word & NAME_MASK) != name)
            word = settled_word(cache, card);
        if (checked && UNLIKELY(!fits(cache, card, kind, (uint32_t)word + more)))
            return false;
        more = checked ? more : min64(more, UINT32_MAX - (uint32_t)word);
        total = excess((uint32_t)word + more, less);
        intent = next_sequence(word) | (uint32_t)excess((uint32_t)LOAD(use->held) + more, less);
        STORE(use->intent, intent);
    } while (!CAS(state->ledger, word, next_sequence(word) | name | total));
    STORE(use->held, intent);
    STORE(use->by_kind[kind], (uint32_t)(use->by_kind[kind] + more - less));
    mirror(slot, use, mirrored);
    return true;
}

static uint64_t units_of(uint64_t bytes)
{
    return (bytes >> UNIT_SHIFT) + (bytes % (1U << UNIT_SHIFT) != 0);
}

bool ledger_charge(struct slice *slice, int card, enum hs_kind kind, uint64_t bytes)
{
    return update(slice, card, kind, units_of(bytes), 0, true);
}

void ledger_force(struct slice *slice, int card, enum hs_kind kind, uint64_t bytes)
{
    update(slice, card, kind, units_of(bytes), 0, false);
}

void ledger_refund(struct slice *slice, int card, enum hs_kind kind, uint64_t bytes)
{
    update(slice, card, kind, 0, units_of(bytes), false);
}

void ledger_relabel(struct slice *slice, int card, enum hs_kind from, enum hs_kind to,
                    uint64_t bytes)
{
    struct slot *slot = &slice->cache->slots[slice->slot];
    uint32_t *by_kind = slot->on[card].by_kind;
    uint32_t units = (uint32_t)min64(units_of(bytes), by_kind[from]);
    STORE(by_kind[from], by_kind[from] - units);
    STORE(by_kind[to], by_kind[to] + units);
    mirror(slot, &slot->on[card], &slice->cache->mirrors[slice->slot].memory[card]);
}

void ledger_park(struct slice *slice, int card, uint64_t bytes)
{
    struct slot *slot = &slice->cache->slots[slice->slot];
    struct hami_memory *memory = &slice->cache->mirrors[slice->slot].memory[card];
    if (LOAD(slot->state) != SLOT_LEAVING)
        STORE(memory->parked, bytes);
    const struct slot_card rest = {.held = units_of(excess(held_bytes(&slot->on[card]), bytes))};
    mirror(slot, bytes ? &rest : &slot->on[card], memory);
}

uint64_t ledger_held(struct cache *cache, int card, int slot)
{
    settled_word(cache, card);
    return LOAD(cache->slots[slot].on[card].held);
}

void ledger_cancel(struct cache *cache, int card, int slot, uint64_t held)
{
    while ((uint32_t)held) {
        uint64_t word = settled_word(cache, card);
        if (LOAD(cache->slots[slot].on[card].held) != held)
            return;
        uint64_t next =
            next_sequence(word) | name_of(slot) | CANCELS | excess((uint32_t)word, (uint32_t)held);
        if (CAS(cache->ours.cards[card].ledger, word, next)) {
            finish_update(cache, card, next);
            return;
        }
    }
}

void ledger_audit(struct cache *cache, int card)
{
    uint64_t word = settled_word(cache, card);
    uint64_t sum = 0;
    for (int slot = 0; slot < slots_used(&cache->ours); slot++)
        sum += (uint32_t)LOAD(cache->slots[slot].on[card].held);
    if (sum != (uint32_t)word) /* the swap fails if the sum was taken during an update */
        CAS(cache->ours.cards[card].ledger, word, next_sequence(word) | min64(sum, UINT32_MAX));
}
