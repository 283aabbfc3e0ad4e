/* Finding the slice behind a card. A process that only looks, such as nvidia-smi, takes no slot, so
 * it never keeps an old limit alive. */
#include <errno.h>
#include <string.h>

#include "shim/views/views.h"

/* Under LOCK_SLICES. */
PER_PROCESS static struct slices viewed;

static bool find_entries(const char *uuid, struct view *view)
{
    for (int level = 0; level < view->slices->depth; level++) {
        const struct hami_head *head = &LOAD(view->slices->at[level])->cache->head;
        int entry = 0;
        while (entry < HS_CARDS && strncmp(head->uuids[entry], uuid, HS_UUID) != 0)
            entry++;
        if (entry == HS_CARDS)
            return false;
        view->entries[level] = entry;
    }
    return true;
}

static enum answer look(const char *uuid, struct view *view)
{
    for (int level = 0; level < viewed.depth; level++)
        if (slice_orphaned(viewed.at[level]))
            viewed.depth = 0; /* left mapped, for threads that are reading it */
    if (!viewed.depth && slices_open(&viewed, false) != CUDA_SUCCESS)
        return ANSWER_FAILED;
    return !viewed.depth ? ANSWER_DRIVERS : find_entries(uuid, view) ? ANSWER_OURS : ANSWER_UNUSED;
}

static bool is_given(const struct hs_config *config, const char *uuid)
{
    for (int n = 0; n < config->device_count; n++)
        if (strcasecmp(config->devices[n], uuid) == 0)
            return true;
    return false;
}

/* On a machine with more cards than a file can hold, a look must not use up the entries. A card
 * that is not among NVML's is a MIG instance. */
static enum answer enter_card(const char *uuid, struct view *view)
{
    struct card_list machine = {0};
    struct card card = {0};
    if (nvml_start())
        cards_of_nvml(&machine);
    hs_copy_text(card.uuid, uuid, HS_UUID);
    for (int i = 0; i < machine.count; i++)
        card.number = strcmp(machine.uuids[i], uuid) == 0 ? machine.numbers[i] : card.number;
    lock(LOCK_SLICES);
    enum answer answer = look(uuid, view);
    if (answer == ANSWER_UNUSED &&
        (machine.count <= HS_CARDS || is_given(&viewed.at[0]->config, uuid)))
        answer = slices_enter(&viewed, &machine, &card) ? look(uuid, view) : ANSWER_FAILED;
    unlock(LOCK_SLICES);
    return answer;
}

enum answer view_open(const char *uuid, bool enter, struct view *view)
{
    *view = (struct view){.slices = &shim.slices};
    if (LOAD(shim.joined) && shim.slices.depth && find_entries(uuid, view)) {
        EACH_CARD (card) {
            if (card->entry[0] == view->entries[0])
                view->card = card;
        }
        return ANSWER_OURS;
    }
    if (is_second_copy())
        return ANSWER_DRIVERS;
    int saved = errno;
    view->slices = &viewed;
    forks_watch();
    lock(LOCK_SLICES);
    enum answer answer = look(uuid, view);
    unlock(LOCK_SLICES);
    if (answer == ANSWER_UNUSED && enter)
        answer = enter_card(uuid, view);
    errno = saved;
    return answer;
}

void view_refresh(const struct view *view)
{
    int saved = errno;
    if (view->card && usage_room(view->card) != UINT64_MAX)
        survey(view->card);
    if (view->slices == &shim.slices)
        kernel_sweep();
    for (int level = 0; view->slices == &viewed && level < viewed.depth; level++)
        slice_sweep(viewed.at[level]);
    errno = saved;
}

const struct slice *view_listed_slice(const struct view *view)
{
    const struct slice *slice = LOAD(view->slices->at[0]);
    const struct card_state *state = &slice->cache->ours.cards[view->entries[0]];
    bool limits = hs_config_names_slice(&slice->config) || term_value(&state->memory) ||
                  term_value(&state->cores);
    if (limits)
        view_refresh(view);
    return limits ? slice : NULL;
}

enum answer nvml_view_open(nvmlDevice_t device, struct view *view)
{
    char uuid[HS_UUID];
    if (NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid) != NVML_SUCCESS)
        return ANSWER_DRIVERS;
    return view_open(uuid, true, view);
}

const struct slice *nvml_listed_slice(nvmlDevice_t device, int *entry)
{
    struct view view;
    if (inside_nvml || !driver_find(LIB_NVML, true) || nvml_view_open(device, &view) != ANSWER_OURS)
        return NULL;
    *entry = view.entries[0];
    return view_listed_slice(&view);
}
