/* A library belongs to no context. It becomes a module in each one that needs it. */
#include "sim/cuda/module.h"

#include <stdlib.h>
#include <string.h>

struct CUlib_st {
    struct object object;
    char *ptx;
    struct link modules, kernels;
};

struct CUkern_st {
    struct object object;
    CUlibrary library;
    size_t local_bytes;
    uint64_t context; /* the id of the one in which `function` is this kernel */
    CUfunction function;
    char name[];
};

static CUresult module_in(CUmodule *out, CUlibrary library, CUcontext context)
{
    REQUIRE(out);
    if (!find_handle(library, A_LIBRARY))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(check_context(context));
    FOR_EACH (module, &library->modules, struct CUmod_st, in_library)
        if (module->context == context->base)
            return PUT(out, module);
    const char *ptx = library->ptx;
    TRY(load_module(out, context->base, ptx ? copy_memory(ptx, strlen(ptx) + 1) : NULL));
    list_append(&library->modules, &(*out)->in_library);
    return CUDA_SUCCESS;
}

CUresult kernel_function(CUfunction *out, CUkernel kernel, CUcontext context)
{
    CUmodule module;
    if (!find_handle(kernel, A_KERNEL))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(check_context(context));
    if (kernel->context != context->id) {
        TRY(module_in(&module, kernel->library, context));
        TRY(get_function(&kernel->function, module, kernel->name));
        kernel->context = context->id;
    }
    return PUT(out, kernel->function);
}

static CUresult unload(CUlibrary library)
{
    if (!find_handle(library, A_LIBRARY))
        return CUDA_ERROR_INVALID_HANDLE;
    FOR_EACH (module, &library->modules, struct CUmod_st, in_library)
        module->object.destroy(module);
    destroy_all(&library->kernels);
    free(library->ptx);
    drop_handle(library);
    return CUDA_SUCCESS;
}

static CUresult load(CUlibrary *out, const void *source, bool from_file)
{
    CUmodule module;
    char *ptx;
    REQUIRE(out);
    TRY(from_file ? read_image_file(source, &ptx) : read_image(source, &ptx));
    *out = new_handle(A_LIBRARY, sizeof **out, NULL, NULL);
    (*out)->ptx = ptx;
    CUresult result =
        loads_eagerly() && current() ? module_in(&module, *out, current()) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        unload(*out);
    return result;
}

static CUresult get_kernel(CUkernel *out, CUlibrary library, const char *name)
{
    size_t local_bytes;
    REQUIRE(out && name);
    if (!find_handle(library, A_LIBRARY))
        return CUDA_ERROR_INVALID_HANDLE;
    FOR_EACH (known, &library->kernels, struct CUkern_st, object.link)
        if (strcmp(known->name, name) == 0)
            return PUT(out, known);
    if (!find_entry(library->ptx, name, &local_bytes))
        return CUDA_ERROR_NOT_FOUND;
    *out = new_handle(A_KERNEL, sizeof **out + strlen(name) + 1, &library->kernels, drop_handle);
    (*out)->library = library;
    (*out)->local_bytes = local_bytes;
    memcpy((*out)->name, name, strlen(name) + 1);
    return CUDA_SUCCESS;
}

static CUresult get_loaded_function(CUfunction *out, CUkernel kernel)
{
    TRY(kernel_function(out, kernel, current()));
    return load_function(*out);
}

static CUresult library_global(CUdeviceptr *address, size_t *size, CUlibrary library,
                               const char *name)
{
    CUmodule module;
    TRY(module_in(&module, library, current()));
    return get_global(address, size, module, name);
}

#pragma GCC diagnostic ignored "-Wunused-parameter" /* options change nothing here */
// NOLINTBEGIN(misc-unused-parameters)

#define LOAD_API(name, source_type, from_file)                                                     \
    API(name, 12000, INIT,                                                                         \
        (CUlibrary * out, source_type source, CUjit_option * jit, void **jit_values,               \
         unsigned jit_count, CUlibraryOption *options, void **values, unsigned count),             \
        load(out, source, from_file))

#define KERNEL_API(name, version, parameters, ...)                                                 \
    API(name, version, INIT, parameters,                                                           \
        find_handle(kernel, A_KERNEL) ? (__VA_ARGS__) : CUDA_ERROR_INVALID_HANDLE)

LOAD_API(cuLibraryLoadData, const void *, false)
LOAD_API(cuLibraryLoadFromFile, const char *, true)
API(cuLibraryUnload, 12000, INIT, (CUlibrary library), unload(library))
API(cuLibraryGetKernel, 12000, INIT, (CUkernel * out, CUlibrary library, const char *name),
    get_kernel(out, library, name))
API(cuLibraryGetModule, 12000, CONTEXT, (CUmodule * out, CUlibrary library),
    module_in(out, library, current()))
API(cuLibraryGetGlobal, 12000, CONTEXT,
    (CUdeviceptr * address, size_t *size, CUlibrary library, const char *name),
    library_global(address, size, library, name))
API(cuLibraryGetManaged, 12000, CONTEXT,
    (CUdeviceptr * address, size_t *size, CUlibrary library, const char *name),
    library_global(address, size, library, name))
API(cuKernelGetFunction, 12000, CONTEXT, (CUfunction * out, CUkernel kernel),
    get_loaded_function(out, kernel))
KERNEL_API(cuKernelGetLibrary, 12050, (CUlibrary * out, CUkernel kernel), PUT(out, kernel->library))
KERNEL_API(cuKernelGetName, 12030, (const char **out, CUkernel kernel), PUT(out, kernel->name))
KERNEL_API(cuKernelGetAttribute, 12000,
           (int *out, CUfunction_attribute attribute, CUkernel kernel, CUdevice device),
           function_attribute(out, attribute, kernel->local_bytes))
KERNEL_API(cuKernelSetAttribute, 12000,
           (CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device),
           function_attribute(&value, attribute, 0))
KERNEL_API(cuKernelSetCacheConfig, 12000, (CUkernel kernel, CUfunc_cache config, CUdevice device),
           CUDA_SUCCESS)
// NOLINTEND(misc-unused-parameters)
