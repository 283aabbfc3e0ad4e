/* RM controls. Values are those that a real GA106 gives, where a public trace shows them. */
#include "mock.h"

#include <unistd.h>

#include "ctrl/ctrl0000/ctrl0000client.h"
#include "ctrl/ctrl0000/ctrl0000gpu.h"
#include "ctrl/ctrl0000/ctrl0000system.h"
#include "ctrl/ctrl0000/ctrl0000unix.h"
#include "ctrl/ctrl0041.h"
#include "ctrl/ctrl0080.h"
#include "ctrl/ctrl2080.h"
#include "ctrl/ctrl906f.h"
#include "ctrl/ctrlc36f.h"

/* A case whose parameters, p, must have the header's size, as in RM. Its body may return a failure. */
#define CONTROL(command, type) \
    return NV_OK; \
    case command: \
        if (size != sizeof(type)) return say("control " #command " has size %u, not %zu", size, sizeof(type)), NV_ERR_INVALID_PARAM_STRUCT; \
        for (type *p = parameters, *once = p; once; once = NULL)
#define ANSWER(...) memcpy(parameters, (uint32_t[]){__VA_ARGS__}, MIN(size, sizeof((uint32_t[]){__VA_ARGS__})))

static const uint8_t uuid[16] = {0x6d, 0x0c, 0x4b, 0x00, 0x11, 0x22, 0x43, 0x44, 0x85, 0x66, 0, 0, 0, 0, 0, 1};
static const uint32_t tpc_masks[] = {0x1e, 0x1f, 0x1f};
static const uint32_t classes[] = {
    0x0, 0x1, 0x2, 0x4, 0x5, 0x3e, 0x3f, 0x40, 0x41, 0x70, 0x71, 0x79, 0x7e, 0x80, 0xde, 0xf1, 0x2080, 0x2081,
    0x503b, 0x503c, 0x50a0, 0x83de, 0x902d, 0x906f, 0x9067, 0x9072, 0x9074, 0x9096, 0x90e6, 0x90e7, 0x90f1, 0xa06c,
    0xa140, 0xc361, 0xc365, 0xc369, 0xc36f, 0xc461, 0xc46f, 0xc561, 0xc56f, 0xc797, 0xc7b5, 0xc7c0, 0xcb33};
static const uint32_t engines[] = {0x1, 0x9, 0xa, 0xb, 0xc, 0x22};
static const uint32_t gr_info[0x40] = {
    [0x00] = 1, [0x03] = 512, [0x05] = 16, [0x07] = 3, 28, 14, [0x0c] = 0x806, 48, 32, 160, 160, 32, 32,
    [0x14] = 7, 6, 4, 6, 1, 8, 1, 6, 3, 3584, 2, 8, 2, 2, 28, 112, 1, 12, 8, 1, 2, 2, 8, 1, 64, 2, 64,
    [0x32] = 4, [0x34] = 15, 1, 7, 9};
static const uint32_t gpu_info[0x50] = {[0x1f] = 1, [0x2b] = 1, 0x806, [0x31] = 1, [0x34] = 1, [0x36] = 1, 1, 1, 1, [0x3d] = 1};
static const uint32_t bus_info[0x40] = {[0x00] = 3, [0x03] = 0x453d03, [0x0b] = 5, [0x2d] = 0x3020};

/* Not in 535's headers, though its libcuda uses it. */
struct level_info {
    uint32_t level, flags;
    struct { uint32_t flags, domain, khz[4]; } clocks[32];
    uint32_t count;
};

static uint32_t fb_info(int gpu, uint32_t index) {
    switch (index) {
    case NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE: return reap(), (CARD_HEAP - card->video_used[gpu]) / KIB;
    case NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE:
    case NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE: return CARD_BYTES / KIB;
    case NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE:
    case NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE: return CARD_HEAP / KIB;
    case NV2080_CTRL_FB_INFO_INDEX_BAR1_SIZE:
    case NV2080_CTRL_FB_INFO_INDEX_BAR1_AVAIL_SIZE: return 256 * KIB;
    case NV2080_CTRL_FB_INFO_INDEX_BUS_WIDTH: return 192;
    case NV2080_CTRL_FB_INFO_INDEX_RAM_TYPE: return 0x11;
    case NV2080_CTRL_FB_INFO_INDEX_PARTITION_COUNT:
    case NV2080_CTRL_FB_INFO_INDEX_FBP_COUNT: return 3;
    case NV2080_CTRL_FB_INFO_INDEX_FBP_MASK: return 7;
    case NV2080_CTRL_FB_INFO_INDEX_L2CACHE_SIZE: return 0x240000;
    case NV2080_CTRL_FB_INFO_INDEX_LTC_COUNT: return 6;
    case NV2080_CTRL_FB_INFO_INDEX_LTS_COUNT: return 18;
    }
    return 0;
}

/* Fills a list of {index, value} pairs, from a table or else from fb_info(). */
static void fill(int gpu, void *list, uint32_t count, const uint32_t *table, size_t length) {
    for (uint32_t (*pair)[2] = list; count--; pair++)
        (*pair)[1] = !table ? fb_info(gpu, (*pair)[0]) : table == bus_info && (*pair)[0] == 0xf ? PCI_BUS(gpu) : (*pair)[0] < length ? table[(*pair)[0]] : 0;
}

static void list_gpus(NvU32 *ids, size_t bytes) {
    memset(ids, 0xff, bytes);
    for (uint32_t gpu = 0; gpu < card->gpus; gpu++) ids[gpu] = GPU_ID(gpu);
}

static void list_pids(int gpu, NV2080_CTRL_GPU_GET_PIDS_PARAMS *p) {
    reap();
    p->pidTblCount = 0;
    EACH_OBJECT(object) {
        bool wanted = object->client && object->gpu == gpu && (object->class == p->id || (p->id == 0x2080 && object->class == 0x80));
        for (uint32_t i = 0; i < p->pidTblCount; i++) wanted &= p->pidTbl[i] != (uint32_t)object->pid;
        if (wanted) p->pidTbl[p->pidTblCount++] = object->pid;
    }
}

/* As _gpuCollectMemInfo(): a UVM mapping or an exported descriptor makes memory "shared". */
static void describe_pid(int gpu, NV2080_CTRL_GPU_PID_INFO *info) {
    __auto_type usage = &info->data.vidMemUsage;
    memset(usage, 0, sizeof *usage);
    info->result = NV_OK;
    info->smcSubscription.computeInstanceId = info->smcSubscription.gpuInstanceId = ~0u;
    EACH_OBJECT(object) {
        struct memory *memory = &card->memories[object->memory];
        if (!object->client || object->class != 0x40 || (uint32_t)object->pid != info->pid || memory->gpu != gpu) continue;
        *(memory->references == 1 ? &usage->memPrivate
          : object->allocator     ? &usage->memSharedOwned : &usage->memSharedDuped) += memory->size;
    }
}

static NV_STATUS export_object(int fd, uint32_t index, uint32_t client, uint32_t handle) {
    struct object *source = object_find(client, handle);
    uint32_t file = file_of(fd);
    if (!file || (handle && !source)) return NV_ERR_INVALID_PARAMETER;
    EACH_OBJECT(old) if (!old->client && old->file == file && old->handle == index + 1) object_free(old);
    if (source) object_new((struct object){.handle = index + 1, .class = source->class, .file = file, .memory = source->memory});
    return NV_OK;
}

static struct object *import_object(int fd, uint32_t index, struct object *root, uint32_t parent, uint32_t handle) {
    uint32_t file = file_of(fd);
    EACH_OBJECT(source)
        if (!source->client && source->file == file && source->handle == index + 1)
            return object_new((struct object){root->client, handle, parent, source->class, root->file, source->memory, root->pid});
    return NULL;
}

NV_STATUS rm_control(struct object *object, uint32_t command, void *parameters, uint32_t size) {
    int gpu = object->gpu;
    switch (command) {
    /* Accepted, with the parameters left as they came. */
    case 0x136: /* SYSTEM_GET_FABRIC_STATUS */
    case 0x13a: /* SYSTEM_GET_P2P_CAPS_MATRIX */
    case 0x215: /* GPU_ATTACH_IDS */
    case 0x216: /* GPU_DETACH_IDS */
    case 0x279: /* GPU_QUERY_DRAIN_STATE */
    case 0x27b: /* GPU_GET_MEMOP_ENABLE */
    case 0x289: /* GPU_ASYNC_ATTACH_ID */
    case 0x290: /* GPU_WAIT_ATTACH_ID */
    case 0xa04: /* SYNC_GPU_BOOST_GROUP_INFO */
    case 0xd04: /* CLIENT_SET_INHERITED_SHARE_POLICY */
    case 0x410120: /* SET_TAG */
    case 0x800288: /* GPU_QUERY_SW_STATE_PERSISTENCE */
    case 0x800289: /* GPU_GET_VIRTUALIZATION_MODE */
    case 0x80028e: /* GPU_GET_VGX_CAPS */
    case 0x800294: /* GPU_GET_BRAND_CAPS */
    case 0x801402: /* HOST_GET_CAPS_V2 */
    case 0x801909: /* PERF_CUDA_LIMIT_SET_CONTROL */
    case 0x809909: /* 535's number for 0x801909 */
    case 0x20800119: /* GPU_GET_SIMULATION_INFO */
    case 0x20800131: /* GPU_QUERY_COMPUTE_MODE_RULES */
    case 0x20800145: /* GPU_ACQUIRE_COMPUTE_MODE_RESERVATION */
    case 0x20800146: /* GPU_RELEASE_COMPUTE_MODE_RESERVATION */
    case 0x20800301: /* EVENT_SET_NOTIFICATION */
    case 0x2080110b: /* FIFO_DISABLE_CHANNELS */
    case 0x20801210: /* GR_SET_CTXSW_PREEMPTION_MODE */
    case 0x2080182a: /* BUS_GET_PCIE_SUPPORTED_GPU_ATOMICS */
    case 0x2080182b: /* BUS_GET_C2C_INFO */
    case 0x2080200a: /* PERF_BOOST */
    case 0x2080220c: /* RC_RELEASE_WATCHDOG_REQUESTS */
    case 0x20802210: /* RC_SOFT_DISABLE_WATCHDOG */
    case 0x20803002: /* NVLINK_GET_NVLINK_STATUS */
    case 0x20808159: /* no open header */
    case 0x20810108: /* no open header */
    case 0x83de0309: /* DEBUG_SET_EXCEPTION_MASK */
    case 0xa06c0101: /* GPFIFO_SCHEDULE */
    case 0xa06c0103: /* SET_TIMESLICE */
    case 0xa06c0105: /* PREEMPT */
    case 0xa06f0103: /* GPFIFO_SCHEDULE, of one channel */
    case 0xcb330101: /* SYSTEM_GET_CAPABILITIES */

    CONTROL(NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION, NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_PARAMS) {
        if (!p->pDriverVersionBuffer) p->sizeOfStrings = 80;
        else strcpy(p->pDriverVersionBuffer, DRIVER_VERSION), strcpy(p->pVersionBuffer, BUILD_BRANCH), strcpy(p->pTitleBuffer, "Mock");
        p->changelistNumber = p->officialChangelistNumber = BUILD_CHANGELIST;
    }
    CONTROL(NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION_V2, NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_V2_PARAMS) {
        strcpy(p->driverVersionBuffer, DRIVER_VERSION), strcpy(p->versionBuffer, BUILD_BRANCH), strcpy(p->titleBuffer, "Mock");
        p->changelistNumber = p->officialChangelistNumber = BUILD_CHANGELIST;
    }
    CONTROL(NV0000_CTRL_CMD_SYSTEM_GET_FEATURES, NV0000_CTRL_SYSTEM_GET_FEATURES_PARAMS) p->featuresMask = 0;
    CONTROL(NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS) list_gpus(p->gpuIds, size);
    CONTROL(NV0000_CTRL_CMD_GPU_GET_PROBED_IDS, NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS) list_gpus(p->gpuIds, 2 * sizeof p->gpuIds);
    CONTROL(NV0000_CTRL_CMD_GPU_GET_ID_INFO, NV0000_CTRL_GPU_GET_ID_INFO_PARAMS)
        *p = (__typeof__(*p)){.gpuId = p->gpuId, .deviceInstance = GPU_OF(p->gpuId), .gpuInstance = GPU_OF(p->gpuId),
                               .szName = p->szName, .sliStatus = 0x41, .boardId = p->gpuId, .numaId = -1};
    CONTROL(NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS)
        *p = (__typeof__(*p)){.gpuId = p->gpuId, .deviceInstance = GPU_OF(p->gpuId), .gpuInstance = GPU_OF(p->gpuId),
                               .sliStatus = 0x41, .boardId = p->gpuId, .numaId = -1};
    CONTROL(NV0000_CTRL_CMD_GPU_GET_PCI_INFO, NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS) p->domain = p->slot = 0, p->bus = p->gpuId >> 8;
    CONTROL(NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE, NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS) {
        struct object *found = object_find(object->client, p->hObject);
        if (!found) return NV_ERR_OBJECT_NOT_FOUND;
        p->addrSpaceType = found->class == 0x40 ? 2 : (found->class & 0xc0ff) == 0xc061 ? 3 : 1;
    }
    CONTROL(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD, NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS)
        return export_object(p->fd, 0, object->client, p->object.data.rmObject.hObject);
    CONTROL(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD, NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS)
        if (!import_object(p->fd, 0, object, p->object.data.rmObject.hParent, p->object.data.rmObject.hObject))
            return NV_ERR_INVALID_PARAMETER;
    CONTROL(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD, NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS) {
        struct file *file = &card->files[file_of(p->fd)];
        if (!file->export_count) file->export_count = p->maxObjects, memcpy(file->export_metadata, p->metadata, 64);
        for (uint32_t i = 0; i < p->numObjects; i++)
            if (export_object(p->fd, p->index + i, object->client, p->objects[i])) return NV_ERR_INVALID_PARAMETER;
    }
    CONTROL(NV0000_CTRL_CMD_OS_UNIX_GET_EXPORT_OBJECT_INFO, NV0000_CTRL_OS_UNIX_GET_EXPORT_OBJECT_INFO_PARAMS) {
        struct file *file = &card->files[file_of(p->fd)];
        if (!file->owns && !file->export_count) return NV_ERR_INVALID_PARAMETER;
        *p = (__typeof__(*p)){.fd = p->fd, .maxObjects = file->export_count};
        memcpy(p->metadata, file->export_metadata, 64);
#if DRIVER_MAJOR >= 550
        p->gpuInstanceId = ~0u;
#endif
    }
    CONTROL(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD, NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS)
        for (uint32_t i = 0; i < p->numObjects; i++) {
            struct object *made = import_object(p->fd, p->index + i, object, p->hParent, p->objects[i]);
            p->objectTypes[i] = !made ? 0 : made->class == 0x40 ? 1 : 2;
        }

    CONTROL(NV0080_CTRL_CMD_GPU_GET_CLASSLIST, NV0080_CTRL_GPU_GET_CLASSLIST_PARAMS) {
        if (p->classList) memcpy(p->classList, classes, sizeof classes);
        p->numClasses = COUNT(classes);
    }
    CONTROL(NV0080_CTRL_CMD_GPU_GET_CLASSLIST_V2, NV0080_CTRL_GPU_GET_CLASSLIST_V2_PARAMS)
        memcpy(p->classList, classes, sizeof classes), p->numClasses = COUNT(classes);
    CONTROL(NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES, NV0080_CTRL_GPU_GET_NUM_SUBDEVICES_PARAMS) p->numSubDevices = 1;
    CONTROL(NV0080_CTRL_CMD_FB_GET_CAPS_V2, NV0080_CTRL_FB_GET_CAPS_V2_PARAMS) ANSWER(0x12810b);
    CONTROL(NV0080_CTRL_CMD_FIFO_GET_CHANNELLIST, NV0080_CTRL_FIFO_GET_CHANNELLIST_PARAMS)
        for (uint32_t i = 0; i < p->numChannels; i++)
            ((uint32_t *)p->pChannelList)[i] = channel_id(object->client, ((uint32_t *)p->pChannelHandleList)[i]);

    CONTROL(NV2080_CTRL_CMD_FB_GET_INFO, NV2080_CTRL_FB_GET_INFO_PARAMS) fill(gpu, p->fbInfoList, p->fbInfoListSize, NULL, 0);
    CONTROL(NV2080_CTRL_CMD_FB_GET_INFO_V2, NV2080_CTRL_FB_GET_INFO_V2_PARAMS) fill(gpu, p->fbInfoList, p->fbInfoListSize, NULL, 0);
    CONTROL(NV2080_CTRL_CMD_GPU_GET_INFO_V2, NV2080_CTRL_GPU_GET_INFO_V2_PARAMS)
        fill(gpu, p->gpuInfoList, p->gpuInfoListSize, gpu_info, COUNT(gpu_info));
    CONTROL(NV2080_CTRL_CMD_BUS_GET_INFO, NV2080_CTRL_BUS_GET_INFO_PARAMS)
        fill(gpu, p->busInfoList, p->busInfoListSize, bus_info, COUNT(bus_info));
    CONTROL(NV2080_CTRL_CMD_BUS_GET_INFO_V2, NV2080_CTRL_BUS_GET_INFO_V2_PARAMS)
        fill(gpu, p->busInfoList, p->busInfoListSize, bus_info, COUNT(bus_info));
    CONTROL(NV2080_CTRL_CMD_GR_GET_INFO, NV2080_CTRL_GR_GET_INFO_PARAMS)
        fill(gpu, p->grInfoList, p->grInfoListSize, gr_info, COUNT(gr_info));
    CONTROL(NV2080_CTRL_CMD_GPU_GET_GID_INFO, NV2080_CTRL_GPU_GET_GID_INFO_PARAMS) {
        if (p->flags & 2) memcpy(p->data, uuid, p->length = sizeof uuid), p->data[15] += gpu;
        else p->length = 1 + sprintf((char *)p->data, "GPU-6d0c4b00-1122-4344-8566-00000000000%d", 1 + gpu);
    }
    CONTROL(NV2080_CTRL_CMD_GPU_GET_NAME_STRING, NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS)
        strcpy((char *)p->gpuNameString.ascii, "NVIDIA Mock GA106");
    CONTROL(NV2080_CTRL_CMD_GPU_GET_SHORT_NAME_STRING, NV2080_CTRL_GPU_GET_SHORT_NAME_STRING_PARAMS)
        strcpy((char *)p->gpuShortNameString, "GA106-A");
    CONTROL(NV2080_CTRL_CMD_GPU_GET_ENGINES_V2, NV2080_CTRL_GPU_GET_ENGINES_V2_PARAMS)
        memcpy(p->engineList, engines, sizeof engines), p->engineCount = COUNT(engines);
    CONTROL(NV2080_CTRL_CMD_GPU_GET_PIDS, NV2080_CTRL_GPU_GET_PIDS_PARAMS) list_pids(gpu, p);
    CONTROL(NV2080_CTRL_CMD_GPU_GET_PID_INFO, NV2080_CTRL_GPU_GET_PID_INFO_PARAMS)
        for (uint32_t i = 0; i < p->pidInfoListCount; i++) describe_pid(gpu, &p->pidInfoList[i]);
    CONTROL(NV2080_CTRL_CMD_MC_GET_ARCH_INFO, NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS) ANSWER(0x170, 6, 0xa1);
    CONTROL(NV2080_CTRL_CMD_BUS_GET_PCI_INFO, NV2080_CTRL_BUS_GET_PCI_INFO_PARAMS)
        ANSWER(PCI_DEVICE_ID << 16 | 0x10de, 0x151d10de, 0xa1, PCI_DEVICE_ID);
    CONTROL(NV2080_CTRL_CMD_BUS_GET_PCI_BAR_INFO, NV2080_CTRL_BUS_GET_PCI_BAR_INFO_PARAMS)
        ANSWER(3, 0, 0, 16, 16 * MIB, 0, 0xc0000000, 0, 0, 256, 256 * MIB, 0, 0, 0x38, 0, 32, 32 * MIB, 0, 0x10000000, 0x38);
    CONTROL(NV2080_CTRL_CMD_GR_GET_GPC_MASK, NV2080_CTRL_GR_GET_GPC_MASK_PARAMS) p->gpcMask = 7;
    CONTROL(NV2080_CTRL_CMD_GR_GET_TPC_MASK, NV2080_CTRL_GR_GET_TPC_MASK_PARAMS) p->tpcMask = p->gpcId < 3 ? tpc_masks[p->gpcId] : 0;
    CONTROL(NV2080_CTRL_CMD_GR_GET_CAPS_V2, NV2080_CTRL_GR_GET_CAPS_V2_PARAMS)
        ANSWER(0x62b0, 0, 0x10000001, 0x10000801, 0x04000000, 0x5c0, 0, 0, 0, 0, 1);
    CONTROL(NV2080_CTRL_CMD_GR_GET_CTX_BUFFER_SIZE, NV2080_CTRL_GR_GET_CTX_BUFFER_SIZE_PARAMS) p->totalBufferSize = 16 * MIB;
    CONTROL(NV2080_CTRL_CMD_GR_GET_GLOBAL_SM_ORDER, NV2080_CTRL_GR_GET_GLOBAL_SM_ORDER_PARAMS) {
        p->numSm = 28, p->numTpc = 14;
        for (int sm = 0; sm < 28; sm++) {
            __auto_type id = &p->globalSmId[sm];
            id->gpcId = id->virtualGpcId = (sm / 2 + 1) % 3;
            id->localTpcId = id->migratableTpcId = sm / 6;
            id->localSmId = sm % 2;
            id->globalTpcId = sm / 2;
        }
    }
    CONTROL(NV2080_CTRL_CMD_CE_GET_ALL_CAPS, NV2080_CTRL_CE_GET_ALL_CAPS_PARAMS) ANSWER(0x03e303e3, 0x03e203e2), p->present = 0xf;
    CONTROL(NV2080_CTRL_CMD_GSP_GET_FEATURES, NV2080_CTRL_GSP_GET_FEATURES_PARAMS)
        p->gspFeatures = 1, p->bValid = p->bDefaultGspRmGpu = true, strcpy((char *)p->firmwareVersion, DRIVER_VERSION);
    CONTROL(NV2080_CTRL_CMD_TIMER_GET_TIME, NV2080_CTRL_TIMER_GET_TIME_PARAMS) p->time_nsec = wall_ns();
    return NV_OK;
    case 0x2080a00b: /* 535's number for the next */
        return rm_control(object, 0x2080200b, parameters, size);
    CONTROL(0x2080200b, struct level_info) /* PERF_GET_LEVEL_INFO_V2 */
        for (uint32_t i = 0; i < p->count; i++)
            for (int kind = 0; kind < 4; kind++) p->clocks[i].khz[kind] = p->clocks[i].domain == 0x10 ? 7000000 : 1700000;
    CONTROL(NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2, NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS) {
        engine_sample();
        p->tracker = card->sample_next, p->count = COUNT(card->samples);
        for (uint32_t i = 0; i < p->count; i++)
            p->samples[i] = (__typeof__(*p->samples)){
                .base.timeStamp = card->samples[i].wall_us * 1000, .gr = {.util = card->samples[i].util, .procId = card->samples[i].pid}};
    }
    CONTROL(NV2080_CTRL_CMD_GRMGR_GET_GR_FS_INFO, NV2080_CTRL_GRMGR_GET_GR_FS_INFO_PARAMS)
        for (__auto_type query = p->queries; query < p->queries + p->numQueries; query++) {
            __auto_type map = &query->queryData.chipletGpcMapData;
            query->status = query->queryType == NV2080_CTRL_GRMGR_GR_FS_INFO_QUERY_CHIPLET_GPC_MAP ? NV_OK : NV_ERR_NOT_SUPPORTED;
            map->chipletGpcMap = map->gpcId;
        }
#if DRIVER_MAJOR >= 550
    CONTROL(NV0000_CTRL_CMD_GPU_GET_ACTIVE_DEVICE_IDS, NV0000_CTRL_GPU_GET_ACTIVE_DEVICE_IDS_PARAMS) ANSWER(card->gpus, GPU_ID(0), ~0u, ~0u, GPU_ID(1), ~0u, ~0u);
#endif
    CONTROL(NV2080_CTRL_CMD_TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO, NV2080_CTRL_TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO_PARAMS)
        for (uint32_t i = 0; i < p->sampleCount; i++) p->samples[i].gpuTime = wall_ns(), p->samples[i].cpuTime = wall_ns() / 1000;
    CONTROL(NV0041_CTRL_CMD_GET_SURFACE_INFO, NV0041_CTRL_GET_SURFACE_INFO_PARAMS) {
        struct memory *memory = &card->memories[object->memory];
        uint32_t page = memory->size % (2 * MIB) ? NVOS32_ATTR_PAGE_SIZE_4KB : NVOS32_ATTR_PAGE_SIZE_HUGE;
        uint32_t info[] = {[7] = memory->size / (4 * KIB), DRF_NUM(OS32, _ATTR, _PAGE_SIZE, page), memory->video ? 2 : 1};
        fill(gpu, p->surfaceInfoList, p->surfaceInfoListSize, info, COUNT(info));
    }
    CONTROL(NV0041_CTRL_CMD_GET_MEM_PAGE_SIZE, NV0041_CTRL_GET_MEM_PAGE_SIZE_PARAMS)
        p->pageSize = card->memories[object->memory].size % (2 * MIB) ? 4 * KIB : 2 * MIB;

    CONTROL(NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN, NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS)
        p->workSubmitToken = channel_id(object->client, object->handle);
    return NV_OK;
    case 0xc36f0101: /* the same, by a later channel class's number */
        return rm_control(object, NV906F_CTRL_GET_CLASS_ENGINEID, parameters, size);
    CONTROL(NV906F_CTRL_GET_CLASS_ENGINEID, NV906F_CTRL_GET_CLASS_ENGINEID_PARAMS) {
        struct object *found = object_find(object->client, p->hObject);
        if (!found) return NV_ERR_OBJECT_NOT_FOUND;
        p->classEngineID = p->classID = found->class;
        p->engineID = found->class == 0xc7b5 ? 9 : 1;
    }
    return NV_OK;

    /* Controls with no open header; the answers are from public traces. */
    case 0x20808162: return ANSWER(1), NV_OK;
    case 0x20802209: return ANSWER(5), NV_OK;
    case 0x20809001: return ANSWER(0x03fc007f, 0), NV_OK;
    case 0x20809009: return ANSWER(0, 0xd), NV_OK;
    case 0x20809064: return ANSWER(0, 2, 1, 1, 1, 100, 4, 16, 1, 100), NV_OK;
    case 0x2080a001: return ANSWER(1, 5, 2, 0x11), NV_OK;
    }
    unknown("control", command);
    return NV_ERR_NOT_SUPPORTED;
}
