/* Controls about the chip: its classes, its engines and the layout of its SMs. */
#include "rm/controls.h"

#include <class/cl2080.h>

enum { GPC_COUNT = 3, SMS_PER_TPC = 2, TPC_COUNT = SM_COUNT / SMS_PER_TPC };

/* What a GA106 lists. classes.c has those that the mock can make. */
static const uint32_t classes[] = {NV01_ROOT,
                                   NV01_ROOT_NON_PRIV,
                                   NV01_CONTEXT_DMA,
                                   NV01_TIMER,
                                   NV01_EVENT,
                                   NV01_MEMORY_SYSTEM,
                                   NV01_MEMORY_LOCAL_PRIVILEGED,
                                   NV01_MEMORY_LOCAL_USER,
                                   NV01_ROOT_CLIENT,
                                   NV01_MEMORY_VIRTUAL,
                                   NV01_MEMORY_SYSTEM_OS_DESCRIPTOR,
                                   NV01_EVENT_OS_EVENT,
                                   NV01_EVENT_KERNEL_CALLBACK_EX,
                                   NV01_DEVICE_0,
                                   RM_USER_SHARED_DATA,
                                   0xf1 /* NV_IMEX_SESSION, which 535's headers lack */,
                                   NV20_SUBDEVICE_0,
                                   NV2081_BINAPI,
                                   NV50_P2P,
                                   NV50_THIRD_PARTY_P2P,
                                   NV50_MEMORY_VIRTUAL,
                                   GT200_DEBUGGER,
                                   FERMI_TWOD_A,
                                   GF100_CHANNEL_GPFIFO,
                                   FERMI_CONTEXT_SHARE_A,
                                   GF100_DISP_SW,
                                   GF100_TIMED_SEMAPHORE_SW,
                                   GF100_ZBC_CLEAR,
                                   GF100_SUBDEVICE_MASTER,
                                   GF100_SUBDEVICE_INFOROM,
                                   FERMI_VASPACE_A,
                                   KEPLER_CHANNEL_GROUP_A,
                                   KEPLER_INLINE_TO_MEMORY_B,
                                   VOLTA_USERMODE_A,
                                   ACCESS_COUNTER_NOTIFY_BUFFER,
                                   MMU_FAULT_BUFFER,
                                   VOLTA_CHANNEL_GPFIFO_A,
                                   TURING_USERMODE_A,
                                   TURING_CHANNEL_GPFIFO_A,
                                   AMPERE_USERMODE_A,
                                   AMPERE_CHANNEL_GPFIFO_A,
                                   AMPERE_B,
                                   AMPERE_DMA_COPY_B,
                                   AMPERE_COMPUTE_B,
                                   NV_CONFIDENTIAL_COMPUTE};

static void class_list(struct call *call)
{
    NV0080_CTRL_GPU_GET_CLASSLIST_PARAMS *p = call->parameters;
    if (p->classList)
        memcpy(p->classList, classes, MIN(p->numClasses, COUNT(classes)) * sizeof *classes);
    p->numClasses = COUNT(classes);
}

static void class_list_v2(struct call *call)
{
    NV0080_CTRL_GPU_GET_CLASSLIST_V2_PARAMS *p = call->parameters;
    memcpy(p->classList, classes, sizeof classes);
    p->numClasses = COUNT(classes);
}

#define GR(name) [NV0080_CTRL_GR_INFO_INDEX_##name]

