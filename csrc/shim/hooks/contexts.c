/* Start-up, the resolver, and the calls that begin and end contexts. The driver is asked whether
 * the primary one is active; its count is never mirrored. */
#include "shim/hooks/hook.h"

EXPORT CUresult cuInit(unsigned int flags)
{
    return shim_init(flags);
}

static struct retains {
    uint32_t begun, ended;
} *retains_of(CUdevice device)
{
    static struct retains counts[HS_CARDS];
    return &counts[(unsigned)device % HS_CARDS];
}

// clang-format off
#define RESOLVE(symbol, parameters, arguments) \
    EXPORT CUresult symbol parameters \
    { \
        driver_find(LIB_CUDA, true); \
        CUresult result = CALL(symbol, arguments); \
        if (result == CUDA_SUCCESS && found && *found && !stands_aside()) { \
            *found = resolver_substitute(name, *found); \
            *found = LOAD(gate_wanted) ? gate_wrap(name, *found) : *found; \
        } \
        return result; \
    }

RESOLVE(cuGetProcAddress, (const char *name, void **found, int version, cuuint64_t flags),
        (name, found, version, flags))
RESOLVE(cuGetProcAddress_v2, (const char *name, void **found, int version, cuuint64_t flags,
        CUdriverProcAddressQueryResult *status), (name, found, version, flags, status))

#define BEGIN(symbol, parameters, ...) \
    TAKE(symbol, (CUcontext *made, UNWRAP parameters), (made, __VA_ARGS__), HS_CONTEXT, 0, \
         EXEMPT(context_begin(&request, device, false)), context_fits(&request, *made), \
         context_take_back(&request, made))

HOOK(cuDevicePrimaryCtxRetain, (CUcontext *made, CUdevice device), (made, device),
     ADD(retains_of(device)->begun, 1);
     TAKING(cuDevicePrimaryCtxRetain, (made, device), HS_CONTEXT, 0,
            context_begin(&request, device, true), context_fits(&request, *made),
            context_take_back(&request, made));
     ADD(retains_of(device)->ended, 1))
BEGIN(cuCtxCreate, (unsigned flags, CUdevice device), flags, device)
BEGIN(cuCtxCreate_v2, (unsigned flags, CUdevice device), flags, device)
BEGIN(cuCtxCreate_v3, (CUexecAffinityParam *list, int count, unsigned flags, CUdevice device),
      list, count, flags, device)
BEGIN(cuCtxCreate_v4, (CUctxCreateParams *given, unsigned flags, CUdevice device),
      given, flags, device)

/* The meter stops using a context's events before a call that may end it. */
#define END_IF(surely, symbol, type, find, has_ended) \
    AROUND(symbol, (type name), (name), \
           struct context *context = (find); meter_pause(context, surely), \
           bool ended = context && !result && LOAD(context->alive) && (has_ended); \
           meter_resume(context, ended); context_settle(context, ended))
#define END(...) END_IF(true, __VA_ARGS__, true)
#define PRIMARY (card_of(name) ? &card_of(name)->primary : NULL)
/* Another thread's retain may have begun it anew before we ask, and its events are then gone. */
#define RELEASE_PRIMARY(symbol) \
    AROUND(symbol, (CUdevice name), (name), struct context *context = PRIMARY; \
           uint32_t retains = LOAD(retains_of(name)->ended); meter_pause(context, false), \
           bool ended = context && !result && LOAD(context->alive) && !primary_is_active(context->card); \
           meter_resume(context, ended || LOAD(retains_of(name)->begun) != retains); \
           context_settle(context, ended))

RELEASE_PRIMARY(cuDevicePrimaryCtxRelease)
RELEASE_PRIMARY(cuDevicePrimaryCtxRelease_v2)
END(cuDevicePrimaryCtxReset, CUdevice, PRIMARY)
END(cuDevicePrimaryCtxReset_v2, CUdevice, PRIMARY)
END(cuCtxDestroy, CUcontext, context_created(name))
END(cuCtxDestroy_v2, CUcontext, context_created(name))
END_IF(false, cuCtxDetach, CUcontext, context_created(name), ADD(context->attached, -1) < 0)
AFTER(cuCtxAttach, (CUcontext *handle, unsigned flags), (handle, flags),
      if (context_created(*handle)) ADD(context_created(*handle)->attached, 1))

/* A green context retains the primary one, so that is begun, and paid for, through our own hook. */
HOOK(cuGreenCtxCreate, (CUgreenCtx *green, CUdevResourceDesc given, CUdevice device, unsigned flags),
     (green, given, device, flags),
     contexts_are_several();
     if ((result = cuDevicePrimaryCtxRetain(&(CUcontext){0}, device)) != CUDA_SUCCESS)
         return result;
     TAKING(cuGreenCtxCreate, (green, given, device, flags), HS_UNANNOUNCED, 0,
            FALLBACK(measure_begin(&request, &card_of(device)->primary, 0)),
            measure_fits(&request, NULL), DESTROY(cuGreenCtxDestroy, green));
     cuDevicePrimaryCtxRelease_v2(device))
AROUND(cuGreenCtxDestroy, (CUgreenCtx green), (green), int cards = green_context_ends(green),
       green_context_ended(cards))
