/* Controls about the driver, and about which cards it has. */
#include "rm/controls.h"

#include <ctrl/ctrlcb33.h>

#define TITLE "Mock"
#define SLI_STATUS                                                                                 \
    (NV0000_CTRL_SLI_STATUS_GPU_NOT_SUPPORTED | NV0000_CTRL_SLI_STATUS_INVALID_GPU_COUNT)

static void build_version(struct call *call)
{
    NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_PARAMS *p = call->parameters;
    p->changelistNumber = p->officialChangelistNumber = BUILD_CHANGELIST;
    if (!p->pDriverVersionBuffer) {
        p->sizeOfStrings = 80;
        return;
    }
    snprintf(p->pDriverVersionBuffer, p->sizeOfStrings, "%s", DRIVER_VERSION);
    snprintf(p->pVersionBuffer, p->sizeOfStrings, "%s", BUILD_BRANCH);
    snprintf(p->pTitleBuffer, p->sizeOfStrings, "%s", TITLE);
}

static void list_gpus(NvU32 *ids, size_t room, uint32_t count)
{
    for (uint32_t gpu = 0; gpu < room; gpu++)
        ids[gpu] = gpu < count ? GPU_ID(gpu) : NV0000_CTRL_GPU_INVALID_ID;
}

static void attached_ids(struct call *call)
{
    NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS *p = call->parameters;
    list_gpus(p->gpuIds, COUNT(p->gpuIds), state->gpus);
}

static void probed_ids(struct call *call)
{
    NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS *p = call->parameters;
    list_gpus(p->gpuIds, COUNT(p->gpuIds), state->gpus);
    list_gpus(p->excludedGpuIds, COUNT(p->excludedGpuIds), 0);
}

#if DRIVER_MAJOR >= 550
static void active_ids(struct call *call)
{
    NV0000_CTRL_GPU_GET_ACTIVE_DEVICE_IDS_PARAMS *p = call->parameters;
    p->numDevices = state->gpus;
    for (uint32_t gpu = 0; gpu < state->gpus; gpu++)
        p->devices[gpu] = (NV0000_CTRL_GPU_ACTIVE_DEVICE){GPU_ID(gpu), NV0000_CTRL_GPU_INVALID_ID,
                                                          NV0000_CTRL_GPU_INVALID_ID};
}
#endif

/* The fields that both forms of the control have. */
#define ID_INFO(id)                                                                                \
    .gpuId = (id), .deviceInstance = GPU_OF(id), .gpuInstance = GPU_OF(id),                        \
    .sliStatus = SLI_STATUS, .boardId = (id), .numaId = -1

static void id_info(struct call *call)
{
    NV0000_CTRL_GPU_GET_ID_INFO_PARAMS *p = call->parameters;
    *p = (NV0000_CTRL_GPU_GET_ID_INFO_PARAMS){ID_INFO(p->gpuId), .szName = p->szName};
}

static void id_info_v2(struct call *call)
{
    NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS *p = call->parameters;
    *p = (NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS){ID_INFO(p->gpuId)};
}

static void pci_info(struct call *call)
{
    NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS *p = call->parameters;
    p->domain = p->slot = 0;
    p->bus = BUS_OF(p->gpuId);
}

const struct control system_controls[] = {
    HANDLE(NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION, NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_PARAMS,
           build_version),
    ANSWER(NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION_V2,
           NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_V2_PARAMS, .driverVersionBuffer = DRIVER_VERSION,
           .versionBuffer = BUILD_BRANCH, .titleBuffer = TITLE,
           .changelistNumber = BUILD_CHANGELIST, .officialChangelistNumber = BUILD_CHANGELIST),
    ANSWER(NV0000_CTRL_CMD_SYSTEM_GET_FEATURES, NV0000_CTRL_SYSTEM_GET_FEATURES_PARAMS,
           .featuresMask = 0),
    HANDLE(NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS,
           attached_ids),
    HANDLE(NV0000_CTRL_CMD_GPU_GET_PROBED_IDS, NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS, probed_ids),
    HANDLE(NV0000_CTRL_CMD_GPU_GET_ID_INFO, NV0000_CTRL_GPU_GET_ID_INFO_PARAMS, id_info),
    HANDLE(NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS, id_info_v2),
    HANDLE(NV0000_CTRL_CMD_GPU_GET_PCI_INFO, NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS, pci_info),
#if DRIVER_MAJOR >= 550
    HANDLE(NV0000_CTRL_CMD_GPU_GET_ACTIVE_DEVICE_IDS, NV0000_CTRL_GPU_GET_ACTIVE_DEVICE_IDS_PARAMS,
           active_ids),
    ACCEPT(NV0000_CTRL_CMD_GPU_ASYNC_ATTACH_ID),
    ACCEPT(NV0000_CTRL_CMD_GPU_WAIT_ATTACH_ID),
#endif
    ACCEPT(NV0000_CTRL_CMD_GPU_ATTACH_IDS),
    ACCEPT(NV0000_CTRL_CMD_GPU_DETACH_IDS),
    ACCEPT(NV0000_CTRL_CMD_GPU_GET_MEMOP_ENABLE),
    ACCEPT(NV0000_CTRL_CMD_GPU_QUERY_DRAIN_STATE),
    ACCEPT(NV0000_CTRL_CMD_SYNC_GPU_BOOST_GROUP_INFO),
    ACCEPT(NV0000_CTRL_CMD_SYSTEM_GET_FABRIC_STATUS),
    ACCEPT(NV0000_CTRL_CMD_SYSTEM_GET_P2P_CAPS_MATRIX),
    ACCEPT(NV_CONF_COMPUTE_CTRL_CMD_SYSTEM_GET_CAPABILITIES),
    END_OF_CONTROLS,
};
