/* CUDA's figures for a card's memory. */
#include "shim/views/views.h"
#include "shim/hooks/hook.h"

/* The driver's own figures, and then the slice's in their place. */
static CUresult read_memory(size_t *free_bytes, size_t *total)
{
    int outer = serving;
    serving = HS_UNANNOUNCED + 1;
    CUresult result = CUDA(cuMemGetInfo_v2, free_bytes, total);
    serving = outer;
    const struct context *context = result == CUDA_SUCCESS ? context_in_use() : NULL;
    struct memory_view view = {*total, *free_bytes, 0};
    if (context && view_card(context->card, true, &view)) {
        *total = view.total;
        *free_bytes = view.free;
    }
    return result;
}

EXPORT CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    UNLESS_ACTIVE(cuMemGetInfo_v2, free_bytes, total);
    if (!free_bytes && !total)
        return CUDA(cuMemGetInfo_v2, free_bytes, total);
    return read_memory(free_bytes ? free_bytes : &(size_t){0}, total ? total : &(size_t){0});
}

EXPORT CUresult cuMemGetInfo(unsigned int *free_bytes, unsigned int *total)
{
    UNLESS_ACTIVE(cuMemGetInfo, free_bytes, total);
    size_t wide[2] = {0};
    CUresult result = CUDA(cuMemGetInfo, free_bytes, total);
    if (result == CUDA_SUCCESS && free_bytes && total &&
        read_memory(&wide[0], &wide[1]) == CUDA_SUCCESS) {
        *free_bytes = (unsigned)min64(wide[0], UINT32_MAX);
        *total = (unsigned)min64(wide[1], UINT32_MAX);
    }
    return result;
}

#define TOTAL(symbol)                                                                              \
    UNLESS_ACTIVE(symbol, total, device);                                                          \
    CUresult result = CUDA(symbol, total, device);                                                 \
    struct memory_view view = {.total = result == CUDA_SUCCESS ? *total : 0};                      \
    if (result == CUDA_SUCCESS && card_of(device) && view_card(card_of(device), false, &view))     \
        *total = view.total;                                                                       \
    return result

EXPORT CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device)
{
    TOTAL(cuDeviceTotalMem_v2);
}

EXPORT CUresult cuDeviceTotalMem(unsigned int *total, CUdevice device)
{
    TOTAL(cuDeviceTotalMem);
}
