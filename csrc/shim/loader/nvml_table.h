/* NVML's functions, in the form of cuda_table.h. */
#pragma once

// clang-format off

#define NVML_HOOKS(X) \
    X(nvmlDeviceGetMemoryInfo, nvmlDeviceGetMemoryInfo, 0, 0) \
    X(nvmlDeviceGetMemoryInfo_v2, nvmlDeviceGetMemoryInfo, 0, 0) \
    X(nvmlDeviceGetComputeRunningProcesses, nvmlDeviceGetComputeRunningProcesses, 0, 0) \
    X(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses, 0, 0) \
    X(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetComputeRunningProcesses, 0, 0) \
    X(nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses, 0, 0) \
    X(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses, 0, 0) \
    X(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses, 0, 0) \
    X(nvmlDeviceGetMPSComputeRunningProcesses, nvmlDeviceGetMPSComputeRunningProcesses, 0, 0) \
    X(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDeviceGetMPSComputeRunningProcesses, 0, 0) \
    X(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlDeviceGetMPSComputeRunningProcesses, 0, 0) \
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
