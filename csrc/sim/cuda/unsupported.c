/* Features that are not simulated, but whose entry points cuda.core insists on finding. */
#include "sim/cuda/api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

#define UNSUPPORTED(name, version, ...)                                                            \
    API(name, version, INIT, (__VA_ARGS__), CUDA_ERROR_NOT_SUPPORTED)

UNSUPPORTED(cuGraphicsUnregisterResource, 3000, CUgraphicsResource resource)
UNSUPPORTED(cuIpcGetEventHandle, 4010, CUipcEventHandle *out, CUevent event)
UNSUPPORTED(cuIpcOpenEventHandle, 4010, CUevent *out, CUipcEventHandle handle)
UNSUPPORTED(cuLinkDestroy, 5050, CUlinkState state)
UNSUPPORTED(cuSurfObjectCreate, 5000, CUsurfObject *out, const CUDA_RESOURCE_DESC *resource)
UNSUPPORTED(cuSurfObjectDestroy, 5000, CUsurfObject surface)
UNSUPPORTED(cuTexObjectCreate, 5000, CUtexObject *out, const CUDA_RESOURCE_DESC *resource,
            const CUDA_TEXTURE_DESC *texture, const CUDA_RESOURCE_VIEW_DESC *view)
UNSUPPORTED(cuTexObjectDestroy, 5000, CUtexObject texture)
STREAM_API(cuGraphicsUnmapResources, 3000, INIT,
           (unsigned count, CUgraphicsResource *resources, CUstream stream),
           CUDA_ERROR_NOT_SUPPORTED)
// NOLINTEND(misc-unused-parameters)
