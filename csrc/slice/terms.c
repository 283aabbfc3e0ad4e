/* The slice's cards and the limits on each. */
#include <string.h>

#include "slice/slice.h"

static uint64_t key_of(const char *uuid)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (; *uuid; uuid++)
        hash = (hash ^ (unsigned char)*uuid) * UINT64_C(0x100000001b3);
    return hash >> (64 - KEY_TAG_SHIFT) | KEY_TAG << KEY_TAG_SHIFT;
}

static int claim_entry(struct cache *cache, uint64_t key, int number)
{
    for (int i = 0; i < HS_CARDS; i++)
        if (LOAD(cache->ours.cards[i].key) == key)
            return i;
    for (int i = 0; i < HS_CARDS; i++) {
        int entry = (number + i) % HS_CARDS;
        uint64_t seen = 0;
        if (CAS(cache->ours.cards[entry].key, seen, key) || seen == key)
            return entry;
    }
    return -1;
}

int terms_find_card(struct cache *cache, const char *uuid, int number, struct hs_error *error)
{
    int entry = claim_entry(cache, key_of(uuid), number);
    if (entry < 0)
        return hs_fail(error,
                       "a slice can use at most %d cards, so %s does not fit: keep to the cards "
                       "that the cache file names, or delete it while no process uses it",
                       HS_CARDS, uuid);
    char padded[HS_UUID];
    hs_copy_text(padded, uuid, HS_UUID);
    if (memcmp(cache->head.uuids[entry], padded, HS_UUID) != 0)
        memcpy(cache->head.uuids[entry], padded, HS_UUID);
    raise_to(&cache->head.device_count, (uint64_t)entry + 1);
    return entry;
}

int terms_entry_of(const struct cache *cache, const char *uuid)
{
    for (int entry = 0; entry < HS_CARDS; entry++)
        if (strncmp(cache->head.uuids[entry], uuid, HS_UUID) == 0)
            return entry;
    return -1;
}

uint64_t terms_memory_of(const struct slice *slice, int entry, const char *uuid, int number,
                         uint64_t *used)
{
    const struct cache *cache = slice->cache;
    *used = 0;
    if (mode_of(&cache->ours, HS_MEMORY) == HS_OFF)
        return 0;
    if (entry >= 0) {
        *used = excess(ledger_used(&cache->ours.cards[entry]), ledger_exempt(cache, entry));
        return term_value(&cache->ours.cards[entry].memory);
    }
    int n = hs_config_position(&slice->config, uuid, number);
    return n >= 0 && slice->config.memory[n].value > 0 ? (uint64_t)slice->config.memory[n].value
                                                       : 0;
}

static bool is_tighter(uint64_t limit, uint64_t than)
{
    return limit && (!than || limit < than);
}

static void state_term(struct slice *slice, struct term *term, struct hs_stated stated,
                       bool may_raise)
{
    if (stated.value == HS_UNSTATED)
        return;
    uint64_t value = min64((uint64_t)stated.value, UINT64_MAX >> TERM_SHIFT);
    uint64_t word = LOAD(term->stated);
    uint64_t next;
    bool replaces;
    do { /* counting statements makes a raise fail if anyone has joined since its look round */
        uint64_t old = word >> TERM_SHIFT;
        replaces = value != old && (stated.operators || (may_raise && !slice_has_members(slice)));
        next = replaces || is_tighter(value, old) ? value : old;
    } while (!CAS(term->stated, word, next << TERM_SHIFT | (uint16_t)(word + 1)));

    /* A resize outlasts the environment that it corrected, but not a new one. */
    uint64_t resized = LOAD(term->resized);
    bool binds = stated.operators || next != word >> TERM_SHIFT;
    if (resized && (replaces || (binds && is_tighter(next, resized - 1))))
        CAS(term->resized, resized, 0);
    if (stated.operators)
        STORE(term->ceiling, value);
    else if (may_raise && LOAD(term->ceiling) && !slice_has_members(slice))
        STORE(term->ceiling, 0);
}

enum { GIVEN, DENIED, DENIED_BY_PLUGIN };

static void state_denial(struct slice *slice, struct card_state *state, bool listed, bool may_raise)
{
    uint64_t old = LOAD(state->denied);
    if (slice->config.by_plugin) {
        /* A program may narrow NVIDIA_VISIBLE_DEVICES for a child. That must not take a card from
         * the pod's other processes, so a card for which any of them has stated a limit stays. */
        bool given = listed || LOAD(state->memory.stated) >> TERM_SHIFT ||
                     LOAD(state->cores.stated) >> TERM_SHIFT;
        if (old != DENIED || (may_raise && !slice_has_members(slice)))
            STORE(state->denied, given ? GIVEN : DENIED_BY_PLUGIN);
    } else if (may_raise && (!listed || (old && !slice_has_members(slice)))) {
        STORE(state->denied, listed ? GIVEN : DENIED);
    }
}

void terms_state(struct slice *slice, int card, int number, bool may_raise)
{
    const struct hs_config *config = &slice->config;
    struct hami_head *head = &slice->cache->head;
    struct card_state *state = &slice->cache->ours.cards[card];
    char uuid[HS_UUID];
    hs_copy_text(uuid, head->uuids[card], HS_UUID);
    int n = hs_config_position(config, uuid, number);
    if (config->exclusive)
        state_denial(slice, state, n >= 0, may_raise);
    if (n < 0)
        return;
    struct hs_stated cores = config->cores[n];
    cores.value = cores.value == 100 ? 0 : cores.value;
    state_term(slice, &state->memory, config->memory[n], may_raise);
    state_term(slice, &state->cores, cores, may_raise);
    uint64_t percent = term_value(&state->cores);
    STORE(head->limit[card], term_value(&state->memory));
    STORE(head->sm_limit[card], percent ? percent : 100);
}

/* The first process of a slice sets what monitors take to be true of all of it. */
void terms_state_slice(struct slice *slice)
{
    struct cache *cache = slice->cache;
    if (slice_has_members(slice))
        return;
    STORE(cache->ours.policy, slice->config.policy);
    if (slice->config.priority != HS_UNSTATED) {
        STORE(cache->ours.priority, (uint32_t)slice->config.priority + 1);
        STORE(cache->tail.priority, slice->config.priority > 0);
    }
}

void terms_carry(const struct term *from, struct term *to)
{
    uint64_t stated = LOAD(to->stated);
    if (is_tighter(LOAD(from->stated) >> TERM_SHIFT, stated >> TERM_SHIFT))
        CAS(to->stated, stated, LOAD(from->stated));
    uint64_t none = 0;
    CAS(to->resized, none, LOAD(from->resized));
}
