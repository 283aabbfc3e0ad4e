/* The requests that take, register and map memory. */
#include "rm/rm.h"

#include <class/cl00de.h>

#define LARGEST_REQUEST (1ul << 42)

/* A test sets this in a process, and then all its requests for video memory meet a full card. */
EXPORT void nvmock_refuse_video(int refuse)
{
    refuse_video = refuse;
}

/* The page in which RM shows free memory without an ioctl. */
void rm_publish(void)
{
#if DRIVER_MAJOR >= 550
    for (struct object *object = NULL; (object = object_after(object));) {
        if (object->class != RM_USER_SHARED_DATA)
            continue;
        NV00DE_SHARED_DATA *data = (void *)memory_view(object->memory);
        data->totalPmaMemory = CARD_HEAP;
        data->freePmaMemory = memory_free_on(object->gpu);
    }
#endif
}

/* The default page is the largest that the request fills. */
static uint32_t page_kind(uint32_t attr, uint64_t size, bool video)
{
    uint32_t asked = REF_VAL(NVOS32_ATTR_PAGE_SIZE, attr);
    if (asked != NVOS32_ATTR_PAGE_SIZE_DEFAULT)
        return asked;
    if (!video || size < 64 * KIB)
        return NVOS32_ATTR_PAGE_SIZE_4KB;
    return size < 2 * MIB ? NVOS32_ATTR_PAGE_SIZE_BIG : NVOS32_ATTR_PAGE_SIZE_HUGE;
}

static uint64_t page_bytes(uint32_t kind)
{
    if (kind == NVOS32_ATTR_PAGE_SIZE_HUGE)
        return 2 * MIB;
    return kind == NVOS32_ATTR_PAGE_SIZE_BIG ? 64 * KIB : 4 * KIB;
}

static void reserve_addresses(uint32_t flags, uint64_t size, NvU64 *offset)
{
    static uint64_t next = 0x7000000000;
    if (flags & NVOS32_ALLOC_FLAGS_FIXED_ADDRESS_ALLOCATE)
        return;
    *offset = next;
    next += roundup(size, 2 * MIB);
}

/* Gives a new memory object its pages, and the caller their size and place. */
NV_STATUS rm_back(struct object *model, uint32_t flags, NvU32 *attr, NvU64 *size, NvU64 *offset)
{
    if (!*size)
        return NV_ERR_INVALID_ARGUMENT;
    if (flags & NVOS32_ALLOC_FLAGS_VIRTUAL) {
        model->class = NV50_MEMORY_VIRTUAL;
        reserve_addresses(flags, *size, offset);
        return NV_OK;
    }
    bool video = model->class == NV01_MEMORY_LOCAL_USER;
    uint32_t page = page_kind(*attr, *size, video);
    uint64_t bytes = roundup(*size, page_bytes(page));
    uint64_t taken = video ? roundup(bytes, 64 * KIB) : bytes; /* PMA has no smaller piece. */
    if (*size < LARGEST_REQUEST)
        model->memory =
            memory_new((struct memory){.size = taken, .video = video, .gpu = model->gpu});
    if (video)
        LOG(LOG_LEDGER, "video +%.3f MiB = %.3f%s, asked %#llx, flags %#x attr %#x",
            (double)bytes / MIB, (double)state->video[model->gpu].used / MIB,
            model->memory ? "" : " REFUSED", *size, flags, *attr);
    if (!model->memory)
        return NV_ERR_NO_MEMORY;
    *size = bytes;
    *attr = FLD_SET_REF_NUM(NVOS32_ATTR_PAGE_SIZE, page, *attr);
    *offset = state->memories[model->memory].offset;
    return NV_OK;
}

/* Host memory of `limit` + 1 bytes: the process's own at `host`, or else new. */
static NV_STATUS add_host_memory(struct object *model, void *host, uint64_t limit)
{
    if (limit >= LARGEST_REQUEST)
        return NV_ERR_NO_MEMORY;
    uint64_t size = host ? limit + 1 : roundup(limit + 1, 4 * KIB);
    model->memory = memory_new((struct memory){.size = size, .host = host});
    object_new(*model);
    return NV_OK;
}

