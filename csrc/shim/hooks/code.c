/* Code, and the limits of a context that take memory. */
#include "shim/hooks/hook.h"

// clang-format off
#define CODE(symbol, parameters, arguments, fits, unload) \
    TAKE(symbol, parameters, arguments, HS_UNANNOUNCED, 0, \
         FALLBACK(code_begin(&request, context_in_use())), fits(&request, *code), \
         DESTROY(unload, code))
#define MODULE(symbol, source) \
    CODE(symbol, (CUmodule *code, source image), (code, image), measure_fits, cuModuleUnload)
#define LIBRARY(symbol, source) \
    CODE(symbol, (CUlibrary *code, source image, CUjit_option *jit, void **jit_values, \
                  unsigned jit_count, CUlibraryOption *options, void **values, unsigned count), \
         (code, image, jit, jit_values, jit_count, options, values, count), library_fits, \
         cuLibraryUnload)

MODULE(cuModuleLoad, const char *)
MODULE(cuModuleLoadData, const void *)
MODULE(cuModuleLoadFatBinary, const void *)
CODE(cuModuleLoadDataEx,
     (CUmodule *code, const void *image, unsigned count, CUjit_option *options, void **values),
     (code, image, count, options, values), measure_fits, cuModuleUnload)
LIBRARY(cuLibraryLoadData, const void *)
LIBRARY(cuLibraryLoadFromFile, const char *)
#define UNLOAD(symbol, type) \
    HOOK(symbol, (type code), (code), uint64_t free_before = card_free(); \
         RELEASING(symbol, (code), handle_key(code), false); if (!ours) code_unloaded(free_before))
UNLOAD(cuModuleUnload, CUmodule)
UNLOAD(cuLibraryUnload, CUlibrary)

/* These load code lazily, which the fallback cannot undo. */
#define LAZY(...) TAKE(__VA_ARGS__, HS_UNANNOUNCED, 0, CUDA_SUCCESS, true, )

LAZY(cuModuleGetFunction, (CUfunction *found, CUmodule code, const char *name), (found, code, name))
LAZY(cuKernelGetFunction, (CUfunction *found, CUkernel kernel), (found, kernel))
LAZY(cuLibraryGetModule, (CUmodule *found, CUlibrary code), (found, code))
LAZY(cuLibraryGetGlobal, (CUdeviceptr *found, size_t *size, CUlibrary code, const char *name),
     (found, size, code, name))

HOOK(cuCtxSetLimit, (CUlimit limit, size_t value), (limit, value), size_t old = 0;
     TAKING(cuCtxSetLimit, (limit, value), HS_UNANNOUNCED, 0,
            FALLBACK(limit_begin(&request, context_in_use(), limit, value, &old)),
            measure_fits(&request, NULL), (void)CUDA(cuCtxSetLimit, limit, old)))
