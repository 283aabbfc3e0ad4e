/* The resource manager's ioctls, on /dev/nvidiactl and /dev/nvidia0. */
#include "mock.h"

#include <errno.h>
#include <unistd.h>

#include "nv-ioctl.h"
#include "nv-ioctl-numa.h"
#include "nv_escape.h"
#include "nv-unix-nvos-params-wrappers.h"
#include "alloc/alloc_channel.h"
#include "class/cl0005.h"
#include "class/cl00de.h"

enum {
    CLASS_DEVICE = 0x80, CLASS_CLIENT = 0x41, CLASS_SYSTEM_MEMORY = 0x3e, CLASS_VIDEO_MEMORY = 0x40, CLASS_REGISTERED_MEMORY = 0x71,
    CLASS_EVENT = 0x05, CLASS_OS_EVENT = 0x79, CLASS_VIRTUAL_MEMORY = 0x50a0, CLASS_ADDRESS_SPACE = 0x90f1,
    CLASS_SHARED_DATA = 0xde, CLASS_CHANNEL = 0xc56f, CLASS_CONTEXT_SHARE = 0x9067,
};

static bool is_doorbell(uint32_t class) { return class == 0xc361 || class == 0xc461 || class == 0xc561; }

/* The page in which RM shows free memory without an ioctl. */
void rm_publish(void) {
#if DRIVER_MAJOR >= 550
    EACH_OBJECT(object) {
        if (object->class != CLASS_SHARED_DATA) continue;
        NV00DE_SHARED_DATA *data = (void *)memory_view(object->memory);
#if DRIVER_MAJOR == 550
        data->totalPmaMemory = CARD_HEAP;
        data->freePmaMemory = CARD_HEAP - card->video_used[object->gpu];
#else
        data->pmaMemoryInfo = (RUSD_PMA_MEMORY_INFO){now_ns(), CARD_HEAP, CARD_HEAP - card->video_used[object->gpu]};
#endif
    }
#endif
}

static uint32_t fresh_handle(void) { return 0xcaf00000 + (++card->next_client & 0xfffff); }

/* RM rounds to the page size, which by default is the largest that the request fills. */
static NV_STATUS back(struct object *model, const char *via, uint32_t flags, NvU32 *attr, NvU64 *size, NvU64 *offset) {
    static uint64_t next_virtual = 0x7000000000;
    if (!*size) return NV_ERR_INVALID_ARGUMENT;
    if (flags & NVOS32_ALLOC_FLAGS_VIRTUAL) {
        model->class = CLASS_VIRTUAL_MEMORY;
        if (!(flags & NVOS32_ALLOC_FLAGS_FIXED_ADDRESS_ALLOCATE))
            *offset = next_virtual, next_virtual += ROUND_UP(*size, 2 * MIB);
        return NV_OK;
    }
    bool video = model->class == CLASS_VIDEO_MEMORY;
    uint32_t page = DRF_VAL(OS32, _ATTR, _PAGE_SIZE, *attr);
    uint64_t asked = *size;
    if (page == NVOS32_ATTR_PAGE_SIZE_DEFAULT)
        page = !video || asked < 64 * KIB ? NVOS32_ATTR_PAGE_SIZE_4KB
               : asked < 2 * MIB          ? NVOS32_ATTR_PAGE_SIZE_BIG : NVOS32_ATTR_PAGE_SIZE_HUGE;
    uint64_t unit = page == NVOS32_ATTR_PAGE_SIZE_HUGE ? 2 * MIB : page == NVOS32_ATTR_PAGE_SIZE_BIG ? 64 * KIB : 4 * KIB;
    model->memory = asked < 1ull << 42 ? memory_new(ROUND_UP(asked, unit), video, model->gpu) : 0;
    if (video)
        LOG(1, "video +%.3f MiB = %.3f%s by %s, asked %#lx, flags %#x attr %#x", (double)ROUND_UP(asked, unit) / MIB,
            (double)card->video_used[model->gpu] / MIB, model->memory ? "" : " REFUSED", via, asked, flags, *attr);
    if (!model->memory) return NV_ERR_NO_MEMORY;
    *size = ROUND_UP(asked, unit);
    *attr = FLD_SET_DRF_NUM(OS32, _ATTR, _PAGE_SIZE, page, *attr);
    *offset = card->memories[model->memory].offset;
    return NV_OK;
}

