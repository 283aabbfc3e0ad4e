/* This process's charge, kept equal in every slice that it belongs to. */
#include "shim/memory.h"

bool memory_charge(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    if (!bytes)
        return true;
    bytes = round_up(bytes, 1U << UNIT_SHIFT);
    for (int level = 0; level < shim.slices.depth; level++) {
        if (LIKELY(ledger_charge(shim.slices.at[level], card->entry[level], kind, bytes)))
            continue;
        while (level-- > 0)
            ledger_refund(shim.slices.at[level], card->entry[level], kind, bytes);
        return false;
    }
    card->charged[kind] += bytes;
    return true;
}

/* Not at a reservation: the driver may yet refuse it. */
static void note_peak(const struct card *card)
{
    for (int level = 0; level < shim.slices.depth; level++)
        raise_to(&card_state(card, level)->peak, ledger_used(card_state(card, level)));
}

void memory_force(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    bytes = round_up(bytes, 1U << UNIT_SHIFT);
    for (int level = 0; level < shim.slices.depth; level++)
        ledger_force(shim.slices.at[level], card->entry[level], kind, bytes);
    card->charged[kind] += bytes;
    note_peak(card);
}

void memory_refund(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    bytes = min64(round_up(bytes, 1U << UNIT_SHIFT), card->charged[kind]);
    for (int level = 0; bytes && level < shim.slices.depth; level++)
        ledger_refund(shim.slices.at[level], card->entry[level], kind, bytes);
    card->charged[kind] -= bytes;
}

bool memory_settle(struct card *card, enum hs_kind kind, uint64_t reserved, uint64_t cost)
{
    if (cost > reserved && !memory_charge(card, kind, cost - reserved))
        return false;
    if (cost < reserved)
        memory_refund(card, kind, reserved - cost);
    if (cost)
        note_peak(card);
    return true;
}

void memory_relabel(struct card *card, enum hs_kind from, enum hs_kind to, uint64_t bytes)
{
    bytes = min64(round_up(bytes, 1U << UNIT_SHIFT), card->charged[from]);
    for (int level = 0; level < shim.slices.depth; level++)
        ledger_relabel(shim.slices.at[level], card->entry[level], from, to, bytes);
    card->charged[from] -= bytes;
    card->charged[to] += bytes;
}

void memory_doubt(struct card *card, enum hs_kind kind, uint64_t bytes)
{
    card->doubted += min64(bytes, card->charged[kind]);
    memory_relabel(card, kind, HS_UNANNOUNCED, bytes);
}

void memory_move(int level, struct slice *slice, const struct card *moved)
{
    books_lock();
    STORE(shim.slices.at[level], slice);
    EACH_CARD (card) {
        /* Views read it with no lock. It differs only if the new file has other cards. */
        if (card->entry[level] != moved[card->device].entry[level])
            STORE(card->entry[level], moved[card->device].entry[level]);
        for (int kind = 0; kind < HS_KINDS; kind++)
            ledger_force(slice, card->entry[level], kind, card->charged[kind]);
    }
    books_unlock();
}

uint64_t memory_room(const struct card *card)
{
    uint64_t room = UINT64_MAX;
    for (int level = 0; level < shim.slices.depth; level++) {
        const struct card_state *state = card_state(card, level);
        uint64_t limit = ledger_limit(state);
        if (LOAD(state->denied))
            return 0;
        if (limit)
            room = min64(room, excess(limit, ledger_used(state)));
    }
    return room;
}
