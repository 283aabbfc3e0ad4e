/* NVML's functions, in the form of cuda_table.h. */
#pragma once

#define MOST_SAMPLES 128 /* of processes' load: more than the driver keeps */

// clang-format off

#define THREE_FORMS(X, base) X(base, base, 0, 0) X(base##_v2, base, 0, 0) X(base##_v3, base, 0, 0)
#define NVML_HOOKS(X) \
    X(nvmlDeviceGetMemoryInfo, nvmlDeviceGetMemoryInfo, 0, 0) \
    X(nvmlDeviceGetMemoryInfo_v2, nvmlDeviceGetMemoryInfo, 0, 0) \
    THREE_FORMS(X, nvmlDeviceGetComputeRunningProcesses) \
    THREE_FORMS(X, nvmlDeviceGetGraphicsRunningProcesses) \
    THREE_FORMS(X, nvmlDeviceGetMPSComputeRunningProcesses) \
    X(nvmlDeviceGetAccountingPids, nvmlDeviceGetAccountingPids, 0, 0) \
    X(nvmlDeviceGetSamples, nvmlDeviceGetSamples, 0, 0) \
    X(nvmlDeviceGetEncoderUtilization, nvmlDeviceGetEncoderUtilization, 0, 0) \
    X(nvmlDeviceGetDecoderUtilization, nvmlDeviceGetDecoderUtilization, 0, 0) \
    X(nvmlDeviceGetUtilizationRates, nvmlDeviceGetUtilizationRates, 0, 0) \
    X(nvmlDeviceGetProcessUtilization, nvmlDeviceGetProcessUtilization, 0, 0) \
    X(nvmlDeviceGetProcessesUtilizationInfo, nvmlDeviceGetProcessesUtilizationInfo, 0, 0) \
    X(nvmlDeviceGetRunningProcessDetailList, nvmlDeviceGetRunningProcessDetailList, 0, 0)

/* What we call but do not hook. */
#define NVML_CALLS(X) \
    X(nvmlInit_v2) \
    X(nvmlSystemGetDriverVersion) \
    X(nvmlDeviceGetCount_v2) \
    X(nvmlDeviceGetHandleByIndex_v2) \
    X(nvmlDeviceGetHandleByUUID) \
    X(nvmlDeviceGetUUID)

// clang-format on
