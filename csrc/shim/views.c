/* cuMemGetInfo, cuDeviceTotalMem and NVML's memory figures, all from one calculation. */
#include "shim/views.h"

#include <errno.h>

bool view_memory(const struct slices *slices, const int *entries, uint64_t card_total,
                 struct memory_view *view)
{
    bool limited = false;
    int saved = errno;
    *view = (struct memory_view){card_total, card_total};
    for (int level = 0; level < slices->depth; level++) {
        struct slice *slice = LOAD(slices->at[level]);
        const struct card_state *state = &slice->cache->ours.cards[entries[level]];
        uint64_t total = min64(term_value(&state->memory), card_total);
        if (!total)
            continue;
        slice_sweep(slice);
        view->total = min64(view->total, total);
        view->free = min64(view->free, excess(total, ledger_used(state)));
        limited = true;
    }
    errno = saved;
    return limited;
}

void view_prepare(struct card *card)
{
    if (card && memory_room(card) != UINT64_MAX) {
        caches_refresh(false);
        survey(card);
    }
}

static bool view_card(struct card *card, uint64_t card_total, struct memory_view *view)
{
    if (!card)
        return false;
    for (int level = 0; level < shim.slices.depth; level++)
        ADD(card_state(card, level)->queries, 1);
    return view_memory(&shim.slices, card->entry, card_total, view);
}

static bool view_current(uint64_t card_total, struct memory_view *view)
{
    const struct context *context = context_current();
    view_prepare(context ? context->card : NULL);
    return context && view_card(context->card, card_total, view);
}

EXPORT CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    UNLESS_ACTIVE(cuMemGetInfo_v2, free_bytes, total);
    struct memory_view view;
    size_t card_total = 0;
    size_t *whole = total ? total : &card_total;
    CUresult result = real.cuMemGetInfo_v2(free_bytes, whole);
    if (result == CUDA_SUCCESS && view_current(*whole, &view)) {
        *whole = view.total;
        if (free_bytes)
            *free_bytes = view.free;
    }
    return result;
}

static uint64_t true_total(CUdevice device, unsigned int clipped)
{
    size_t total;
    return CUDA(cuDeviceTotalMem_v2, &total, device) == CUDA_SUCCESS ? total : clipped;
}

EXPORT CUresult cuMemGetInfo(unsigned int *free_bytes, unsigned int *total)
{
    UNLESS_ACTIVE(cuMemGetInfo, free_bytes, total);
    struct memory_view view;
    CUdevice device;
    CUresult result = real.cuMemGetInfo(free_bytes, total);
    if (result == CUDA_SUCCESS && free_bytes && total &&
        CUDA(cuCtxGetDevice, &device) == CUDA_SUCCESS &&
        view_current(true_total(device, *total), &view)) {
        *free_bytes = (unsigned)min64(view.free, UINT32_MAX);
        *total = (unsigned)min64(view.total, UINT32_MAX);
    }
    return result;
}

EXPORT CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device)
{
    UNLESS_ACTIVE(cuDeviceTotalMem_v2, total, device);
    struct memory_view view;
    CUresult result = real.cuDeviceTotalMem_v2(total, device);
    if (result == CUDA_SUCCESS && view_card(card_of(device), *total, &view))
        *total = view.total;
    return result;
}

EXPORT CUresult cuDeviceTotalMem(unsigned int *total, CUdevice device)
{
    UNLESS_ACTIVE(cuDeviceTotalMem, total, device);
    struct memory_view view;
    CUresult result = real.cuDeviceTotalMem(total, device);
    if (result == CUDA_SUCCESS && view_card(card_of(device), true_total(device, *total), &view))
        *total = (unsigned)min64(view.total, UINT32_MAX);
    return result;
}

/* `usable` leaves out what the driver reserves, as CUDA's total does. */
static enum nvml_answer view_device(nvmlDevice_t device, uint64_t usable,
                                    struct memory_view *memory)
{
    struct nvml_view view;
    enum nvml_answer answer = nvml_view_open(device, &view);
    if (answer != ANSWER_OURS)
        return answer;
    view_prepare(view.card);
    return view_memory(view.slices, view.entries, usable, memory) ? ANSWER_OURS : ANSWER_DRIVERS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result;
    NVML_ITSELF(result, nvmlDeviceGetMemoryInfo, device, memory);
    if (result != NVML_SUCCESS)
        return result;
    nvmlMemory_v2_t parts = {.version = nvmlMemory_v2};
    NVML_ITSELF(result, nvmlDeviceGetMemoryInfo_v2, device, &parts);
    struct memory_view view;
    enum nvml_answer answer = view_device(
        device, excess(memory->total, result == NVML_SUCCESS ? parts.reserved : 0), &view);
    if (answer == ANSWER_OURS)
        *memory =
            (nvmlMemory_t){.total = view.total, .free = view.free, .used = view.total - view.free};
    return answer == ANSWER_FAILED ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlReturn_t result;
    NVML_ITSELF(result, nvmlDeviceGetMemoryInfo_v2, device, memory);
    if (result != NVML_SUCCESS)
        return result;
    struct memory_view view;
    enum nvml_answer answer = view_device(device, excess(memory->total, memory->reserved), &view);
    if (answer == ANSWER_OURS)
        *memory =
            (nvmlMemory_v2_t){memory->version, view.total, 0, view.free, view.total - view.free};
    return answer == ANSWER_FAILED ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
