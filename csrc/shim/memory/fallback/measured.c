/* Arrays, code and a context's limits. Each is measured after its call, which is undone if it does
 * not fit, so the card holds that memory for the moment in between. */
#include "shim/memory/fallback/fallback.h"

#define SMALL_ARRAY_STEP (UINT64_C(64) << 10)

uint64_t card_free(void)
{
    size_t free_bytes;
    size_t total;
    bool known = on_fallback() && CUDA(cuMemGetInfo_v2, &free_bytes, &total) == CUDA_SUCCESS;
    return known ? free_bytes : 0;
}

static void cancel(struct request *request)
{
    request_refund(request);
    survey(request->card);
}

CUresult measure_begin(struct request *request, struct context *context, uint64_t least)
{
    if (!context)
        return CUDA_SUCCESS;
    request->context = context;
    request->card = context->card;
    request->free_before = card_free();
    figure_mark(request);
    return request_reserve(request, least, cancel);
}

/* NVML's lists are slow, so they are read only if the card's free memory has moved. Without them,
 * its fall stands in for an estimate. */
bool measure_fits(struct request *request, void *handle)
{
    uint64_t now = card_free();
    uint64_t estimate =
        request->estimate || !now ? request->estimate : excess(request->free_before, now);
    uint64_t charge = 0;
    bool measured = LOAD(usage_of(request->card)->measured);
    bool unmoved = measured && now && now == request->free_before && !request->estimate;
    estimate = measured ? round_up(estimate, request->card->page) : estimate; /* until it is read */
    if (!unmoved && !figure_fits(request, measured ? nvml_list : NULL, estimate, &charge))
        return false;
    memory_lock();
    if (handle && (charge || request->kind == HS_ALLOCATIONS))
        pointer_record(&(struct pointer){handle_key(handle), charge + request->kind, POINTER_HANDLE,
                                         request->context});
    charge = handle || measured ? 0 : charge; /* or else only the context's end can refund it */
    usage_relabel(request->card, request->kind, HS_CONTEXT, charge);
    request->context->charge += charge;
    memory_unlock();
    return true;
}

/* No call gives an array's size, but one does for a twin whose mapping is deferred, and such a twin
 * takes no memory. 0 if the driver cannot say. */
static uint64_t size_of_twin(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned int levels, CUdevice device)
{
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    CUmipmappedArray mipmapped;
    CUarray array;
    shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    RELAX_CAPTURES;
    if (levels && CUDA(cuMipmappedArrayCreate, &mipmapped, &shape, levels) == CUDA_SUCCESS) {
        (void)CUDA(cuMipmappedArrayGetMemoryRequirements, &needs, mipmapped, device);
        (void)CUDA(cuMipmappedArrayDestroy, mipmapped);
    } else if (!levels && CUDA(cuArray3DCreate_v2, &array, &shape) == CUDA_SUCCESS) {
        (void)CUDA(cuArrayGetMemoryRequirements, &needs, array, device);
        (void)CUDA(cuArrayDestroy, array);
    }
    return needs.size;
}

/* An array with no memory of its own is paid for by cuMemCreate. */
CUresult array_begin(struct request *request, struct context *context, unsigned int levels,
                     CUDA_ARRAY3D_DESCRIPTOR shape)
{
    if (!context || shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUDA_SUCCESS;
    request->kind = (enum hs_kind)(serving - 1);
    request->size = size_of_twin(shape, levels, context->card->device);
    bool small = request->size <= context->card->page / 2;
    request->estimate = round_up(request->size, small ? SMALL_ARRAY_STEP : context->card->page);
    return measure_begin(request, context, small ? 0 : request->estimate);
}

CUresult code_begin(struct request *request, struct context *context)
{
    bool limited = context && usage_room(context->card) != UINT64_MAX;
    return measure_begin(request, limited ? context : NULL, 0);
}

/* Only now can it be undone, so its variables are brought in now. Its kernels stay lazy. */
bool library_fits(struct request *request, CUlibrary library)
{
    CUmodule module;
    RELAX_CAPTURES;
    (void)CUDA(cuLibraryGetModule, &module, library);
    return measure_fits(request, library);
}

/* Code that came in lazily, or while there was no limit, has no record. A survey may have charged
 * it all the same, or be about to, and only a later one puts that right. */
void code_unloaded(uint64_t free_before)
{
    if (card_free() == free_before)
        return;
    EACH_CARD (card)
        survey(card);
}

/* A stack is for every thread that the card can hold. The heap comes with a later launch. */
CUresult limit_begin(struct request *request, struct context *context, CUlimit limit, size_t value,
                     size_t *old)
{
    if (!context || CUDA(cuCtxGetLimit, old, limit) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    const struct card *card = context->card;
    uint64_t more = excess(value, *old);
    request->forced = !more;
    uint64_t stack = limit == CU_LIMIT_STACK_SIZE ? min64(more, UINT32_MAX) * card->threads : 0;
    request->size = limit == CU_LIMIT_MALLOC_HEAP_SIZE ? more : stack;
    request->estimate = round_up(request->size, card->page);
    return measure_begin(request, context, stack);
}
