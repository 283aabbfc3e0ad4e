#include "sim/cuda/api.h"

#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}

static const struct {
    CUresult code;
    const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid value"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "not initialized"),
    ERROR(DEINITIALIZED, "deinitialized"),
    ERROR(STUB_LIBRARY, "stub library"),
    ERROR(DEVICE_UNAVAILABLE, "device unavailable"),
    ERROR(NO_DEVICE, "no device"),
    ERROR(INVALID_DEVICE, "invalid device"),
    ERROR(INVALID_IMAGE, "invalid image"),
    ERROR(INVALID_CONTEXT, "invalid context"),
    ERROR(MAP_FAILED, "map failed"),
    ERROR(UNMAP_FAILED, "unmap failed"),
    ERROR(NO_BINARY_FOR_GPU, "no binary for gpu"),
    ERROR(ALREADY_MAPPED, "already mapped"),
    ERROR(NOT_MAPPED, "not mapped"),
    ERROR(ECC_UNCORRECTABLE, "ecc uncorrectable"),
    ERROR(UNSUPPORTED_LIMIT, "unsupported limit"),
    ERROR(CONTEXT_ALREADY_IN_USE, "context already in use"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "peer access unsupported"),
    ERROR(INVALID_PTX, "invalid ptx"),
    ERROR(UNSUPPORTED_PTX_VERSION, "unsupported ptx version"),
    ERROR(FILE_NOT_FOUND, "file not found"),
    ERROR(OPERATING_SYSTEM, "operating system"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "illegal state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "not ready"),
    ERROR(ILLEGAL_ADDRESS, "illegal address"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "launch out of resources"),
    ERROR(LAUNCH_TIMEOUT, "launch timeout"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access already enabled"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access not enabled"),
    ERROR(PRIMARY_CONTEXT_ACTIVE, "primary context active"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(ASSERT, "assert"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "host memory already registered"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "host memory not registered"),
    ERROR(LAUNCH_FAILED, "launch failed"),
    ERROR(COOPERATIVE_LAUNCH_TOO_LARGE, "cooperative launch too large"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED,
          "not supported (HAMIPY_SIM_LOG_UNMODELLED=1 names what the simulator lacks)"),
    ERROR(SYSTEM_NOT_READY, "system not ready"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "system driver mismatch"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "stream capture unsupported"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "stream capture invalidated"),
    ERROR(STREAM_CAPTURE_MERGE, "stream capture merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "stream capture unmatched"),
    ERROR(STREAM_CAPTURE_UNJOINED, "stream capture unjoined"),
    ERROR(STREAM_CAPTURE_ISOLATION, "stream capture isolation"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "stream capture implicit"),
    ERROR(CAPTURED_EVENT, "captured event"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "stream capture wrong thread"),
    ERROR(TIMEOUT, "timeout"),
    ERROR(GRAPH_EXEC_UPDATE_FAILURE, "graph exec update failure"),
    ERROR(INVALID_RESOURCE_TYPE, "invalid resource type"),
    ERROR(INVALID_RESOURCE_CONFIGURATION, "invalid resource configuration"),
    ERROR(UNKNOWN, "unknown"),
};

static CUresult describe(CUresult code, const char **out, bool name)
{
    REQUIRE(out);
    *out = NULL;
    for (size_t i = 0; i < COUNT(errors); i++)
        if (errors[i].code == code)
            *out = name ? errors[i].name : errors[i].text;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

API(cuGetErrorName, 6000, EARLY, (CUresult code, const char **out), describe(code, out, true))
API(cuGetErrorString, 6000, EARLY, (CUresult code, const char **out), describe(code, out, false))
