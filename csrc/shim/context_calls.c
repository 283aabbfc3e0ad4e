/* Calls that begin and end contexts. The driver is asked whether the primary one is active; its
 * count is never mirrored. */
#include "shim/contexts.h"

/* One call that may begin a context. */
struct birth {
    struct request request;
    struct measure measure;
};

/* Reserving the smallest context that the slice has met keeps a crowd of starting processes from
 * taking the card between them, only to be refused one by one. */
static bool birth_begin(struct birth *birth)
{
    struct card *card = birth->request.card;
    slices_rejoin(); /* before the first context there is no watcher to do it */
    uint64_t least = max64(LOAD(card_state(card, 0)->smallest_context), 1U << UNIT_SHIFT);
    birth->request.size = least;
    return measure_begin(&birth->measure, &birth->request, HS_CONTEXT, birth->request.size);
}

static bool birth_charge(struct birth *birth, struct context *context, CUcontext handle)
{
    struct card *card = birth->request.card;
    context_find_in_nvml(card, handle);
    bool fits = measure_charge(&birth->measure, &birth->request, context_estimate(card));
    birth->request.size = birth->request.cost;
    if (fits && handle)
        STORE(context->handle, handle);
    if (fits)
        context_began(context, birth->measure.charged);
    return fits;
}

static CUresult retain(struct birth *birth, CUcontext *handle)
{
    struct card *card = birth->request.card;
    pthread_mutex_lock(&card->surveying);
    bool active = card->primary.alive;
    CUresult result = active ? real.cuDevicePrimaryCtxRetain(handle, card->device) : CUDA_SUCCESS;
    pthread_mutex_unlock(&card->surveying);
    if (active)
        return result;
    bool fits = birth_begin(birth);
    if (card->primary.alive) { /* another thread got there first, and has paid */
        result = real.cuDevicePrimaryCtxRetain(handle, card->device);
        measure_end(&birth->measure, OVER_LIMIT);
        return result;
    }
    result = fits ? real.cuDevicePrimaryCtxRetain(handle, card->device) : OVER_LIMIT;
    if (result == CUDA_SUCCESS && !birth_charge(birth, &card->primary, *handle)) {
        UNDO(cuDevicePrimaryCtxRelease_v2, card->device);
        if (primary_is_active(card)) /* retains from before a reset still count */
            UNDO(cuDevicePrimaryCtxReset_v2, card->device);
        *handle = NULL;
        result = OVER_LIMIT;
    }
    return measure_end(&birth->measure, result);
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device)
{
    UNLESS_ACTIVE(cuDevicePrimaryCtxRetain, handle, device);
    struct birth birth = {.request = {.call = "cuDevicePrimaryCtxRetain", .card = card_of(device)}};
    if (!birth.request.card || !handle)
        return real.cuDevicePrimaryCtxRetain(handle, device);
    CUresult result;
    do
        result = retain(&birth, handle);
    while (retry(&birth.request, &result));
    return result;
}

/* The new context is current, and destroying it makes the earlier one current again. */
static CUresult finish_creation(struct birth *birth, CUresult result, CUcontext *handle)
{
    if (result == CUDA_SUCCESS) {
        struct context *context = context_new(birth->request.card, *handle);
        if (!context || !birth_charge(birth, context, NULL)) {
            UNDO(cuCtxDestroy_v2, *handle);
            *handle = NULL;
            if (context)
                context->handle = NULL;
            result = context ? OVER_LIMIT : CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    return measure_end(&birth->measure, result);
}

#define CREATE(symbol, handle, ...)                                                                \
    UNLESS_ACTIVE(symbol, handle, __VA_ARGS__);                                                    \
    struct birth birth = {.request = {.call = "cuCtxCreate", .card = card_of(device)}};            \
    if (!birth.request.card || !(handle))                                                          \
        return real.symbol(handle, __VA_ARGS__);                                                   \
    CUresult result;                                                                               \
    do {                                                                                           \
        result = birth_begin(&birth) ? real.symbol(handle, __VA_ARGS__) : OVER_LIMIT;              \
        result = finish_creation(&birth, result, handle);                                          \
    } while (retry(&birth.request, &result));                                                      \
    return result

EXPORT CUresult cuCtxCreate(CUcontext *handle, unsigned int flags, CUdevice device)
{
    CREATE(cuCtxCreate, handle, flags, device);
}

EXPORT CUresult cuCtxCreate_v2(CUcontext *handle, unsigned int flags, CUdevice device)
{
    CREATE(cuCtxCreate_v2, handle, flags, device);
}

EXPORT CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinities, int count,
                               unsigned int flags, CUdevice device)
{
    CREATE(cuCtxCreate_v3, handle, affinities, count, flags, device);
}

EXPORT CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *options, unsigned int flags,
                               CUdevice device)
{
    CREATE(cuCtxCreate_v4, handle, options, flags, device);
}

