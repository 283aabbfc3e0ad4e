/* An NVML that answers what the mock's cards cannot (clocks, power, errors and so on), and leaves
 * the rest to the real one behind it. Each answer differs by call, argument and $CARD_SEED, so two
 * programs print the same only if they ask the same. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned pick(int line, unsigned argument, unsigned choices)
{
    unsigned long long mixed = line + 1000ULL * argument + 1000000ULL * atoi(getenv("CARD_SEED"));
    for (int round = 0; round < 3; round++)
        mixed = (mixed ^ mixed >> 29) * 0x9E3779B97F4A7C15ULL;
    return (mixed >> 32) % choices;
}

#define MIB (1ULL << 20)
#define PICK(argument, choices) pick(__LINE__, argument, choices)
#define GET(name, answer, ...)                                                                     \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t device, __VA_ARGS__)                             \
    {                                                                                              \
        answer;                                                                                    \
        return NVML_SUCCESS;                                                                       \
    }
#define ONE(name, type, choices) GET(name, *a = PICK(0, choices), type * a)
#define TWO(name, type, choices)                                                                   \
    GET(name, if (a) *a = PICK(0, choices); if (b) *b = PICK(1, choices), type * a, type * b)
#define OF(name, kind, choices) GET(name, *a = PICK(which, choices), kind which, unsigned *a)
#define TEXT(name) GET(name, snprintf(a, size, "9.%u", PICK(0, 999)), char *a, unsigned size)

TEXT(Serial)
TEXT(VbiosVersion)
TEXT(InforomImageVersion)
GET(InforomVersion, snprintf(a, size, "1.%u", PICK(which, 99)), nvmlInforomObject_t which, char *a,
    unsigned size)
GET(PciInfoExt,
    (*a = (nvmlPciInfoExt_t){a->version, 0x1A, 0xB, 0xC, 0x20B010DE, 0x134F10DE, 3, 2,
                             "0000001A:0B:0C.0"}),
    nvmlPciInfoExt_t *a)
GET(PciInfo_v3,
    (*a = (nvmlPciInfo_t){"001A:0B:0C.0", 0x1A, 0xB, 0xC, 0x20B010DE, 0x134F10DE,
                          "0000001A:0B:0C.0"}),
    nvmlPciInfo_t *a)
OF(VgpuCapabilities, nvmlDeviceVgpuCapability_t, 2)
ONE(CurrPcieLinkGeneration, unsigned, 99)
ONE(MaxPcieLinkGeneration, unsigned, 99)
ONE(GpuMaxPcieLinkGeneration, unsigned, 99)
ONE(CurrPcieLinkWidth, unsigned, 99)
ONE(MaxPcieLinkWidth, unsigned, 99)
ONE(DisplayMode, nvmlEnableState_t, 2)
ONE(DisplayActive, nvmlEnableState_t, 2)
ONE(PersistenceMode, nvmlEnableState_t, 2)
ONE(AccountingMode, nvmlEnableState_t, 2)
ONE(AccountingBufferSize, unsigned, 9999)
TWO(DriverModel, nvmlDriverModel_t, 2)
TWO(GpuOperationMode, nvmlGpuOperationMode_t, 3)
ONE(FanSpeed, unsigned, 100)
ONE(PerformanceState, nvmlPstates_t, 16)
ONE(SupportedClocksThrottleReasons, unsigned long long, 512)
ONE(CurrentClocksThrottleReasons, unsigned long long, 512)
ONE(ComputeMode, nvmlComputeMode_t, 4)
GET(UtilizationRates, (*a = (nvmlUtilization_t){PICK(0, 100), PICK(1, 100)}), nvmlUtilization_t *a)
TWO(EncoderUtilization, unsigned, 100)
TWO(DecoderUtilization, unsigned, 100)
TWO(JpgUtilization, unsigned, 100)
TWO(OfaUtilization, unsigned, 100)
GET(EncoderStats, (*a = PICK(0, 99), *b = PICK(1, 99), *c = PICK(2, 99)), unsigned *a, unsigned *b,
    unsigned *c)
TWO(EccMode, nvmlEnableState_t, 2)
GET(TotalEccErrors, *a = PICK(kind * 2 + span, 9999) * 1000003ULL, nvmlMemoryErrorType_t kind,
    nvmlEccCounterType_t span, unsigned long long *a)
GET(MemoryErrorCounter, *a = PICK(place * 4 + kind * 2 + span, 9999), nvmlMemoryErrorType_t kind,
    nvmlEccCounterType_t span, nvmlMemoryLocation_t place, unsigned long long *a)
ONE(RetiredPagesPendingStatus, nvmlEnableState_t, 2)
OF(Temperature, nvmlTemperatureSensors_t, 100)
ONE(PowerManagementMode, nvmlEnableState_t, 2)
ONE(PowerUsage, unsigned, 700000)
ONE(PowerManagementLimit, unsigned, 700000)
ONE(EnforcedPowerLimit, unsigned, 700000)
ONE(PowerManagementDefaultLimit, unsigned, 700000)
TWO(PowerManagementLimitConstraints, unsigned, 700000)
OF(ClockInfo, nvmlClockType_t, 3000)
OF(ApplicationsClock, nvmlClockType_t, 3000)
OF(DefaultApplicationsClock, nvmlClockType_t, 3000)
OF(MaxClockInfo, nvmlClockType_t, 3000)
TWO(MigMode, unsigned, 2)
TWO(GspFirmwareMode, unsigned, 2)
GET(C2cModeInfoV, a->isC2cEnabled = PICK(0, 2), nvmlC2cModeInfo_v1_t *a)
GET(ConfComputeProtectedMemoryUsage,
    (a->free = PICK(0, 9999) * MIB, a->used = PICK(1, 9999) * MIB, a->total = a->free + a->used),
    nvmlMemory_t *a)
GET(MarginTemperature, a->marginTemperature = a->version == nvmlMarginTemperature_v1 ? -3 : 0,
    nvmlMarginTemperature_t *a)
GET(AddressingMode,
    a->value = a->version == nvmlDeviceAddressingMode_v1 ? NVML_DEVICE_ADDRESSING_MODE_HMM : 0,
    nvmlDeviceAddressingMode_t *a)
GET(GpuFabricInfo, (a->state = pick(0, 0, 4), a->status = pick(0, 1, 4)), nvmlGpuFabricInfo_t *a)
GET(GpuFabricInfoV, (a->state = pick(0, 0, 4), a->status = pick(0, 1, 4)), nvmlGpuFabricInfoV_t *a)

nvmlReturn_t nvmlGetVgpuDriverCapabilities(nvmlVgpuDriverCapability_t which, unsigned *answer)
{
    *answer = PICK(which, 2);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause,
                                       unsigned *count, unsigned long long *pages)
{
    unsigned room = *count;
    *count = PICK(cause, 60);
    return room < *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
    for (nvmlFieldValue_t *one = values; one < values + count; one++) {
        one->nvmlReturn = NVML_SUCCESS;
        one->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        one->value.uiVal = PICK(one->fieldId, one->fieldId < NVML_FI_DEV_RESET_STATUS ? 700000 : 2);
    }
    return NVML_SUCCESS;
}
