/* Controls about a card: its names, its bus, its modes and its clocks. */
#include "rm/controls.h"

#include <ctrl/ctrl0073/ctrl0073system.h>

static void uuid(struct call *call)
{
    static const uint8_t first[16] = {0x6d, 0x0c, 0x4b, 0x00, 0x11, 0x22, 0x43, 0x44, 0x85, 0x66};
    NV2080_CTRL_GPU_GET_GID_INFO_PARAMS *p = call->parameters;
    if (!(p->flags & NV2080_GPU_CMD_GPU_GET_GID_FLAGS_FORMAT_BINARY)) {
        p->length = 1 + sprintf((char *)p->data, UUID_FORMAT, call->object->gpu + 1);
        return;
    }
    p->length = sizeof first;
    memcpy(p->data, first, sizeof first);
    p->data[sizeof first - 1] = call->object->gpu + 1;
}

static void name(struct call *call)
{
    NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS *p = call->parameters;
    strcpy((char *)p->gpuNameString.ascii, "NVIDIA Mock GA106");
}

static void gpu_info(struct call *call)
{
    static const uint32_t values[] = {
        [NV2080_CTRL_GPU_INFO_INDEX_SYSMEM_ACCESS] = 1,
        [NV2080_CTRL_GPU_INFO_INDEX_SPLIT_VAS_MGMT_SERVER_CLIENT_RM] = 1,
        [NV2080_CTRL_GPU_INFO_INDEX_GPU_SM_VERSION] = NV2080_CTRL_GR_INFO_SM_VERSION_8_06,
        [NV2080_CTRL_GPU_INFO_INDEX_NVENC_STATS_REPORTING_STATE] = 1,
        [NV2080_CTRL_GPU_INFO_INDEX_DISPLAY_ENABLED] = 1,
        [NV2080_CTRL_GPU_INFO_INDEX_GPU_PROFILING_CAPABILITY] = 1,
        [NV2080_CTRL_GPU_INFO_INDEX_GPU_DEBUGGING_CAPABILITY] = 1,
        [0x38] = 1, /* no open header names these two */
        [0x39] = 1,
        [NV2080_CTRL_GPU_INFO_INDEX_DMABUF_CAPABILITY] = 1,
    };
    NV2080_CTRL_GPU_GET_INFO_V2_PARAMS *p = call->parameters;
    fill_info(p->gpuInfoList, MIN(p->gpuInfoListSize, COUNT(p->gpuInfoList)), values,
              COUNT(values));
}

static void fill_bus_info(uint32_t gpu, NV2080_CTRL_BUS_INFO *list, size_t count)
{
    const uint32_t values[] = {
        [NV2080_CTRL_BUS_INFO_INDEX_TYPE] = NV2080_CTRL_BUS_INFO_TYPE_PCI_EXPRESS,
        [NV2080_CTRL_BUS_INFO_INDEX_PCIE_GPU_LINK_CAPS] = 0x453d03,
        [NV2080_CTRL_BUS_INFO_INDEX_COHERENT_DMA_FLAGS] = 5,
        [NV2080_CTRL_BUS_INFO_INDEX_BUS_NUMBER] = PCI_BUS(gpu),
        [NV2080_CTRL_BUS_INFO_INDEX_PCIE_GEN_INFO] = 0x3020,
    };
    fill_info(list, count, values, COUNT(values));
}

static void bus_info(struct call *call)
{
    NV2080_CTRL_BUS_GET_INFO_PARAMS *p = call->parameters;
    fill_bus_info(call->object->gpu, p->busInfoList, p->busInfoListSize);
}

static void bus_info_v2(struct call *call)
{
    NV2080_CTRL_BUS_GET_INFO_V2_PARAMS *p = call->parameters;
    size_t count = MIN(p->busInfoListSize, COUNT(p->busInfoList));
    fill_bus_info(call->object->gpu, p->busInfoList, count);
}

/* PERF_GET_LEVEL_INFO_V2's parameters. 535's headers lack them, though its libcuda uses them. */
struct level_info {
    uint32_t level, flags;
    struct {
        uint32_t flags, domain, khz[4];
    } clocks[32];
    uint32_t count;
};

static void clock_rates(struct call *call)
{
    enum { MEMORY_DOMAIN = 0x10, MEMORY_KHZ = 7000000, CORE_KHZ = 1700000 };
    struct level_info *p = call->parameters;
    for (size_t i = 0; i < MIN(p->count, COUNT(p->clocks)); i++)
        for (size_t kind = 0; kind < COUNT(p->clocks[i].khz); kind++)
            p->clocks[i].khz[kind] = p->clocks[i].domain == MEMORY_DOMAIN ? MEMORY_KHZ : CORE_KHZ;
}

static void time_now(struct call *call)
{
    NV2080_CTRL_TIMER_GET_TIME_PARAMS *p = call->parameters;
    p->time_nsec = wall_ns();
}

static void time_pairs(struct call *call)
{
    NV2080_CTRL_TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO_PARAMS *p = call->parameters;
    for (size_t i = 0; i < MIN(p->sampleCount, COUNT(p->samples)); i++) {
        p->samples[i].gpuTime = wall_ns();
        p->samples[i].cpuTime = wall_ns() / 1000;
    }
}

#define BAR(address, bytes)                                                                        \
    {.barSize = (bytes) / MIB, .barSizeBytes = (bytes), .barOffset = (address)}

