/* Modules and their functions, which take memory that no call announces. */
#include "sim/cuda/module.h"

#include <stdlib.h>
#include <string.h>

struct global {
    struct object object;
    struct allocation *allocation;
    char name[];
};

bool loads_eagerly(void)
{
    const char *mode = getenv("CUDA_MODULE_LOADING");
    return mode ? strcmp(mode, "EAGER") == 0 : machine.settings.driver_version < 12020;
}

static void drop_module(void *self)
{
    CUmodule module = self;
    destroy_all(&module->functions);
    destroy_all(&module->globals);
    heap_close(&module->heap);
    refund(module->context->card, KIND_MODULE, module->bytes);
    list_remove(&module->in_library);
    free(module->ptx);
    drop_handle(module);
}

CUresult load_module(CUmodule *out, CUcontext context, char *ptx)
{
    CUmodule module = new_handle(A_MODULE, sizeof *module, &context->objects, drop_module);
    module->context = context;
    module->ptx = ptx;
    module->calls_malloc = ptx && strstr(ptx, "malloc");
    module->heap = (struct heap){.card = context->card, .kind = UNCHARGED};
    int64_t bytes = machine.settings.module + sim_round_up((int64_t)global_bytes(ptx, NULL), PAGE);
    CUresult result = recharge(context->card, KIND_MODULE, &module->bytes, bytes);
    if (result == CUDA_SUCCESS)
        result = PUT(out, module);
    if (result != CUDA_SUCCESS)
        drop_module(module);
    return result;
}

static CUresult load(CUmodule *out, const void *source, bool from_file)
{
    char *ptx;
    if (machine.settings.driver_version < 12040)
        TRY(refuse_unsafe_call());
    TRY(from_file ? read_image_file(source, &ptx) : read_image(source, &ptx));
    return load_module(out, current()->base, ptx);
}

static CUresult unload(CUmodule module)
{
    if (!find_handle(module, A_MODULE))
        return CUDA_ERROR_INVALID_HANDLE;
    if (module->in_library.next)
        return CUDA_ERROR_NOT_PERMITTED;
    drop_module(module);
    return CUDA_SUCCESS;
}

static void drop_function(void *self)
{
    CUfunction function = self;
    refund(function->module->context->card, KIND_MODULE, function->code_bytes);
    free(function->name);
    drop_handle(function);
}

CUresult load_function(CUfunction function)
{
    if (!function->loaded)
        TRY(recharge(function->module->context->card, KIND_MODULE, &function->code_bytes,
                     machine.settings.lazy_load));
    function->loaded = true;
    return CUDA_SUCCESS;
}

CUresult get_function(CUfunction *out, CUmodule module, const char *name)
{
    size_t local_bytes;
    REQUIRE(out && name);
    if (!find_handle(module, A_MODULE))
        return CUDA_ERROR_INVALID_HANDLE;
    FOR_EACH (known, &module->functions, struct CUfunc_st, object.link)
        if (strcmp(known->name, name) == 0)
            return PUT(out, known);
    if (!find_entry(module->ptx, name, &local_bytes))
        return CUDA_ERROR_NOT_FOUND;
    CUfunction function =
        new_handle(A_FUNCTION, sizeof *function, &module->functions, drop_function);
    function->module = module;
    function->name = copy_memory(name, strlen(name) + 1);
    function->stack = sim_max((int64_t)local_bytes, machine.settings.stack);
    if (strstr(name, "meet"))
        function->behaviour = MEET;
    else if (strstr(name, "spin"))
        function->behaviour = SPIN;
    *out = function;
    return CUDA_SUCCESS;
}

static CUresult get_loaded_function(CUfunction *out, CUmodule module, const char *name)
{
    TRY(get_function(out, module, name));
    return load_function(*out);
}

/* A library's kernel may stand wherever a function may. */
CUresult find_function(CUfunction *function, CUcontext context)
{
    if (find_handle(*function, A_FUNCTION))
        return CUDA_SUCCESS;
    return kernel_function(function, (CUkernel)*function, context);
}

static void drop_global(void *self)
{
    heap_free(((struct global *)self)->allocation);
    free(self);
}

static CUresult find_global(struct allocation **out, CUmodule module, const char *name)
{
    FOR_EACH (known, &module->globals, struct global, object.link)
        if (strcmp(known->name, name) == 0)
            return PUT(out, known->allocation);
    size_t size = global_bytes(module->ptx, name);
    if (!size)
        return CUDA_ERROR_NOT_FOUND;
    TRY(heap_allocate(&module->heap, size, INTERNAL, out));
    struct global *global = new_memory(sizeof *global + strlen(name) + 1);
    global->object.destroy = drop_global;
    global->allocation = *out;
    memcpy(global->name, name, strlen(name) + 1);
    list_append(&module->globals, &global->object.link);
    return CUDA_SUCCESS;
}