static const uint32_t gr_values[] = {
    GR(MAXCLIPS) = 1,
    GR(BUFFER_ALIGNMENT) = 512,
    GR(VERTEX_CACHE_SIZE) = 16,
    GR(SHADER_PIPE_COUNT) = GPC_COUNT,
    GR(THREAD_STACK_SCALING_FACTOR) = SM_COUNT,
    GR(SHADER_PIPE_SUB_COUNT) = TPC_COUNT,
    GR(SM_VERSION) = NV2080_CTRL_GR_INFO_SM_VERSION_8_06,
    GR(MAX_WARPS_PER_SM) = 48,
    GR(MAX_THREADS_PER_WARP) = 32,
    GR(GEOM_GS_OBUF_ENTRIES) = 160,
    GR(GEOM_XBUF_ENTRIES) = 160,
    GR(FB_MEMORY_REQUEST_GRANULARITY) = 32,
    GR(HOST_MEMORY_REQUEST_GRANULARITY) = 32,
    GR(LITTER_NUM_GPCS) = 7,
    GR(LITTER_NUM_FBPS) = 6,
    GR(LITTER_NUM_ZCULL_BANKS) = 4,
    GR(LITTER_NUM_TPC_PER_GPC) = 6,
    GR(LITTER_NUM_MIN_FBPS) = 1,
    GR(LITTER_NUM_MXBAR_FBP_PORTS) = 8,
    GR(TIMESLICE_ENABLED) = 1,
    GR(LITTER_NUM_FBPAS) = 6,
    GR(LITTER_NUM_PES_PER_GPC) = 3,
    GR(GPU_CORE_COUNT) = 128 * SM_COUNT,
    GR(LITTER_NUM_TPCS_PER_PES) = 2,
    GR(LITTER_NUM_MXBAR_HUB_PORTS) = 8,
    GR(LITTER_NUM_SM_PER_TPC) = SMS_PER_TPC,
    GR(LITTER_NUM_HSHUB_FBP_PORTS) = 2,
    GR(RT_CORE_COUNT) = SM_COUNT,
    GR(TENSOR_CORE_COUNT) = 4 * SM_COUNT,
    GR(LITTER_NUM_GRS) = 1,
    GR(LITTER_NUM_LTCS) = 12,
    GR(LITTER_NUM_LTC_SLICES) = 8,
    GR(LITTER_NUM_GPCMMU_PER_GPC) = 1,
    GR(LITTER_NUM_LTC_PER_FBP) = 2,
    GR(LITTER_NUM_ROP_PER_GPC) = 2,
    GR(FAMILY_MAX_TPC_PER_GPC) = 8,
    GR(LITTER_NUM_FBPA_PER_FBP) = 1,
    GR(MAX_SUBCONTEXT_COUNT) = 64,
    GR(MAX_LEGACY_SUBCONTEXT_COUNT) = 2,
    GR(MAX_PER_ENGINE_SUBCONTEXT_COUNT) = 64,
    GR(LITTER_NUM_SLICES_PER_LTC) = 4,
    GR(GFX_CAPABILITIES) = 15,
#if DRIVER_MAJOR >= 550
    GR(MAX_MIG_ENGINES) = 1,
    GR(MAX_PARTITIONABLE_GPCS) = 7,
    GR(LITTER_MIN_SUBCTX_PER_SMC_ENG) = 9,
#endif
};

static void gr_info(struct call *call)
{
    NV2080_CTRL_GR_GET_INFO_PARAMS *p = call->parameters;
    fill_info(p->grInfoList, p->grInfoListSize, gr_values, COUNT(gr_values));
}

static void gpc_mask(struct call *call)
{
    NV2080_CTRL_GR_GET_GPC_MASK_PARAMS *p = call->parameters;
    p->gpcMask = (1 << GPC_COUNT) - 1;
}

static void tpc_mask(struct call *call)
{
    static const uint32_t masks[GPC_COUNT] = {0x1e, 0x1f, 0x1f};
    NV2080_CTRL_GR_GET_TPC_MASK_PARAMS *p = call->parameters;
    p->tpcMask = p->gpcId < GPC_COUNT ? masks[p->gpcId] : 0;
}

static void sm_order(struct call *call)
{
    NV2080_CTRL_GR_GET_GLOBAL_SM_ORDER_PARAMS *p = call->parameters;
    p->numSm = SM_COUNT;
    p->numTpc = TPC_COUNT;
    for (int sm = 0; sm < SM_COUNT; sm++) {
        __auto_type id = &p->globalSmId[sm];
        id->globalTpcId = sm / SMS_PER_TPC;
        id->localSmId = sm % SMS_PER_TPC;
        id->gpcId = id->virtualGpcId = (id->globalTpcId + 1) % GPC_COUNT;
        id->localTpcId = id->migratableTpcId = id->globalTpcId / GPC_COUNT;
    }
}