static void prepare_mapping(uint32_t file, uint32_t memory, uint64_t offset)
{
    state->files[file].map_memory = memory;
    state->files[file].map_offset = offset;
}

NV_STATUS rm_allocate_memory(nv_ioctl_nvos02_parameters_with_fd *call)
{
    NVOS02_PARAMETERS *p = &call->params;
    bool registered = p->hClass == NV01_MEMORY_SYSTEM_OS_DESCRIPTOR;
    if (!registered && p->hClass != NV01_MEMORY_SYSTEM) {
        unknown_request("class", p->hClass);
        return NV_ERR_INVALID_CLASS; /* as RmDeprecatedAllocMemory() */
    }
    struct object model;
    NV_STATUS status = rm_place(&model, p->hRoot, p->hObjectParent, &p->hObjectNew, p->hClass);
    if (!status)
        status = add_host_memory(&model, registered ? p->pMemory : NULL, p->limit);
    uint32_t file = file_of(call->fd);
    if (!status && file)
        prepare_mapping(file, model.memory, 0);
    return status;
}

static NV_STATUS allocate_size(NVOS32_PARAMETERS *call)
{
    __auto_type p = &call->data.AllocSize;
    bool video = REF_VAL(NVOS32_ATTR_LOCATION, p->attr) == NVOS32_ATTR_LOCATION_VIDMEM;
    if (!(p->flags & NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED))
        p->hMemory = 0;
    struct object model;
    NV_STATUS status = rm_place(&model, call->hRoot, call->hObjectParent, &p->hMemory,
                                video ? NV01_MEMORY_LOCAL_USER : NV01_MEMORY_SYSTEM);
    if (!status)
        status = rm_back(&model, p->flags, &p->attr, &p->size, &p->offset);
    if (status)
        return status;
    object_new(model);
    p->limit = p->size - 1;
    LOG(LOG_IOCTLS, "  memory %#x, size %#llx, video %d", p->hMemory, p->size, video);
    return NV_OK;
}

static NV_STATUS register_host_memory(NVOS32_PARAMETERS *call)
{
    __auto_type p = &call->data.AllocOsDesc;
    struct object model;
    NV_STATUS status = rm_place(&model, call->hRoot, call->hObjectParent, &p->hMemory,
                                NV01_MEMORY_SYSTEM_OS_DESCRIPTOR);
    return status ? status : add_host_memory(&model, p->descriptor, p->limit);
}

NV_STATUS rm_heap_control(NVOS32_PARAMETERS *call)
{
    const struct object *parent = object_find(call->hRoot, call->hObjectParent);
    uint32_t gpu = parent ? parent->gpu : 0;
    NV_STATUS status = NV_OK;
    switch (call->function) {
    case NVOS32_FUNCTION_ALLOC_SIZE:
        status = allocate_size(call);
        break;
    case NVOS32_FUNCTION_ALLOC_OS_DESCRIPTOR:
        status = register_host_memory(call);
        break;
    case NVOS32_FUNCTION_INFO:
        reap();
        call->data.Info.size = memory_free_on(gpu);
        break;
    default:
        unknown_request("heap", call->function);
        return NV_ERR_INVALID_ARGUMENT; /* as RmDeprecatedVidHeapControl() */
    }
    call->total = CARD_HEAP;
    call->free = memory_free_on(gpu);
    return status;
}

NV_STATUS rm_map_memory(nv_ioctl_nvos33_parameters_with_fd *call)
{
    NVOS33_PARAMETERS *p = &call->params;
    const struct object *object = object_find(p->hClient, p->hMemory);
    uint32_t file = file_of(call->fd);
    if (!object || !object->memory || !file)
        return NV_ERR_INVALID_OBJECT_HANDLE;
    prepare_mapping(file, object->memory, p->offset);
    p->pLinearAddress = (void *)(BAR1_ADDRESS + state->memories[object->memory].offset + p->offset);
    return NV_OK;
}
