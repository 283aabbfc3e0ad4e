/* Each of the resource manager's ioctls. Most give their result in the argument's status. */
#include "rm/rm.h"

#include <errno.h>

#include <nv-ioctl-numa.h>
#include <nv-ioctl.h>
#include <nv_escape.h>

/* As rm_perform_version_check(). */
static int check_version(nv_ioctl_rm_api_version_t *p)
{
    size_t length = p->cmd == NV_RM_API_VERSION_CMD_RELAXED ? strcspn(DRIVER_VERSION, ".") + 1
                                                            : sizeof DRIVER_VERSION;
    bool accepted =
        p->cmd == NV_RM_API_VERSION_CMD_QUERY || !strncmp(p->versionString, DRIVER_VERSION, length);
    LOG(LOG_IOCTLS, "version check %u for '%s': %d", p->cmd, p->versionString, accepted);
    p->reply = NV_RM_API_VERSION_REPLY_RECOGNIZED;
    strcpy(p->versionString, DRIVER_VERSION);
    return accepted ? 0 : EINVAL;
}

static int list_cards(nv_ioctl_card_info_t *cards, size_t size)
{
    if (size < state->gpus * sizeof *cards)
        return EINVAL;
    memset(cards, 0, size);
    for (uint32_t gpu = 0; gpu < state->gpus; gpu++)
        cards[gpu] = (nv_ioctl_card_info_t){
            .valid = true,
            .pci_info.bus = PCI_BUS(gpu),
            .pci_info.vendor_id = PCI_VENDOR_ID,
            .pci_info.device_id = PCI_DEVICE_ID,
            .gpu_id = GPU_ID(gpu),
            .minor_number = gpu,
            .reg_address = REGISTERS_ADDRESS,
            .reg_size = REGISTERS_BYTES,
            .fb_address = BAR1_ADDRESS,
            .fb_size = BAR1_BYTES,
        };
    return 0;
}

/* The two forms of the request begin alike. */
static int allocate(uint32_t file, NVOS21_PARAMETERS *p, size_t size)
{
    if (size != sizeof(NVOS21_PARAMETERS) && size != sizeof(NVOS64_PARAMETERS))
        return EINVAL;
    NV_STATUS status = rm_allocate(file, p);
    if (size == sizeof(NVOS64_PARAMETERS))
        ((NVOS64_PARAMETERS *)p)->status = status;
    else
        p->status = status;
    LOG(LOG_IOCTLS, "alloc class %#x: %#x under %#x, status %#x", p->hClass, p->hObjectNew,
        p->hObjectParent, status);
    return 0;
}

static int allocate_memory(nv_ioctl_nvos02_parameters_with_fd *call)
{
    NVOS02_PARAMETERS *p = &call->params;
    p->status = rm_allocate_memory(call);
    LOG(LOG_IOCTLS, "alloc memory class %#x: %#x, limit %#llx, status %#x", p->hClass,
        p->hObjectNew, p->limit, p->status);
    return 0;
}

static int heap_control(NVOS32_PARAMETERS *p)
{
    p->status = rm_heap_control(p);
    LOG(LOG_IOCTLS, "heap function %u, status %#x", p->function, p->status);
    return 0;
}

static int free_object(NVOS00_PARAMETERS *p)
{
    struct object *object = object_find(p->hRoot, p->hObjectOld);
    LOG(LOG_IOCTLS, "free %#x, class %#x", p->hObjectOld, object ? object->class : 0);
    if (object)
        object_free(object);
    p->status = object ? NV_OK : NV_ERR_OBJECT_NOT_FOUND;
    return 0;
}

static int control(NVOS54_PARAMETERS *p)
{
    p->status = rm_control(p);
    LOG(LOG_IOCTLS, "control %#x size %u, status %#x:%s", p->cmd, p->paramsSize, p->status,
        hex(p->params, p->paramsSize));
    return 0;
}

static int map_memory(nv_ioctl_nvos33_parameters_with_fd *call)
{
    NVOS33_PARAMETERS *p = &call->params;
    p->status = rm_map_memory(call);
    LOG(LOG_IOCTLS, "map %#x +%#llx length %#llx, status %#x", p->hMemory, p->offset, p->length,
        p->status);
    return 0;
}

static int duplicate(NVOS55_PARAMETERS *p)
{
    const struct object *source = object_find(p->hClientSrc, p->hObjectSrc);
    p->status = source ? rm_duplicate(source, p->hClient, p->hParent, &p->hObject)
                       : NV_ERR_OBJECT_NOT_FOUND;
    LOG(LOG_IOCTLS, "dup %#x of %#x as %#x, status %#x", p->hObjectSrc, p->hClientSrc, p->hObject,
        p->status);
    return 0;
}

int rm_ioctl(uint32_t file, uint32_t number, size_t size, void *argument)
{
    if (size && !argument)
        return EFAULT;
    switch (number) {
    case NV_ESC_IOCTL_XFER_CMD: {
        const nv_ioctl_xfer_t *p = argument;
        return size == sizeof *p ? rm_ioctl(file, p->cmd, p->size, p->ptr) : EINVAL;
    }
    case NV_ESC_CHECK_VERSION_STR:
        return check_version(argument);
    case NV_ESC_CARD_INFO:
        return list_cards(argument, size);
    case NV_ESC_RM_ALLOC:
        return allocate(file, argument, size);
    case NV_ESC_RM_ALLOC_MEMORY:
        return allocate_memory(argument);
    case NV_ESC_RM_VID_HEAP_CONTROL:
        return heap_control(argument);
    case NV_ESC_RM_FREE:
        return free_object(argument);
    case NV_ESC_RM_CONTROL:
        return control(argument);
    case NV_ESC_RM_MAP_MEMORY:
        return map_memory(argument);
    case NV_ESC_RM_DUP_OBJECT:
        return duplicate(argument);
    case NV_ESC_NUMA_INFO:
        memset(argument, 0, size);
        ((nv_ioctl_numa_info_t *)argument)->nid = -1;
        return 0;
#ifdef NV_ESC_WAIT_OPEN_COMPLETE
    case NV_ESC_WAIT_OPEN_COMPLETE:
        memset(argument, 0, size);
        return 0;
#endif
    case NV_ESC_ALLOC_OS_EVENT:
    case NV_ESC_FREE_OS_EVENT:
        ((nv_ioctl_alloc_os_event_t *)argument)->Status = NV_OK;
        return 0;
    case NV_ESC_STATUS_CODE:
        ((nv_ioctl_status_code_t *)argument)->status = NV_OK;
        return 0;
    case NV_ESC_RM_UNMAP_MEMORY:
        ((NVOS34_PARAMETERS *)argument)->status = NV_OK;
        return 0;
    case NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO:
        ((NVOS56_PARAMETERS *)argument)->status = NV_OK;
        return 0;
    case NV_ESC_RM_SHARE:
        ((NVOS57_PARAMETERS *)argument)->status = NV_OK;
        return 0;
    case NV_ESC_RM_GET_EVENT_DATA:
        ((NVOS41_PARAMETERS *)argument)->status = NV_ERR_OPERATING_SYSTEM;
        return 0;
    case NV_ESC_RM_ACCESS_REGISTRY:
        ((NVOS38_PARAMETERS *)argument)->status = NV_ERR_OBJECT_NOT_FOUND;
        return 0;
    case NV_ESC_SYS_PARAMS:
    case NV_ESC_REGISTER_FD:
    case NV_ESC_ATTACH_GPUS_TO_FD:
        return 0;
    default:
        unknown_request("ioctl", number);
        return EINVAL; /* as nvidia_ioctl(), when RmIoctl() fails */
    }
}
