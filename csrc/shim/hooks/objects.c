/* Arrays, code and a context's limits. */
#include "shim/hooks/hook.h"

#define ARRAY(symbol, arguments, depth, flags, levels, destroy)                                    \
    TAKE(symbol, arguments, HS_ALLOCATIONS, 0,                                                     \
         FALLBACK(!given ? CUDA_SUCCESS                                                            \
                         : array_begin(&request, context_in_use(),                                 \
                                       (CUDA_ARRAY3D_DESCRIPTOR){given->Width, given->Height,      \
                                                                 depth, given->Format,             \
                                                                 given->NumChannels, flags},       \
                                       levels)),                                                   \
         array_fits(&request, *array), DESTROY(destroy, array))

EXPORT CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *given)
{
    ARRAY(cuArrayCreate_v2, (array, given), 0, 0, 0, cuArrayDestroy);
}

EXPORT CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR_v1 *given)
{
    ARRAY(cuArrayCreate, (array, given), 0, 0, 0, cuArrayDestroy);
}

EXPORT CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *given)
{
    ARRAY(cuArray3DCreate_v2, (array, given), given->Depth, given->Flags, 0, cuArrayDestroy);
}

EXPORT CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR_v1 *given)
{
    ARRAY(cuArray3DCreate, (array, given), given->Depth, given->Flags, 0, cuArrayDestroy);
}

EXPORT CUresult cuMipmappedArrayCreate(CUmipmappedArray *array,
                                       const CUDA_ARRAY3D_DESCRIPTOR *given, unsigned int levels)
{
    ARRAY(cuMipmappedArrayCreate, (array, given, levels), given->Depth, given->Flags, levels,
          cuMipmappedArrayDestroy);
}

#define MODULE(symbol, arguments)                                                                  \
    TAKE(symbol, arguments, HS_UNANNOUNCED, 0, FALLBACK(code_begin(&request, context_in_use())),   \
         measure_fits(&request, *module, 0), DESTROY(cuModuleUnload, module))

EXPORT CUresult cuModuleLoad(CUmodule *module, const char *file)
{
    MODULE(cuModuleLoad, (module, file));
}

EXPORT CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    MODULE(cuModuleLoadData, (module, image));
}

EXPORT CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int count,
                                   CUjit_option *options, void **values)
{
    MODULE(cuModuleLoadDataEx, (module, image, count, options, values));
}

EXPORT CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    MODULE(cuModuleLoadFatBinary, (module, image));
}

#define LIBRARY_PARAMETERS                                                                         \
    CUjit_option *jit, void **jit_values, unsigned int jit_count, CUlibraryOption *options,        \
        void **values, unsigned int count
#define LIBRARY(symbol)                                                                            \
    TAKE(symbol, (library, source, jit, jit_values, jit_count, options, values, count),            \
         HS_UNANNOUNCED, 0, FALLBACK(code_begin(&request, context_in_use())),                      \
         library_fits(&request, *library), DESTROY(cuLibraryUnload, library))

EXPORT CUresult cuLibraryLoadData(CUlibrary *library, const void *source, LIBRARY_PARAMETERS)
{
    LIBRARY(cuLibraryLoadData);
}

EXPORT CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *source, LIBRARY_PARAMETERS)
{
    LIBRARY(cuLibraryLoadFromFile);
}

/* These load code lazily. */

EXPORT CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    NAME(cuModuleGetFunction, (function, module, name));
}

EXPORT CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library)
{
    NAME(cuLibraryGetModule, (module, library));
}

EXPORT CUresult cuLibraryGetGlobal(CUdeviceptr *pointer, size_t *size, CUlibrary library,
                                   const char *name)
{
    NAME(cuLibraryGetGlobal, (pointer, size, library, name));
}

EXPORT CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    NAME(cuKernelGetFunction, (function, kernel));
}

#define END(symbol, type)                                                                          \
    EXPORT CUresult symbol(type handle)                                                            \
    {                                                                                              \
        UNLESS_ACTIVE(symbol, handle);                                                             \
        struct entry entry = on_fallback() ? handle_take(handle) : (struct entry){0};              \
        CUresult result = CUDA(symbol, handle);                                                    \
        handle_destroyed(&entry, result);                                                          \
        return result;                                                                             \
    }

END(cuArrayDestroy, CUarray)
END(cuMipmappedArrayDestroy, CUmipmappedArray)
END(cuModuleUnload, CUmodule)
END(cuLibraryUnload, CUlibrary)

EXPORT CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    size_t old = 0;
    TAKE(cuCtxSetLimit, (limit, value), HS_UNANNOUNCED, 0,
         FALLBACK(limit_begin(&request, context_in_use(), limit, value, &old)),
         measure_fits(&request, NULL, request.size), (void)CUDA(cuCtxSetLimit, limit, old));
}
