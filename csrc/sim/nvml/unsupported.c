/* Sensors and features that a simulated card lacks. Monitors expect the names to exist. */
#include "sim/nvml/internal.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

#define UNSUPPORTED(name, ...)                                                                     \
    DEVICE_API(nvmlDeviceGet##name, (nvmlDevice_t device, __VA_ARGS__), NVML_ERROR_NOT_SUPPORTED)

UNSUPPORTED(AccountingStats, unsigned pid, nvmlAccountingStats_t *out)
UNSUPPORTED(AccountingStats_v2, nvmlAccountingStats_v2_t *out)
UNSUPPORTED(BAR1MemoryInfo, nvmlBAR1Memory_t *out)
UNSUPPORTED(ClockInfo, nvmlClockType_t type, unsigned *out)
UNSUPPORTED(ConfComputeProtectedMemoryUsage, nvmlMemory_t *out)
UNSUPPORTED(DecoderUtilization, unsigned *out, unsigned *period)
UNSUPPORTED(DisplayActive, nvmlEnableState_t *out)
UNSUPPORTED(DisplayMode, nvmlEnableState_t *out)
UNSUPPORTED(DriverModel, nvmlDriverModel_t *current, nvmlDriverModel_t *pending)
UNSUPPORTED(DriverModel_v2, nvmlDriverModel_t *current, nvmlDriverModel_t *pending)
UNSUPPORTED(EncoderUtilization, unsigned *out, unsigned *period)
UNSUPPORTED(EnforcedPowerLimit, unsigned *out)
UNSUPPORTED(FanSpeed, unsigned *out)
UNSUPPORTED(MaxClockInfo, nvmlClockType_t type, unsigned *out)
UNSUPPORTED(MemoryLimits_v1, nvmlGetMemoryLimits_v1_t *out)
UNSUPPORTED(PcieThroughput, nvmlPcieUtilCounter_t counter, unsigned *out)
UNSUPPORTED(PerformanceState, nvmlPstates_t *out)
UNSUPPORTED(PowerManagementLimit, unsigned *out)
UNSUPPORTED(PowerUsage, unsigned *out)
UNSUPPORTED(Serial, char *out, unsigned size)
UNSUPPORTED(Temperature, nvmlTemperatureSensors_t sensor, unsigned *out)
UNSUPPORTED(TemperatureV, nvmlTemperature_t *out)
UNSUPPORTED(TotalEccErrors, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
            unsigned long long *out)
DEVICE_API(nvmlGpmSampleGet, (nvmlDevice_t device, nvmlGpmSample_t out), NVML_ERROR_NOT_SUPPORTED)
// NOLINTEND(misc-unused-parameters)