/* Between these two, a call may end the card's primary context. */
static void primary_may_end(struct card *card)
{
    if (!card)
        return;
    pthread_mutex_lock(&card->surveying);
    meter_pause();
}

static CUresult primary_may_have_ended(struct card *card, CUresult result, bool reset)
{
    if (!card)
        return result;
    bool ended =
        result == CUDA_SUCCESS && card->primary.alive && (reset || !primary_is_active(card));
    meter_resume(ended ? &card->primary : NULL);
    if (ended)
        context_ended(&card->primary);
    pthread_mutex_unlock(&card->surveying);
    if (ended) {
        caches_refresh(false);
        survey(card);
    }
    return result;
}

#define END_PRIMARY(symbol, reset)                                                                 \
    UNLESS_ACTIVE(symbol, device);                                                                 \
    primary_may_end(card_of(device));                                                              \
    return primary_may_have_ended(card_of(device), real.symbol(device), reset)

EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    END_PRIMARY(cuDevicePrimaryCtxRelease, false);
}

EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    END_PRIMARY(cuDevicePrimaryCtxRelease_v2, false);
}

EXPORT CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    END_PRIMARY(cuDevicePrimaryCtxReset, true);
}

EXPORT CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    END_PRIMARY(cuDevicePrimaryCtxReset_v2, true);
}

static CUresult destroy(CUresult (*call)(CUcontext), CUcontext handle, bool counted)
{
    struct context *context = context_created(handle);
    if (!context)
        return call(handle);
    struct card *card = context->card;
    pthread_mutex_lock(&card->surveying);
    meter_pause();
    CUresult result = call(handle);
    bool ended = result == CUDA_SUCCESS && (!counted || context->attached-- == 0);
    meter_resume(ended ? context : NULL);
    if (ended)
        context_ended(context);
    pthread_mutex_unlock(&card->surveying);
    caches_refresh(false);
    survey(card);
    return result;
}

EXPORT CUresult cuCtxDestroy_v2(CUcontext handle)
{
    UNLESS_ACTIVE(cuCtxDestroy_v2, handle);
    return destroy(real.cuCtxDestroy_v2, handle, false);
}

EXPORT CUresult cuCtxDestroy(CUcontext handle)
{
    UNLESS_ACTIVE(cuCtxDestroy, handle);
    return destroy(real.cuCtxDestroy, handle, false);
}

EXPORT CUresult cuCtxDetach(CUcontext handle)
{
    UNLESS_ACTIVE(cuCtxDetach, handle);
    return destroy(real.cuCtxDetach, handle, true);
}

EXPORT CUresult cuCtxAttach(CUcontext *handle, unsigned int flags)
{
    UNLESS_ACTIVE(cuCtxAttach, handle, flags);
    CUresult result = real.cuCtxAttach(handle, flags);
    struct context *context = result == CUDA_SUCCESS ? context_created(*handle) : NULL;
    if (context)
        ADD(context->attached, 1);
    return result;
}

/* A green context retains the primary one, so that is begun, and paid for, through our own hook.
 * What the green one adds is unannounced memory, measured at once. */
EXPORT CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                                 unsigned int flags)
{
    UNLESS_ACTIVE(cuGreenCtxCreate, green, resources, device, flags);
    struct birth birth = {.request = {.call = "cuGreenCtxCreate", .card = card_of(device)}};
    CUcontext primary;
    if (!birth.request.card)
        return real.cuGreenCtxCreate(green, resources, device, flags);
    contexts_are_several();
    CUresult result = cuDevicePrimaryCtxRetain(&primary, device);
    if (result != CUDA_SUCCESS)
        return result;
    do {
        measure_begin(&birth.measure, &birth.request, HS_UNANNOUNCED, 0);
        result = real.cuGreenCtxCreate(green, resources, device, flags);
        if (result == CUDA_SUCCESS && !measure_charge(&birth.measure, &birth.request, 0)) {
            UNDO(cuGreenCtxDestroy, *green);
            *green = NULL;
            result = OVER_LIMIT;
        }
        measure_end(&birth.measure, result);
    } while (retry(&birth.request, &result));
    cuDevicePrimaryCtxRelease_v2(device);
    return result;
}

EXPORT CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    UNLESS_ACTIVE(cuGreenCtxDestroy, green);
    EACH_CARD (card) {
        pthread_mutex_lock(&card->surveying);
    }
    meter_pause();
    meter_drop_lanes();
    CUresult result = real.cuGreenCtxDestroy(green);
    meter_resume(NULL);
    ADD(context_epoch, 1);
    EACH_CARD (card) {
        meter_pause();
        primary_may_have_ended(card, result, false);
    }
    survey_all();
    return result;
}
