/* Modules and a context's limits. What they take is unannounced memory like any other,
 * but these calls can be undone, so it is measured at once. Libraries are left to the watcher:
 * they load lazily, and cudart registers thousands. */
#include "shim/memory.h"

#define LOAD_CODE(symbol, handle, ...)                                                             \
    UNLESS_ACTIVE(symbol, handle, __VA_ARGS__);                                                    \
    const struct context *context = context_current();                                             \
    if (!context || !LOAD(context->card->measured))                                                \
        return real.symbol(handle, __VA_ARGS__);                                                   \
    struct request request = {.call = #symbol, .card = context->card};                             \
    struct measure measure;                                                                        \
    CUresult result;                                                                               \
    do {                                                                                           \
        measure_begin(&measure, &request, HS_UNANNOUNCED, 0);                                      \
        result = real.symbol(handle, __VA_ARGS__);                                                 \
        if (result == CUDA_SUCCESS && !measure_charge(&measure, &request, 0)) {                    \
            UNDO(cuModuleUnload, *(handle));                                                       \
            *(handle) = NULL;                                                                      \
            request.size = request.cost;                                                           \
            result = OVER_LIMIT;                                                                   \
        }                                                                                          \
        measure_end(&measure, result);                                                             \
    } while (retry(&request, &result));                                                            \
    return result

EXPORT CUresult cuModuleLoad(CUmodule *module, const char *file)
{
    LOAD_CODE(cuModuleLoad, module, file);
}

EXPORT CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    LOAD_CODE(cuModuleLoadData, module, image);
}

EXPORT CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int count,
                                   CUjit_option *options, void **values)
{
    LOAD_CODE(cuModuleLoadDataEx, module, image, count, options, values);
}

EXPORT CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    LOAD_CODE(cuModuleLoadFatBinary, module, image);
}

EXPORT CUresult cuModuleUnload(CUmodule module)
{
    UNLESS_ACTIVE(cuModuleUnload, module);
    survey_all(); /* so that the fall is not netted against a rise that came before */
    CUresult result = real.cuModuleUnload(module);
    survey_all();
    return result;
}

static bool limit_takes_memory(CUlimit limit)
{
    return limit != CU_LIMIT_MAX_L2_FETCH_GRANULARITY &&
           limit != CU_LIMIT_PERSISTING_L2_CACHE_SIZE &&
           limit != CU_LIMIT_PRINTF_FIFO_SIZE; /* which is host memory */
}

static uint64_t growth_for(const struct card *card, CUlimit limit, uint64_t old, uint64_t new)
{
    if (limit == CU_LIMIT_STACK_SIZE) /* for every thread that the card can hold */
        return min64(excess(new, old), UINT32_MAX) * card->threads;
    return limit == CU_LIMIT_MALLOC_HEAP_SIZE ? excess(new, old) : 0;
}

static CUresult set_limit(struct context *context, CUlimit limit, size_t old, size_t new,
                          struct request *request)
{
    struct measure measure;
    /* Without NVML nothing would ever take it off the books, so it joins the context's charge. */
    enum hs_kind kind = LOAD(context->card->measured) ? HS_UNANNOUNCED : HS_CONTEXT;
    request->size = growth_for(context->card, limit, old, new);
    /* A stack is reserved first, but the heap comes with a later launch. */
    bool later = limit == CU_LIMIT_MALLOC_HEAP_SIZE;
    if (!measure_begin(&measure, request, kind, later ? 0 : request->size))
        return measure_end(&measure, OVER_LIMIT);
    CUresult result = real.cuCtxSetLimit(limit, new);
    uint64_t estimate = round_up(request->size, context->card->page);
    if (result == CUDA_SUCCESS && !measure_charge(&measure, request, estimate)) {
        UNDO(cuCtxSetLimit, limit, old);
        result = OVER_LIMIT;
    }
    if (result == CUDA_SUCCESS && kind == HS_CONTEXT)
        context->charge += measure.charged;
    return measure_end(&measure, result);
}

EXPORT CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    UNLESS_ACTIVE(cuCtxSetLimit, limit, value);
    struct context *context = context_current();
    size_t old;
    if (!context || !limit_takes_memory(limit) || CUDA(cuCtxGetLimit, &old, limit) != CUDA_SUCCESS)
        return real.cuCtxSetLimit(limit, value);
    struct request request = {.call = "cuCtxSetLimit", .card = context->card};
    CUresult result;
    do
        result = set_limit(context, limit, old, value, &request);
    while (retry(&request, &result));
    survey(context->card);
    return result;
}