const struct control card_controls[] = {
    HANDLE(NV2080_CTRL_CMD_GPU_GET_GID_INFO, NV2080_CTRL_GPU_GET_GID_INFO_PARAMS, uuid),
    HANDLE(NV2080_CTRL_CMD_GPU_GET_NAME_STRING, NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS, name),
    ANSWER(NV2080_CTRL_CMD_GPU_GET_SHORT_NAME_STRING, NV2080_CTRL_GPU_GET_SHORT_NAME_STRING_PARAMS,
           .gpuShortNameString = "GA106-A"),
    HANDLE(NV2080_CTRL_CMD_GPU_GET_INFO_V2, NV2080_CTRL_GPU_GET_INFO_V2_PARAMS, gpu_info),
    ANSWER(NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES, NV0080_CTRL_GPU_GET_NUM_SUBDEVICES_PARAMS,
           .numSubDevices = 1),
    ANSWER(NV2080_CTRL_CMD_GSP_GET_FEATURES, NV2080_CTRL_GSP_GET_FEATURES_PARAMS,
           .gspFeatures = NV2080_CTRL_GSP_GET_FEATURES_UVM_ENABLED_TRUE, .bValid = true,
           .bDefaultGspRmGpu = true, .firmwareVersion = DRIVER_VERSION),
    ACCEPT(NV0080_CTRL_CMD_GPU_GET_BRAND_CAPS),
    ACCEPT(NV0080_CTRL_CMD_GPU_GET_VGX_CAPS),
    ACCEPT(NV0080_CTRL_CMD_GPU_GET_VIRTUALIZATION_MODE),
    ACCEPT(NV0080_CTRL_CMD_GPU_QUERY_SW_STATE_PERSISTENCE),
    ACCEPT(NV2080_CTRL_CMD_GPU_GET_SIMULATION_INFO),
    ACCEPT(NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES),
    ACCEPT(NV0073_CTRL_CMD_SYSTEM_GET_NUM_HEADS), /* none, so no display is active */
    REFUSE(NV2080_CTRL_CMD_GPU_GET_ACTIVE_PARTITION_IDS),
    REFUSE(NV2080_CTRL_CMD_GPU_QUERY_ECC_STATUS),

    HANDLE(NV2080_CTRL_CMD_BUS_GET_INFO, NV2080_CTRL_BUS_GET_INFO_PARAMS, bus_info),
    HANDLE(NV2080_CTRL_CMD_BUS_GET_INFO_V2, NV2080_CTRL_BUS_GET_INFO_V2_PARAMS, bus_info_v2),
    ANSWER(NV2080_CTRL_CMD_BUS_GET_PCI_INFO, NV2080_CTRL_BUS_GET_PCI_INFO_PARAMS,
           .pciDeviceId = PCI_DEVICE_ID << 16 | PCI_VENDOR_ID,
           .pciSubSystemId = 0x151d << 16 | PCI_VENDOR_ID, .pciRevisionId = 0xa1,
           .pciExtDeviceId = PCI_DEVICE_ID),
    ANSWER(NV2080_CTRL_CMD_BUS_GET_PCI_BAR_INFO, NV2080_CTRL_BUS_GET_PCI_BAR_INFO_PARAMS,
           .pciBarCount = 3,
           .pciBarInfo = {BAR(REGISTERS_ADDRESS, REGISTERS_BYTES), BAR(BAR1_ADDRESS, BAR1_BYTES),
                          BAR(BAR1_ADDRESS + BAR1_BYTES, 32 * MIB)}),
    ACCEPT(NV2080_CTRL_CMD_BUS_GET_C2C_INFO),
    ACCEPT(NV2080_CTRL_CMD_BUS_GET_PCIE_SUPPORTED_GPU_ATOMICS),
    ACCEPT(NV2080_CTRL_CMD_NVLINK_GET_NVLINK_STATUS),

    HANDLE(NV2080_CTRL_CMD_TIMER_GET_TIME, NV2080_CTRL_TIMER_GET_TIME_PARAMS, time_now),
    HANDLE(NV2080_CTRL_CMD_TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO,
           NV2080_CTRL_TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO_PARAMS, time_pairs),
    ACCEPT(NV2080_CTRL_CMD_PERF_BOOST),
#if DRIVER_MAJOR >= 550
    HANDLE(NV2080_CTRL_CMD_PERF_GET_LEVEL_INFO_V2, struct level_info, clock_rates),
    ACCEPT(NV0080_CTRL_CMD_PERF_CUDA_LIMIT_SET_CONTROL),
#endif

    /* No open header names the rest. The answers are from public traces. */
    HANDLE(0x2080a00b, struct level_info, clock_rates), /* 535's PERF_GET_LEVEL_INFO_V2 */
    ACCEPT(0x809909),                                   /* 535's PERF_CUDA_LIMIT_SET_CONTROL */
    ACCEPT(0x20800145),                                 /* acquires a compute mode reservation */
    ACCEPT(0x20800146),                                 /* releases it */
    ACCEPT(0x20808159),
    ACCEPT(0x20810108),
    WORDS(0x20808162, 1),
    WORDS(0x20809001, 0x03fc007f, 0),
    WORDS(0x20809009, 0, 0xd),
    WORDS(0x20809064, 0, 2, 1, 1, 1, 100, 4, 16, 1, 100),
    WORDS(0x2080a001, 1, 5, 2, 0x11),
    /* libcuda asks for these in ordinary runs, and carries on without an answer. */
    REFUSE(0x20808161),
    REFUSE(0x2080a026),
    REFUSE(0x2080a084),
    END_OF_CONTROLS,
};
