/* Start-up, and the resolver through which cudart finds every other function. */
#include "shim/hooks/hook.h"

EXPORT CUresult cuInit(unsigned int flags)
{
    return shim_init(flags);
}

#define RESOLVE(symbol, ...)                                                                       \
    driver_find(LIB_CUDA, true);                                                                   \
    CUresult result = CUDA(symbol, __VA_ARGS__);                                                   \
    if (result == CUDA_SUCCESS && function && *function)                                           \
        *function = resolver_substitute(name, *function);                                          \
    return result

EXPORT CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    RESOLVE(cuGetProcAddress, name, function, version, flags);
}

EXPORT CUresult cuGetProcAddress_v2(const char *name, void **function, int version,
                                    cuuint64_t flags, CUdriverProcAddressQueryResult *status)
{
    RESOLVE(cuGetProcAddress_v2, name, function, version, flags, status);
}
