/* The memory figures of CUDA, NVML and the kernel driver, all from one calculation. */
#include "shim/views/views.h"

/* Free memory is the slice's own, so a neighbour moves it only once the card has less. */
bool view_memory(const struct view *view, struct memory_view *memory)
{
    struct memory_view card = *memory;
    uint64_t room = card.total;
    bool limited = false;
    for (int level = 0; level < view->slices->depth; level++) {
        const struct card_state *state =
            &LOAD(view->slices->at[level])->cache->ours.cards[view->entries[level]];
        uint64_t total = min64(term_value(&state->memory), card.total);
        if (!total)
            continue;
        memory->total = min64(memory->total, total);
        room = min64(room, excess(total, ledger_used(state)));
        limited = true;
    }
    memory->used = memory->total - room;
    memory->free = min64(room, card.free);
    return limited;
}

bool view_card(struct card *card, bool refresh, struct memory_view *memory)
{
    struct view view = {&shim.slices, .card = card};
    for (int level = 0; level < shim.slices.depth; level++) {
        view.entries[level] = card->entry[level];
        ADD(card_state(card, level)->queries, 1);
    }
    if (refresh && usage_room(card) != UINT64_MAX)
        view_refresh(&view);
    return view_memory(&view, memory);
}

/* The total leaves out what the driver reserves, as CUDA's does. */
static enum answer view_device(nvmlDevice_t device, struct memory_view *memory)
{
    struct view view;
    enum answer answer = nvml_view_open(device, &view);
    if (answer != ANSWER_OURS)
        return answer;
    view_refresh(&view);
    return view_memory(&view, memory) ? ANSWER_OURS : ANSWER_DRIVERS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result;
    NVML_ITSELF(result, nvmlDeviceGetMemoryInfo, device, memory);
    if (result != NVML_SUCCESS)
        return result;
    nvmlMemory_v2_t parts = {.version = nvmlMemory_v2};
    NVML_ITSELF(result, nvmlDeviceGetMemoryInfo_v2, device, &parts);
    struct memory_view view = {excess(memory->total, result == NVML_SUCCESS ? parts.reserved : 0),
                               memory->free, 0};
    enum answer answer = view_device(device, &view);
    if (answer == ANSWER_OURS)
        *memory = (nvmlMemory_t){.total = view.total, .free = view.free, .used = view.used};
    return answer == ANSWER_FAILED ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlReturn_t result;
    NVML_ITSELF(result, nvmlDeviceGetMemoryInfo_v2, device, memory);
    if (result != NVML_SUCCESS)
        return result;
    struct memory_view view = {excess(memory->total, memory->reserved), memory->free, 0};
    enum answer answer = view_device(device, &view);
    if (answer == ANSWER_OURS)
        *memory = (nvmlMemory_v2_t){memory->version, view.total, view.total - view.free - view.used,
                                    view.free, view.used};
    return answer == ANSWER_FAILED ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