CUresult get_global(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    struct allocation *allocation;
    REQUIRE(name);
    if (!find_handle(module, A_MODULE))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(find_global(&allocation, module, name));
    PUT_IF_WANTED(address, allocation->base);
    PUT_IF_WANTED(size, allocation->size);
    return CUDA_SUCCESS;
}

CUresult function_attribute(int *out, CUfunction_attribute attribute, size_t local_bytes)
{
    static const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 16,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 86,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 86,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 49152,
    };
    REQUIRE((size_t)attribute < COUNT(values));
    bool local = attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
    return PUT(out, local ? (int)local_bytes : values[attribute]);
}

static CUresult get_attribute(int *out, CUfunction_attribute attribute, CUfunction function)
{
    size_t local_bytes;
    find_entry(function->module->ptx, function->name, &local_bytes);
    TRY(load_function(function));
    return function_attribute(out, attribute, local_bytes);
}

static CUresult occupancy(int *out, int threads, size_t shared)
{
    REQUIRE(threads > 0);
    int64_t blocks = sim_min(16, machine.state->machine.threads_per_sm / threads);
    return PUT(out, (int)(shared ? sim_min(blocks, (int64_t)(102400 / shared)) : blocks));
}

static CUresult set_parameters(CUfunction function, int offset, const void *bytes, unsigned size)
{
    REQUIRE(bytes && offset >= 0);
    int64_t kept = sim_min(size, (int64_t)sizeof function->parameters - offset);
    if (kept > 0)
        memcpy((char *)function->parameters + offset, bytes, kept);
    return CUDA_SUCCESS;
}

API(cuModuleLoad, 2000, CONTEXT, (CUmodule * out, const char *path), load(out, path, true))
API(cuModuleLoadData, 2000, CONTEXT, (CUmodule * out, const void *image), load(out, image, false))
API(cuModuleLoadFatBinary, 2000, CONTEXT, (CUmodule * out, const void *image),
    load(out, image, false))
API(cuModuleLoadDataEx, 2010, CONTEXT,
    (CUmodule * out, const void *image, unsigned count, CUjit_option *options, void **values),
    count && !(options && values) ? CUDA_ERROR_INVALID_VALUE : load(out, image, false))
API(cuModuleUnload, 2000, UNSAFE, (CUmodule module), unload(module))
API(cuModuleGetFunction, 2000, INIT, (CUfunction * out, CUmodule module, const char *name),
    get_loaded_function(out, module, name))
API(cuModuleGetGlobal_v2, 3020, INIT,
    (CUdeviceptr * address, size_t *size, CUmodule module, const char *name),
    get_global(address, size, module, name))
API(cuModuleGetLoadingMode, 11070, INIT, (CUmoduleLoadingMode * out),
    PUT(out, loads_eagerly() ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING))

#define FUNCTION_API(name, version, parameters, ...)                                               \
    API(name, version, CONTEXT, parameters, THEN(find_function(&function, current()), __VA_ARGS__))

FUNCTION_API(cuFuncLoad, 12040, (CUfunction function), load_function(function))
FUNCTION_API(cuFuncIsLoaded, 12040, (CUfunctionLoadingState * out, CUfunction function),
             PUT(out, (CUfunctionLoadingState)function->loaded))
FUNCTION_API(cuFuncGetName, 12030, (const char **out, CUfunction function),
             PUT(out, function->name))
FUNCTION_API(cuFuncGetModule, 11000, (CUmodule * out, CUfunction function),
             PUT(out, function->module))
FUNCTION_API(cuFuncGetAttribute, 2020,
             (int *out, CUfunction_attribute attribute, CUfunction function),
             get_attribute(out, attribute, function))
FUNCTION_API(cuFuncSetAttribute, 9000,
             (CUfunction function, CUfunction_attribute attribute, int value),
             function_attribute(&value, attribute, 0))
FUNCTION_API(cuFuncSetCacheConfig, 3000, (CUfunction function, CUfunc_cache config),
             config > CU_FUNC_CACHE_PREFER_EQUAL ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS)
FUNCTION_API(cuFuncSetBlockShape, 2000, (CUfunction function, int x, int y, int z),
             x > 0 && y > 0 && z > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)
FUNCTION_API(cuParamSetv, 2000, (CUfunction function, int offset, void *bytes, unsigned size),
             set_parameters(function, offset, bytes, size))
FUNCTION_API(cuParamSetSize, 2000, (CUfunction function, unsigned size),
             size > 4096 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS)
FUNCTION_API(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050,
             (int *out, CUfunction function, int threads, size_t shared),
             occupancy(out, threads, shared))
FUNCTION_API(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000,
             (int *out, CUfunction function, int threads, size_t shared, unsigned flags),
             flags > CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE ? CUDA_ERROR_INVALID_VALUE
                                                           : occupancy(out, threads, shared))