static void floor_sweeping(struct call *call)
{
    NV2080_CTRL_GRMGR_GET_GR_FS_INFO_PARAMS *p = call->parameters;
    for (size_t i = 0; i < MIN(p->numQueries, COUNT(p->queries)); i++) {
        __auto_type query = &p->queries[i];
        __auto_type map = &query->queryData.chipletGpcMapData;
        bool known = query->queryType == NV2080_CTRL_GRMGR_GR_FS_INFO_QUERY_CHIPLET_GPC_MAP;
        query->status = known ? NV_OK : NV_ERR_NOT_SUPPORTED;
        map->chipletGpcMap = map->gpcId;
    }
}

const struct control chip_controls[] = {
    ANSWER(NV2080_CTRL_CMD_MC_GET_ARCH_INFO, NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS,
           .architecture = NV2080_CTRL_MC_ARCH_INFO_ARCHITECTURE_GA100,
           .implementation = NV2080_CTRL_MC_ARCH_INFO_IMPLEMENTATION_GA106, .revision = 0xa1),
    HANDLE(NV0080_CTRL_CMD_GPU_GET_CLASSLIST, NV0080_CTRL_GPU_GET_CLASSLIST_PARAMS, class_list),
    HANDLE(NV0080_CTRL_CMD_GPU_GET_CLASSLIST_V2, NV0080_CTRL_GPU_GET_CLASSLIST_V2_PARAMS,
           class_list_v2),
    ANSWER(NV2080_CTRL_CMD_GPU_GET_ENGINES_V2, NV2080_CTRL_GPU_GET_ENGINES_V2_PARAMS,
           .engineCount = 6,
           .engineList = {NV2080_ENGINE_TYPE_GRAPHICS, NV2080_ENGINE_TYPE_COPY0,
                          NV2080_ENGINE_TYPE_COPY1, NV2080_ENGINE_TYPE_COPY2,
                          NV2080_ENGINE_TYPE_COPY3, NV2080_ENGINE_TYPE_SW}),
    ANSWER(NV2080_CTRL_CMD_CE_GET_ALL_CAPS, NV2080_CTRL_CE_GET_ALL_CAPS_PARAMS,
           .capsTbl = {{0xe3, 3}, {0xe3, 3}, {0xe2, 3}, {0xe2, 3}}, .present = 0xf),
    ANSWER(NV2080_CTRL_CMD_GR_GET_CAPS_V2, NV2080_CTRL_GR_GET_CAPS_V2_PARAMS,
           .capsTbl = {0xb0, 0x62, 0, 0, 0,    0, 0, 0, 1, 0,    0,
                       0x10, 1,    8, 0, 0x10, 0, 0, 0, 4, 0xc0, 5},
           .bCapsPopulated = true),
    HANDLE(NV2080_CTRL_CMD_GR_GET_INFO, NV2080_CTRL_GR_GET_INFO_PARAMS, gr_info),
    HANDLE(NV2080_CTRL_CMD_GR_GET_GPC_MASK, NV2080_CTRL_GR_GET_GPC_MASK_PARAMS, gpc_mask),
    HANDLE(NV2080_CTRL_CMD_GR_GET_TPC_MASK, NV2080_CTRL_GR_GET_TPC_MASK_PARAMS, tpc_mask),
    HANDLE(NV2080_CTRL_CMD_GR_GET_GLOBAL_SM_ORDER, NV2080_CTRL_GR_GET_GLOBAL_SM_ORDER_PARAMS,
           sm_order),
    HANDLE(NV2080_CTRL_CMD_GRMGR_GET_GR_FS_INFO, NV2080_CTRL_GRMGR_GET_GR_FS_INFO_PARAMS,
           floor_sweeping),
    ACCEPT(NV0080_CTRL_CMD_HOST_GET_CAPS_V2),
    END_OF_CONTROLS,
};
