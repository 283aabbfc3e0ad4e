/* Arrays. No call gives an ordinary array's size, but one does for a twin whose mapping is
 * deferred, and such a twin takes no memory. NVML has the last word. */
#include "shim/memory.h"

#define UNBACKED (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)
#define SMALL_ARRAY_STEP (UINT64_C(64) << 10)

enum form { FLAT, FLAT_32, SOLID, SOLID_32, MIPMAPPED };

struct creation {
    enum form form;
    void *handle_out;
    const void *as_given;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    unsigned int levels;
};

PER_PROCESS static struct table arrays;

static CUresult create(const struct creation *call)
{
    switch (call->form) {
    case FLAT:
        return real.cuArrayCreate_v2(call->handle_out, call->as_given);
    case FLAT_32:
        return real.cuArrayCreate(call->handle_out, call->as_given);
    case SOLID:
        return real.cuArray3DCreate_v2(call->handle_out, call->as_given);
    case SOLID_32:
        return real.cuArray3DCreate(call->handle_out, call->as_given);
    default:
        return real.cuMipmappedArrayCreate(call->handle_out, call->as_given, call->levels);
    }
}

static CUresult destroy(void *handle, bool mipmapped)
{
    return mipmapped ? CUDA(cuMipmappedArrayDestroy, handle) : CUDA(cuArrayDestroy, handle);
}

/* 0 if the driver cannot say. */
static uint64_t size_of_twin(const struct creation *call, CUdevice device)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = call->shape;
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    CUmipmappedArray mipmapped;
    CUarray array;
    shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    CUstreamCaptureMode mode = relax();
    if (call->form == MIPMAPPED) {
        if (real.cuMipmappedArrayCreate(&mipmapped, &shape, call->levels) == CUDA_SUCCESS) {
            (void)CUDA(cuMipmappedArrayGetMemoryRequirements, &needs, mipmapped, device);
            destroy(mipmapped, true);
        }
    } else if (CUDA(cuArray3DCreate_v2, &array, &shape) == CUDA_SUCCESS) {
        (void)CUDA(cuArrayGetMemoryRequirements, &needs, array, device);
        destroy(array, false);
    }
    unrelax(mode);
    return needs.size;
}

/* For a driver with neither twins nor NVML. It errs high: 16 bytes is the widest element. */
static uint64_t size_by_shape(const struct creation *call)
{
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &call->shape;
    uint64_t element = 16;
    if (shape->Format == CU_AD_FORMAT_UNSIGNED_INT8 || shape->Format == CU_AD_FORMAT_SIGNED_INT8)
        element = shape->NumChannels;
    else if (shape->Format == CU_AD_FORMAT_UNSIGNED_INT16 ||
             shape->Format == CU_AD_FORMAT_SIGNED_INT16 || shape->Format == CU_AD_FORMAT_HALF)
        element = UINT64_C(2) * shape->NumChannels;
    else if (shape->Format <= CU_AD_FORMAT_FLOAT)
        element = UINT64_C(4) * shape->NumChannels;
    uint64_t size = round_up(shape->Width * element, 512) *
                    (shape->Height ? round_up(shape->Height, 32) : 1) * max64(shape->Depth, 1);
    return call->levels > 1 ? 2 * size : size;
}

static bool remember(void *handle, struct context *context, uint64_t charge)
{
    books_lock();
    bool fits = table_reserve(&arrays, 1);
    if (fits)
        *table_add(&arrays, (uintptr_t)handle) = (struct entry){(uintptr_t)handle, charge, context};
    books_unlock();
    return fits;
}

static CUresult attempt(const struct creation *call, struct context *context,
                        struct request *request, bool size_known)
{
    struct measure measure;
    uint64_t page = context->card->page;
    bool small = request->size <= page / 2;
    uint64_t estimate = round_up(request->size, small ? SMALL_ARRAY_STEP : page);
    if (!measure_begin(&measure, request, HS_ALLOCATIONS, size_known && !small ? estimate : 0))
        return measure_end(&measure, OVER_LIMIT);
    CUresult result = create(call);
    if (result != CUDA_SUCCESS)
        return measure_end(&measure, result);
    void **handle = call->handle_out;
    if (!measure_charge(&measure, request, estimate))
        result = OVER_LIMIT;
    else if (!remember(*handle, context, measure.charged))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        CUstreamCaptureMode mode = relax();
        destroy(*handle, call->form == MIPMAPPED);
        unrelax(mode);
        *handle = NULL;
    }
    return measure_end(&measure, result);
}

