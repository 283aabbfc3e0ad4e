/* Finding the slice behind a card. A process that only looks, such as nvidia-smi, takes no slot, so
 * it never keeps an old limit alive. */
#include <string.h>

#include "shim/views/views.h"

/* Under LOCK_SLICES. */
PER_PROCESS static struct slices viewed;

static bool find_entries(const char *uuid, const struct slices *slices, struct view *view)
{
    bool all = slices->depth > 0;
    view->slices = slices;
    for (int level = 0; level < slices->depth; level++)
        all &= (view->entries[level] = terms_entry_of(LOAD(slices->at[level])->cache, uuid)) >= 0;
    return all;
}

/* On a machine with more cards than a file can hold, a look must not use up the entries. A card
 * that is not among NVML's is a MIG instance. */
static void look(const char *uuid, const struct card_list *machine, struct view *view)
{
    struct card card = {0};
    hs_copy_text(card.uuid, uuid, HS_UUID);
    lock(LOCK_SLICES);
    for (int level = 0; level < viewed.depth; level++)
        if (slice_orphaned(viewed.at[level]))
            viewed.depth = 0; /* left mapped, for threads that are reading it */
    bool failed = !viewed.depth && slices_open(&viewed, false) != CUDA_SUCCESS;
    if (!find_entries(uuid, &viewed, view) && machine && machine->count <= HS_CARDS)
        failed |= !slices_enter(&viewed, machine, &card);
    find_entries(uuid, &viewed, view);
    unlock(LOCK_SLICES);
    view->slices = failed ? NULL : &viewed;
    for (int i = 0; machine && i < machine->count; i++)
        view->number = strcmp(machine->uuids[i], uuid) == 0 ? machine->numbers[i] : view->number;
}

static bool is_slice(const struct view *view)
{
    const struct slice *slice = LOAD(view->slices->at[0]);
    const struct card_state *state = &slice->cache->ours.cards[max64(view->entries[0] + 1, 1) - 1];
    bool off = true;
    for (int level = 0; level < view->slices->depth; level++)
        off &= is_off(&LOAD(view->slices->at[level])->cache->ours);
    return !off && (hs_config_names_slice(&slice->config) || view->slices->depth > 1 ||
                    term_value(&state->memory) || term_value(&state->cores));
}

/* The dead are cleared away first, and this process's own charge is brought up to date. */
bool view_open(const char *uuid, bool enter, struct view *view)
{
    KEEP_ERRNO;
    *view = (struct view){.uuid = uuid, .entries = {-1}};
    if (LOAD(shim.joined) && find_entries(uuid, &shim.slices, view)) {
        EACH_CARD (card) {
            if (card->entry[0] == view->entries[0] && usage_room(card) != UINT64_MAX)
                survey(card);
        }
        kernel_sweep();
    } else if (stands_aside()) {
        return false;
    } else {
        forks_watch();
        look(uuid, NULL, view);
        if (enter && viewed.depth && !find_entries(uuid, &viewed, view)) {
            struct card_list machine = {0};
            if (inside_nvml || nvml_start())
                cards_of_nvml(&machine);
            look(uuid, &machine, view);
        }
        for (int level = 0; level < viewed.depth; level++)
            slice_sweep(viewed.at[level]);
    }
    return !view->slices || (view->slices->depth && is_slice(view));
}

int view_next_process(const struct view *view, int slot, unsigned int *pid, uint64_t *bytes)
{
    const struct cache *cache = view->slices ? LOAD(view->slices->at[0])->cache : NULL;
    while (cache && view->entries[0] >= 0 && ++slot < slots_used(&cache->ours)) {
        *pid = (unsigned)LOAD(cache->slots[slot].pid);
        *bytes = held_bytes(&cache->slots[slot].on[view->entries[0]]);
        if (*pid && *bytes)
            return slot;
    }
    return -1;
}