static NV_STATUS start_object(struct object *model, uint32_t client, uint32_t parent, NvHandle *handle, uint32_t class) {
    struct object *root = object_find(client, client);
    if (!root) return NV_ERR_INVALID_CLIENT;
    if (!object_find(client, parent)) return NV_ERR_INVALID_OBJECT_PARENT;
    if (!*handle) *handle = fresh_handle();
    if (object_find(client, *handle)) return NV_ERR_INSERT_DUPLICATE_NAME;
    *model = (struct object){client, *handle, parent, class, root->file, .pid = root->pid, .allocator = true};
    model->gpu = object_find(client, parent)->gpu;
    return NV_OK;
}

static NV_STATUS allocate(uint32_t file, NVOS21_PARAMETERS *call) {
    struct object model;
    uint32_t class = call->hClass;
    void *parameters = call->pAllocParms;
    if (class <= 1 || class == CLASS_CLIENT) {
        uint32_t client = call->hObjectNew = 0xc1d00000 + (++card->next_client & 0xfffff);
        /* Kernel 550 keeps the id of the thread that made a client; NVMOCK_TID lists that one. */
        object_new((struct object){client, client, 0, CLASS_CLIENT, file, .pid = getenv("NVMOCK_TID") ? gettid() : getpid()});
        return NV_OK;
    }
    NV_STATUS status = start_object(&model, call->hRoot, call->hObjectParent, &call->hObjectNew, class);
    if (status) return status;
    if (class == CLASS_SYSTEM_MEMORY || class == CLASS_VIDEO_MEMORY || class == CLASS_VIRTUAL_MEMORY) {
        NV_MEMORY_ALLOCATION_PARAMS *p = parameters;
        if ((status = back(&model, "RM_ALLOC", p->flags, &p->attr, &p->size, &p->offset))) return status;
        p->limit = p->size - 1;
    } else if (is_doorbell(class) || class == CLASS_SHARED_DATA) {
        model.memory = memory_new(64 * KIB, false, 0);
    } else if (class == CLASS_DEVICE) {
        model.gpu = parameters ? *(uint32_t *)parameters : 0;
    } else if (class == CLASS_ADDRESS_SPACE) {
        NV_VASPACE_ALLOCATION_PARAMETERS *p = parameters;
        p->vaBase = p->vaBase ?: 0x4000000;
        p->vaSize = p->vaSize ?: (1ull << 49) - p->vaBase;
    } else if (class == CLASS_CONTEXT_SHARE) {
        static uint32_t taken;
        ((NV_CTXSHARE_ALLOCATION_PARAMETERS *)parameters)->subctxId = 63 - taken++ % 62;
    }
    struct object *object = object_new(model);
    if (is_doorbell(class)) engine_clock_page(memory_view(object->memory));
    if (class == CLASS_OS_EVENT || class == CLASS_EVENT) {
        NV0005_ALLOC_PARAMETERS *p = parameters;
        LOG(2, "  event on %#x, index %#x, data %p", p->hSrcResource, p->notifyIndex, p->data);
        if (p->notifyIndex & NV01_EVENT_NONSTALL_INTR) engine_listen(object, (intptr_t)p->data);
    }
    if (class == CLASS_CHANNEL) {
        NV_CHANNEL_ALLOC_PARAMS *p = parameters;
        struct object *userd = object_find(call->hRoot, p->hUserdMemory[0]);
        if (!userd) return object_free(object), NV_ERR_NOT_SUPPORTED;
        /* A channel keeps its USERD alive, as in RM: a checkpoint frees that memory first. */
        card->memories[object->memory = userd->memory].references++;
        p->cid = channel_new(object, p->gpFifoOffset, p->gpFifoEntries, memory_view(userd->memory) + p->userdOffset[0]);
    }
    return NV_OK;
}

static void register_host(struct object *model, void *address, uint64_t size) {
    model->memory = memory_new(size, false, 0);
    card->memories[model->memory].host_address = (uintptr_t)address;
}

static NV_STATUS allocate_memory(nv_ioctl_nvos02_parameters_with_fd *call) {
    NVOS02_PARAMETERS *p = &call->params;
    struct object model;
    NV_STATUS status = start_object(&model, p->hRoot, p->hObjectParent, &p->hObjectNew, p->hClass);
    if (status) return status;
    if (p->hClass == CLASS_REGISTERED_MEMORY) register_host(&model, p->pMemory, p->limit + 1);
    else if (p->hClass == CLASS_SYSTEM_MEMORY) model.memory = memory_new(ROUND_UP(p->limit + 1, 4 * KIB), false, 0);
    else return NV_ERR_NOT_SUPPORTED;
    object_new(model);
    uint32_t file = file_of(call->fd);
    if (file) card->files[file].map_memory = model.memory, card->files[file].map_offset = 0;
    return NV_OK;
}

