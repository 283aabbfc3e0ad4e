/* Finding the slice behind an NVML handle. A process that only looks, such as nvidia-smi, takes no
 * slot, so it never keeps an old limit alive. */
#include <errno.h>
#include <string.h>

#include "shim/views.h"

PER_PROCESS static pthread_mutex_t looking;
PER_PROCESS static struct slices viewed;

static bool find_entries(const char *uuid, struct nvml_view *view)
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

/* A handle that is not among NVML's cards is a MIG instance, and is entered as it is met. */
static int enter_cards(const char *uuid)
{
    struct card card = {0};
    hs_copy_text(card.uuid, uuid, HS_UUID);
    for (int level = 0; level < viewed.depth; level++)
        if (slices_enter(viewed.at[level], level, &card, 1) != 0)
            return -1;
    return 0;
}

static enum nvml_answer open_as_viewer(const char *uuid, struct nvml_view *view)
{
    view->slices = &viewed;
    for (int level = 0; level < viewed.depth; level++)
        if (slice_orphaned(viewed.at[level]))
            viewed.depth = 0; /* left mapped, for threads that are reading it */
    if (viewed.depth && find_entries(uuid, view))
        return ANSWER_OURS;
    if ((!viewed.depth && slices_open(&viewed, false) != CUDA_SUCCESS) || enter_cards(uuid) != 0)
        return ANSWER_FAILED;
    return viewed.depth && find_entries(uuid, view) ? ANSWER_OURS : ANSWER_DRIVERS;
}

enum nvml_answer nvml_view_open(nvmlDevice_t device, struct nvml_view *view)
{
    char uuid[HS_UUID];
    *view = (struct nvml_view){.slices = &shim.slices};
    if (NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid) != NVML_SUCCESS)
        return ANSWER_DRIVERS;
    if (LOAD(shim.state) == SHIM_ACTIVE && find_entries(uuid, view)) {
        EACH_CARD (card) {
            if (card->entry[0] == view->entries[0])
                view->card = card;
        }
        return ANSWER_OURS;
    }
    if (is_second_copy())
        return ANSWER_DRIVERS;
    int saved = errno;
    pthread_mutex_lock(&looking);
    enum nvml_answer answer = open_as_viewer(uuid, view);
    pthread_mutex_unlock(&looking);
    errno = saved;
    return answer;
}

const struct slice *nvml_listed_slice(nvmlDevice_t device, int *entry)
{
    struct nvml_view view;
    if (inside_nvml || !driver_find(LIB_NVML, true) || nvml_view_open(device, &view) != ANSWER_OURS)
        return NULL;
    struct slice *slice = LOAD(view.slices->at[0]);
    const struct card_state *state = &slice->cache->ours.cards[view.entries[0]];
    if (!hs_config_names_slice(&slice->config) && !term_value(&state->memory) &&
        !term_value(&state->cores))
        return NULL;
    int saved = errno;
    view_prepare(view.card);
    slice_sweep(slice);
    errno = saved;
    *entry = view.entries[0];
    return slice;
}
