/* Arrays, code and a context's limits. Each is measured after its call, which is undone if it does
 * not fit, so the card holds that memory for the moment in between. */
#include "shim/memory/fallback/fallback.h"

#define KIND_BITS 3
#define SMALL_ARRAY_STEP (UINT64_C(64) << 10)

/* The value is the charge, above its kind. The owner is the context. */
PER_PROCESS static struct table handles;

/* 0 if the driver will not say. */
static uint64_t card_free(void)
{
    size_t free_bytes;
    size_t total;
    return CUDA(cuMemGetInfo_v2, &free_bytes, &total) == CUDA_SUCCESS ? free_bytes : 0;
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

static void remember(const struct entry *entry)
{
    if (table_reserve(&handles, 1)) /* or else it stays charged */
        *table_add(&handles, entry->key) = *entry;
}

/* NVML's lists are slow, so they are read only if the card's free memory has moved. */
bool measure_fits(struct request *request, void *handle, uint64_t estimate)
{
    uint64_t now = card_free();
    uint64_t charge;
    bool moved = !now || now != request->free_before || request->reserved;
    bool measured = LOAD(usage_of(request->card)->measured);
    estimate = estimate || !now ? estimate : excess(request->free_before, now);
    if (!figure_fits(request, measured && moved ? nvml_list : NULL,
                     measured && !moved ? 0 : estimate, &charge))
        return false;
    memory_lock();
    if (handle)
        remember(&(struct entry){(uintptr_t)handle, charge << KIND_BITS | request->kind,
                                 request->context});
    else if (request->kind == HS_CONTEXT)
        request->context->charge += charge;
    memory_unlock();
    return true;
}

static void doubt(const struct entry *entry)
{
    usage_doubt(((struct context *)entry->owner)->card, entry->value % (1 << KIND_BITS),
                entry->value >> KIND_BITS);
}

struct entry handle_take(void *handle)
{
    memory_lock();
    struct entry *found = table_find(&handles, (uintptr_t)handle);
    struct entry entry = found ? *found : (struct entry){0};
    if (found)
        table_remove(&handles, found);
    memory_unlock();
    return entry;
}

/* A small array may leave others in its page, so only NVML can tell what has gone. */
void handle_destroyed(const struct entry *entry, CUresult result)
{
    if (!entry->key)
        return;
    memory_lock();
    (result == CUDA_SUCCESS ? doubt : remember)(entry);
    memory_unlock();
    survey(((struct context *)entry->owner)->card);
}

void handles_release_context(const struct context *context)
{
    for (size_t i = 0; i < handles.size; i++) {
        while (handles.entries[i].key && handles.entries[i].owner == context) {
            doubt(&handles.entries[i]);
            table_remove(&handles, &handles.entries[i]);
        }
    }
}

/* No call gives an array's size, but one does for a twin whose mapping is deferred, and such a twin
 * takes no memory. 0 if the driver cannot say. */
static uint64_t size_of_twin(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned int levels, CUdevice device)
{
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    CUmipmappedArray mipmapped;
    CUarray array;
    shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    CUstreamCaptureMode mode = relax();
    if (levels && CUDA(cuMipmappedArrayCreate, &mipmapped, &shape, levels) == CUDA_SUCCESS) {
        (void)CUDA(cuMipmappedArrayGetMemoryRequirements, &needs, mipmapped, device);
        (void)CUDA(cuMipmappedArrayDestroy, mipmapped);
    } else if (!levels && CUDA(cuArray3DCreate_v2, &array, &shape) == CUDA_SUCCESS) {
        (void)CUDA(cuArrayGetMemoryRequirements, &needs, array, device);
        (void)CUDA(cuArrayDestroy, array);
    }
    unrelax(mode);
    return needs.size;
}

/* An array with no memory of its own is paid for by cuMemCreate. */
CUresult array_begin(struct request *request, struct context *context,
                     CUDA_ARRAY3D_DESCRIPTOR shape, unsigned int levels)
{
    if (!context || shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUDA_SUCCESS;
    uint64_t page = context->card->page;
    request->size = size_of_twin(shape, levels, context->card->device);
    return measure_begin(request, context,
                         request->size > page / 2 ? round_up(request->size, page) : 0);
}

bool array_fits(struct request *request, void *handle)
{
    return measure_fits(request, handle,
                        max64(request->reserved, round_up(request->size, SMALL_ARRAY_STEP)));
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
    CUstreamCaptureMode mode = relax();
    (void)CUDA(cuLibraryGetModule, &module, library);
    unrelax(mode);
    return measure_fits(request, library, 0);
}

/* A stack is for every thread that the card can hold. The heap comes with a later launch. */
CUresult limit_begin(struct request *request, struct context *context, CUlimit limit, size_t value,
                     size_t *old)
{
    if (!context || CUDA(cuCtxGetLimit, old, limit) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    const struct card *card = context->card;
    uint64_t more = excess(value, *old);
    uint64_t stack = limit == CU_LIMIT_STACK_SIZE ? min64(more, UINT32_MAX) * card->threads : 0;
    request->size = round_up(limit == CU_LIMIT_MALLOC_HEAP_SIZE ? more : stack, card->page);
    /* Without NVML only the context's end would ever refund it. */
    request->kind = LOAD(usage_of(card)->measured) ? HS_UNANNOUNCED : HS_CONTEXT;
    return measure_begin(request, context, stack);
}