static NV_STATUS heap_control(NVOS32_PARAMETERS *call) {
    struct object model;
    NV_STATUS status = NV_OK;
    struct object *parent = object_find(call->hRoot, call->hObjectParent);
    uint64_t *used = &card->video_used[parent ? parent->gpu : 0];
    if (call->function == NVOS32_FUNCTION_ALLOC_SIZE) {
        __auto_type p = &call->data.AllocSize;
        bool video = DRF_VAL(OS32, _ATTR, _LOCATION, p->attr) == NVOS32_ATTR_LOCATION_VIDMEM;
        if (!(p->flags & NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED)) p->hMemory = 0;
        status = start_object(&model, call->hRoot, call->hObjectParent, &p->hMemory,
                              video ? CLASS_VIDEO_MEMORY : CLASS_SYSTEM_MEMORY)
                     ?: back(&model, "VID_HEAP_CONTROL", p->flags, &p->attr, &p->size, &p->offset);
        if (!status) object_new(model), p->limit = p->size - 1;
        LOG(2, "  memory %#x, size %#llx, video %d", p->hMemory, p->size, video);
    } else if (call->function == NVOS32_FUNCTION_ALLOC_OS_DESCRIPTOR) {
        __auto_type p = &call->data.AllocOsDesc;
        status = start_object(&model, call->hRoot, call->hObjectParent, &p->hMemory, CLASS_REGISTERED_MEMORY);
        if (!status) register_host(&model, p->descriptor, p->limit + 1), object_new(model);
    } else if (call->function == NVOS32_FUNCTION_INFO) {
        reap();
        call->data.Info.size = CARD_HEAP - *used;
    } else {
        unknown("heap", call->function);
        status = NV_ERR_NOT_SUPPORTED;
    }
    call->total = CARD_HEAP;
    call->free = CARD_HEAP - *used;
    return status;
}

static NV_STATUS map_memory(nv_ioctl_nvos33_parameters_with_fd *call) {
    struct object *object = object_find(call->params.hClient, call->params.hMemory);
    uint32_t file = file_of(call->fd);
    if (!object || !object->memory || !file) return NV_ERR_INVALID_OBJECT_HANDLE;
    card->files[file].map_memory = object->memory;
    card->files[file].map_offset = call->params.offset;
    call->params.pLinearAddress = (void *)(0x3800000000 + card->memories[object->memory].offset + call->params.offset);
    return NV_OK;
}

static NV_STATUS duplicate(NVOS55_PARAMETERS *p) {
    struct object model, *source = object_find(p->hClientSrc, p->hObjectSrc);
    if (!source) return NV_ERR_OBJECT_NOT_FOUND;
    NV_STATUS status = start_object(&model, p->hClient, p->hParent, &p->hObject, source->class);
    model.memory = source->memory;
    model.allocator = false;
    if (!status) object_new(model);
    return status;
}

static const char *hex(const void *data, size_t size) {
    static char text[400];
    const uint32_t *words = data;
    size_t count = MIN(size / 4, 32), used = 0;
    while (count && !words[count - 1]) count--;
    text[0] = 0;
    for (size_t i = 0; i < count; i++) used += sprintf(text + used, " %x", words[i]);
    return text;
}

