#ifndef SIM_CUDA_MODULE_H
#define SIM_CUDA_MODULE_H

#include "sim/cuda/image.h"
#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

struct CUmod_st {
    struct object object;
    CUcontext context;
    char *ptx;
    int64_t bytes;
    bool calls_malloc;
    struct heap heap;
    struct link functions, globals, in_library;
};

/* module.c. A module owns the PTX that it is given, even if loading fails. */
CUresult load_module(CUmodule *out, CUcontext context, char *ptx);
CUresult get_function(CUfunction *out, CUmodule module, const char *name);
CUresult get_global(CUdeviceptr *address, size_t *size, CUmodule module, const char *name);
CUresult function_attribute(int *out, CUfunction_attribute attribute, size_t local_bytes);
bool loads_eagerly(void);

/* library.c */
CUresult kernel_function(CUfunction *out, CUkernel kernel, CUcontext context);

#endif