static CUresult create_array(const char *name, const struct creation *call)
{
    struct context *context = context_current();
    if (!context || !call->handle_out || !call->as_given || (call->shape.Flags & UNBACKED))
        return create(call); /* an unbacked one is paid for by cuMemCreate */
    uint64_t size = size_of_twin(call, context->card->device);
    struct request request = {name, context->card, size ? size : size_by_shape(call), 0, 0};
    CUresult result;
    do
        result = attempt(call, context, &request, size != 0);
    while (retry(&request, &result));
    return result;
}

#define SHAPE(given, depth, flags)                                                                 \
    (given) ? (CUDA_ARRAY3D_DESCRIPTOR){(given)->Width,  (given)->Height,      depth,              \
                                        (given)->Format, (given)->NumChannels, flags}              \
            : (CUDA_ARRAY3D_DESCRIPTOR)                                                            \
    {                                                                                              \
        .Format = CU_AD_FORMAT_UNSIGNED_INT8                                                       \
    }

EXPORT CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *given)
{
    UNLESS_ACTIVE(cuArrayCreate_v2, array, given);
    return create_array("cuArrayCreate",
                        &(struct creation){FLAT, array, given, SHAPE(given, 0, 0), 1});
}

EXPORT CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR_v1 *given)
{
    UNLESS_ACTIVE(cuArrayCreate, array, given);
    return create_array("cuArrayCreate",
                        &(struct creation){FLAT_32, array, given, SHAPE(given, 0, 0), 1});
}

EXPORT CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *given)
{
    UNLESS_ACTIVE(cuArray3DCreate_v2, array, given);
    struct creation call = {SOLID, array, given, SHAPE(given, given->Depth, given->Flags), 1};
    return create_array("cuArray3DCreate", &call);
}

EXPORT CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR_v1 *given)
{
    UNLESS_ACTIVE(cuArray3DCreate, array, given);
    struct creation call = {SOLID_32, array, given, SHAPE(given, given->Depth, given->Flags), 1};
    return create_array("cuArray3DCreate", &call);
}

EXPORT CUresult cuMipmappedArrayCreate(CUmipmappedArray *array,
                                       const CUDA_ARRAY3D_DESCRIPTOR *given, unsigned int levels)
{
    UNLESS_ACTIVE(cuMipmappedArrayCreate, array, given, levels);
    struct creation call = {MIPMAPPED, array, given, SHAPE(given, given->Depth, given->Flags),
                            levels};
    return create_array("cuMipmappedArrayCreate", &call);
}

static CUresult destroy_array(void *handle, bool mipmapped)
{
    gate_enter();
    books_lock();
    struct entry *found = table_find(&arrays, (uintptr_t)handle);
    struct entry array = found ? *found : (struct entry){0};
    if (found)
        table_remove(&arrays, found);
    books_unlock();
    CUresult result = destroy(handle, mipmapped);
    struct context *context = array.owner;
    if (context && result != CUDA_SUCCESS) {
        remember(handle, context, array.value);
    } else if (context) {
        books_lock(); /* a small array may leave others in its page */
        memory_doubt(context->card, HS_ALLOCATIONS, array.value);
        books_unlock();
    }
    gate_leave();
    if (context)
        survey(context->card);
    else
        survey_all(); /* a sparse one may have been the last to hold its tiles */
    return result;
}

EXPORT CUresult cuArrayDestroy(CUarray array)
{
    UNLESS_ACTIVE(cuArrayDestroy, array);
    return destroy_array(array, false);
}

EXPORT CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    UNLESS_ACTIVE(cuMipmappedArrayDestroy, array);
    return destroy_array(array, true);
}

void arrays_release_context(const struct context *context)
{
    for (size_t i = 0; i < arrays.size; i++) {
        while (arrays.entries[i].key && arrays.entries[i].owner == context) {
            memory_refund(context->card, HS_ALLOCATIONS, arrays.entries[i].value);
            table_remove(&arrays, &arrays.entries[i]);
        }
    }
}
