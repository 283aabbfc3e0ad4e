/* A card's used memory is the sum of words that each have one writer, so no total can be torn. */
#include "sim/state.h"

#include <stdio.h>
#include <unistd.h>

#define BYTES_MASK (((uint64_t)1 << 48) - 1)

enum { CLAIM_ATTEMPTS = 8 };

static uint64_t tagged(uint64_t serial, int64_t bytes)
{
    return serial << 48 | (uint64_t)bytes;
}

static int64_t bytes_in(const _Atomic uint64_t *word)
{
    return (int64_t)(*word & BYTES_MASK);
}

static void wipe(_Atomic uint64_t *word, uint64_t owner)
{
    uint64_t value = *word;
    if (value && (value & ~BYTES_MASK) == tagged(owner, 0))
        atomic_compare_exchange_strong(word, &value, 0);
}

void sim_reap_slot(struct sim *sim, int slot)
{
    uint64_t owner = sim->state->slots[slot];
    if (owner && !sim_holds_memory(sim, owner))
        for (int card = 0; card < sim->state->machine.cards; card++)
            wipe(&sim->state->cards[card].held[slot], owner);
}

int64_t sim_object_bytes(const struct sim_object *object)
{
    return bytes_in(&object->held);
}

void sim_contents_path(const struct sim *sim, uint64_t id, char *path, size_t size)
{
    (void)snprintf(path, size, "%s.%llu", sim->path, (unsigned long long)id);
}

void sim_drop_object(struct sim *sim, struct sim_object *object, uint64_t id)
{
    char path[sizeof sim->path + 24];
    sim_contents_path(sim, id, path, sizeof path);
    unlink(path);
    wipe(&object->held, id);
    atomic_compare_exchange_strong(&object->id, &id, 0);
}

/* An entry is complete once its word is tagged; until then its maker's lock on `id` guards it. */
static bool object_lives(struct sim *sim, const struct sim_object *object, uint64_t id)
{
    if (sim_locked(sim, id))
        return true;
    if (!object->held || object->type == OBJECT_SHARED)
        return false;
    return !object->creator || sim_holds_memory(sim, object->creator);
}

static int64_t sum(const struct sim_state *state, const struct sim_card *card)
{
    int64_t used = 0;
    for (uint32_t slot = 0, count = state->slots_used; slot < count; slot++)
        used += bytes_in(&card->held[slot]);
    for (uint32_t i = 0, count = card->objects_used; i < count; i++)
        used += bytes_in(&card->objects[i].held);
    return used;
}

int64_t sim_used(struct sim *sim, int index)
{
    struct sim_card *card = &sim->state->cards[index];
    for (uint32_t slot = 0; slot < sim->state->slots_used; slot++)
        if (bytes_in(&card->held[slot]))
            sim_reap_slot(sim, (int)slot);
    for (uint32_t i = 0; i < card->objects_used; i++) {
        uint64_t id = card->objects[i].id;
        if (id && !object_lives(sim, &card->objects[i], id))
            sim_drop_object(sim, &card->objects[i], id);
    }
    return sum(sim->state, card);
}

/* Two that claim the last bytes at once may both withdraw; they then retry out of step. */
bool sim_take(struct sim *sim, int index, int64_t bytes)
{
    struct sim_state *state = sim->state;
    struct sim_card *card = &state->cards[index];
    _Atomic uint64_t *own = &card->held[sim->self->slot];
    int64_t room = sim_total(&state->machine, index) - state->machine.reserved;
    int64_t before = bytes_in(own);
    for (int attempt = 1; attempt <= CLAIM_ATTEMPTS; attempt++) {
        uint64_t ticket = card->ticket;
        if (bytes > room - sum(state, card) && bytes > room - sim_used(sim, index))
            return false;
        atomic_store_explicit(own, tagged(sim->self->serial, before + bytes), memory_order_release);
        if (atomic_fetch_add(&card->ticket, 1) == ticket || sum(state, card) <= room)
            return true;
        *own = tagged(sim->self->serial, before);
        usleep((useconds_t)(sim_now() % 100 * attempt));
    }
    return false;
}

void sim_give(struct sim *sim, int card, int64_t bytes)
{
    SIM_ADD(sim->state->cards[card].held[sim->self->slot], -(uint64_t)bytes);
}

/* The caller holds a lock on `id`. Returns the entry's index, or -1 if the table is full. */
int sim_add_object(struct sim *sim, int index, uint64_t id, const struct sim_object *object)
{
    struct sim_card *card = &sim->state->cards[index];
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < SIM_OBJECTS; i++) {
            struct sim_object *entry = &card->objects[i];
            uint64_t none = 0;
            if (entry->id || !atomic_compare_exchange_strong(&entry->id, &none, id))
                continue;
            SIM_RAISE(card->objects_used, i + 1);
            entry->creator = object->creator;
            entry->type = object->type;
            entry->pid = object->pid;
            entry->held = tagged(id, sim_object_bytes(object));
            return (int)i;
        }
        sim_used(sim, index);
    }
    return -1;
}

int64_t sim_outside_graphics(const struct sim *sim, int index, uint64_t serial)
{
    const struct sim_card *card = &sim->state->cards[index];
    int64_t bytes = 0;
    for (uint32_t i = 0; i < card->objects_used; i++)
        if (card->objects[i].type == OBJECT_GRAPHICS && card->objects[i].creator == serial)
            bytes += sim_object_bytes(&card->objects[i]);
    return bytes;
}
