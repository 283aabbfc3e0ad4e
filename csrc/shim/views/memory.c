/* The memory figures of CUDA, NVML and the kernel driver, all from one calculation. */
#include "shim/views/views.h"

/* Free memory is the slice's own, so a neighbour moves it only once the card has less. */
bool view_memory(const struct view *view, struct memory_view *memory)
{
    struct memory_view card = *memory;
    uint64_t room = UINT64_MAX;
    for (int level = 0; view->slices && level < view->slices->depth; level++) {
        uint64_t used;
        uint64_t total =
            min64(card.total, terms_memory_of(LOAD(view->slices->at[level]), view->entries[level],
                                              view->uuid, view->number, &used));
        memory->total = total ? min64(memory->total, total) : memory->total;
        room = total ? min64(room, excess(total, used)) : room;
    }
    memory->used = excess(memory->total, room);
    memory->free = min64(room, card.free);
    return room != UINT64_MAX;
}

static bool view_card(struct card *card, bool of_free, struct memory_view *memory)
{
    struct view view = {.slices = &shim.slices};
    for (int level = 0; level < shim.slices.depth; level++) {
        view.entries[level] = card->entry[level];
        ADD(card_state(card, level)->queries, 1);
        if (of_free)
            ADD(card_state(card, level)->free_queries, 1);
    }
    return view_memory(&view, memory);
}

bool view_current(const struct context *context, uint64_t most, struct memory_view *memory)
{
    if (context && memory->total >= most)
        (void)CUDA(cuDeviceTotalMem_v2, &memory->total, context->card->device);
    if (context && usage_room(context->card) != UINT64_MAX)
        view_open(context->card->uuid, false, &(struct view){0});
    return context && view_card(context->card, true, memory);
}

uint64_t view_total(struct card *card, uint64_t total)
{
    struct memory_view memory = {.total = total};
    return card && view_card(card, false, &memory) ? memory.total : total;
}

/* The total leaves out what the driver reserves, as CUDA's does. What an overcommitted card cannot
 * give is shown as reserved. Where NVML has no figures, the slice's stand alone. */
nvmlReturn_t show_memory(const struct view *view, nvmlReturn_t result, nvmlMemory_v2_t *memory)
{
    struct memory_view ours = {UINT64_MAX, UINT64_MAX, 0};
    if (result == NVML_SUCCESS)
        ours = (struct memory_view){excess(memory->total, memory->reserved), memory->free, 0};
    if (!view->slices)
        return NVML_ERROR_NOT_SUPPORTED;
    if ((result != NVML_SUCCESS && result != NVML_ERROR_NOT_SUPPORTED) || !view_memory(view, &ours))
        return result;
    *memory = (nvmlMemory_v2_t){memory->version, ours.total, ours.total - ours.free - ours.used,
                                ours.free, ours.used};
    return NVML_SUCCESS;
}

nvmlReturn_t show_memory_v1(const struct view *view, nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlMemory_v2_t parts = {.version = nvmlMemory_v2};
    nvmlReturn_t result = NVML(nvmlDeviceGetMemoryInfo, device, memory);
    if (result == NVML_SUCCESS && NVML(nvmlDeviceGetMemoryInfo_v2, device, &parts) != NVML_SUCCESS)
        parts = (nvmlMemory_v2_t){.total = memory->total, .free = memory->free};
    if (view->slices && !view_memory(view, &(struct memory_view){UINT64_MAX, 0, 0}))
        return result;
    if ((result = show_memory(view, result, &parts)) == NVML_SUCCESS)
        *memory = (nvmlMemory_t){parts.total, parts.free, parts.used};
    return result;
}