int rm_ioctl(uint32_t file, unsigned number, size_t size, void *argument) {
    switch (number) {
    case NV_ESC_IOCTL_XFER_CMD: {
        nv_ioctl_xfer_t *p = argument;
        return rm_ioctl(file, p->cmd, p->size, p->ptr);
    }
    case NV_ESC_CHECK_VERSION_STR: { /* as rm_perform_version_check() */
        nv_ioctl_rm_api_version_t *p = argument;
        size_t length = p->cmd == NV_RM_API_VERSION_CMD_RELAXED ? 4 : sizeof DRIVER_VERSION;
        bool accepted = p->cmd == NV_RM_API_VERSION_CMD_QUERY || !strncmp(p->versionString, DRIVER_VERSION, length);
        LOG(2, "version check %u for '%s': %d", p->cmd, p->versionString, accepted);
        p->reply = NV_RM_API_VERSION_REPLY_RECOGNIZED;
        strcpy(p->versionString, DRIVER_VERSION);
        return accepted ? 0 : EINVAL;
    }
    case NV_ESC_CARD_INFO:
        memset(argument, 0, size);
        for (uint32_t gpu = 0; gpu < card->gpus; gpu++) ((nv_ioctl_card_info_t *)argument)[gpu] = (nv_ioctl_card_info_t){
            .valid = true, .pci_info = {.bus = PCI_BUS(gpu), .vendor_id = 0x10de, .device_id = PCI_DEVICE_ID},
            .gpu_id = GPU_ID(gpu), .minor_number = gpu, .reg_address = 0xc0000000, .reg_size = 16 * MIB,
            .fb_address = 0x3800000000, .fb_size = 256 * MIB};
        return 0;
    case NV_ESC_NUMA_INFO:
        memset(argument, 0, size);
        ((nv_ioctl_numa_info_t *)argument)->nid = -1;
        return 0;
    case NV_ESC_ALLOC_OS_EVENT:
    case NV_ESC_FREE_OS_EVENT:
        return ((nv_ioctl_alloc_os_event_t *)argument)->Status = NV_OK;
    case NV_ESC_STATUS_CODE:
        return ((nv_ioctl_status_code_t *)argument)->status = NV_OK;
    case NV_IOCTL_BASE + 18: /* WAIT_OPEN_COMPLETE */
        memset(argument, 0, size);
        return 0;
    case NV_ESC_SYS_PARAMS:
    case NV_ESC_REGISTER_FD:
    case NV_ESC_ATTACH_GPUS_TO_FD:
        return 0;
    case NV_ESC_RM_ALLOC: {
        NVOS21_PARAMETERS *p = argument;
        NV_STATUS status = allocate(file, p);
        if (size == sizeof(NVOS64_PARAMETERS)) ((NVOS64_PARAMETERS *)argument)->status = status;
        else p->status = status;
        LOG(2, "alloc class %#x: %#x under %#x, status %#x", p->hClass, p->hObjectNew, p->hObjectParent, status);
        return 0;
    }
    case NV_ESC_RM_ALLOC_MEMORY: {
        NVOS02_PARAMETERS *p = argument;
        p->status = allocate_memory(argument);
        LOG(2, "alloc memory class %#x: %#x, limit %#llx, status %#x", p->hClass, p->hObjectNew, p->limit, p->status);
        return 0;
    }
    case NV_ESC_RM_VID_HEAP_CONTROL: {
        NVOS32_PARAMETERS *p = argument;
        p->status = heap_control(p);
        LOG(2, "heap function %u, status %#x", p->function, p->status);
        return 0;
    }
    case NV_ESC_RM_FREE: {
        NVOS00_PARAMETERS *p = argument;
        struct object *object = object_find(p->hRoot, p->hObjectOld);
        LOG(2, "free %#x, class %#x", p->hObjectOld, object ? object->class : 0);
        if (object) object_free(object);
        p->status = object ? NV_OK : NV_ERR_OBJECT_NOT_FOUND;
        return 0;
    }
    case NV_ESC_RM_CONTROL: {
        NVOS54_PARAMETERS *p = argument;
        struct object *object = object_find(p->hClient, p->hObject);
        p->status = object ? rm_control(object, p->cmd, p->params, p->paramsSize) : NV_ERR_INVALID_OBJECT_HANDLE;
        LOG(2, "control %#x size %u, status %#x:%s", p->cmd, p->paramsSize, p->status, hex(p->params, p->paramsSize));
        return 0;
    }
    case NV_ESC_RM_MAP_MEMORY: {
        NVOS33_PARAMETERS *p = argument;
        p->status = map_memory(argument);
        LOG(2, "map %#x +%#llx length %#llx, status %#x", p->hMemory, p->offset, p->length, p->status);
        return 0;
    }
    case NV_ESC_RM_DUP_OBJECT: {
        NVOS55_PARAMETERS *p = argument;
        p->status = duplicate(p);
        LOG(2, "dup %#x of %#x as %#x, status %#x", p->hObjectSrc, p->hClientSrc, p->hObject, p->status);
        return 0;
    }
    case NV_ESC_RM_UNMAP_MEMORY:
        return ((NVOS34_PARAMETERS *)argument)->status = NV_OK;
    case NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO:
        return ((NVOS56_PARAMETERS *)argument)->status = NV_OK;
    case NV_ESC_RM_SHARE:
        return ((NVOS57_PARAMETERS *)argument)->status = NV_OK;
    case NV_ESC_RM_GET_EVENT_DATA:
        ((NVOS41_PARAMETERS *)argument)->status = NV_ERR_OPERATING_SYSTEM;
        return 0;
    case NV_ESC_RM_ACCESS_REGISTRY:
        ((NVOS38_PARAMETERS *)argument)->status = NV_ERR_OBJECT_NOT_FOUND;
        return 0;
    }
    unknown("ioctl", number);
    return EINVAL;
}
