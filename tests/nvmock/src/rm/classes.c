/* Making an object of each class. */
#include "gpu/gpu.h"
#include "rm/rm.h"

#include <unistd.h>

#include <alloc/alloc_channel.h>
#include <class/cl0005.h>
#include <class/cl0080.h>
#include <class/clc361.h>

enum { FIRST_CLIENT = 0xc1d00000, FIRST_HANDLE = 0xcaf00000, HANDLE_RANGE = 0x100000 };

/* A handle that is not in use: in that client, or as a client of its own if that is 0. */
static uint32_t fresh_handle(uint32_t client)
{
    for (;;) {
        uint32_t first = client ? FIRST_HANDLE : FIRST_CLIENT;
        uint32_t handle = first + ++state->handles_made % HANDLE_RANGE;
        if (!object_find(client ? client : handle, handle))
            return handle;
    }
}

bool is_doorbell(uint32_t class)
{
    return class == VOLTA_USERMODE_A || class == TURING_USERMODE_A || class == AMPERE_USERMODE_A;
}

/* Checks a new object's place in the tree, and describes it in `model`. */
NV_STATUS rm_place(struct object *model, uint32_t client, uint32_t parent, NvHandle *handle,
                   uint32_t class)
{
    const struct object *root = object_find(client, client), *above = object_find(client, parent);
    if (!root)
        return NV_ERR_INVALID_CLIENT;
    if (!above)
        return NV_ERR_INVALID_OBJECT_PARENT;
    if (!*handle)
        *handle = fresh_handle(client);
    else if (object_find(client, *handle))
        return NV_ERR_INSERT_DUPLICATE_NAME;
    *model = (struct object){.client = client,
                             .handle = *handle,
                             .parent = parent,
                             .class = class,
                             .file = root->file,
                             .gpu = above->gpu,
                             .pid = root->pid};
    return NV_OK;
}

NV_STATUS rm_duplicate(const struct object *source, uint32_t client, uint32_t parent,
                       NvHandle *handle)
{
    struct object model;
    NV_STATUS status = rm_place(&model, client, parent, handle, source->class);
    if (status)
        return status;
    model.memory = source->memory;
    model.duplicate = true;
    object_new(model);
    return NV_OK;
}

static uint32_t new_client(uint32_t file)
{
    uint32_t client = fresh_handle(0);
    /* Kernel 550 keeps the id of the thread that made a client; NVMOCK_TID lists that one. */
    pid_t pid = setting("NVMOCK_TID", 0) ? gettid() : getpid();
    object_new((struct object){
        .client = client, .handle = client, .class = NV01_ROOT_CLIENT, .file = file, .pid = pid});
    return client;
}

static NV_STATUS new_device(struct object model, void *parameters)
{
    const NV0080_ALLOC_PARAMETERS *p = parameters;
    model.gpu = p ? p->deviceId : 0;
    if (model.gpu >= state->gpus)
        return NV_ERR_INVALID_ARGUMENT;
    object_new(model);
    return NV_OK;
}

static NV_STATUS new_memory(struct object model, void *parameters)
{
    NV_MEMORY_ALLOCATION_PARAMS *p = parameters;
    NV_STATUS status = rm_back(&model, p->flags, &p->attr, &p->size, &p->offset);
    if (status)
        return status;
    p->limit = p->size - 1;
    object_new(model);
    return NV_OK;
}

/* A page that RM fills, and the process maps. */
static NV_STATUS new_page(struct object model, void *parameters)
{
    (void)parameters;
    model.memory = memory_new((struct memory){.size = NVC361_NV_USERMODE__SIZE});
    const struct object *object = object_new(model);
    if (is_doorbell(object->class))
        engine_show_time(object, memory_view(object->memory));
    return NV_OK;
}

static NV_STATUS new_address_space(struct object model, void *parameters)
{
    NV_VASPACE_ALLOCATION_PARAMETERS *p = parameters;
    if (!p->vaBase)
        p->vaBase = 64 * MIB;
    if (!p->vaSize)
        p->vaSize = (1ul << 49) - p->vaBase;
    object_new(model);
    return NV_OK;
}

static NV_STATUS new_context_share(struct object model, void *parameters)
{
    enum { SUBCONTEXTS = 64, RESERVED = 2 };
    static uint32_t taken;
    NV_CTXSHARE_ALLOCATION_PARAMETERS *p = parameters;
    p->subctxId = SUBCONTEXTS - 1 - taken++ % (SUBCONTEXTS - RESERVED);
    object_new(model);
    return NV_OK;
}

static NV_STATUS new_event(struct object model, void *parameters)
{
    const NV0005_ALLOC_PARAMETERS *p = parameters;
    const struct object *object = object_new(model);
    LOG(LOG_IOCTLS, "  event on %#x, index %#x, data %p", p->hSrcResource, p->notifyIndex, p->data);
    if (p->notifyIndex & NV01_EVENT_NONSTALL_INTR)
        engine_listen(object, (int)(intptr_t)p->data);
    return NV_OK;
}

static NV_STATUS new_channel(struct object model, void *parameters)
{
    NV_CHANNEL_ALLOC_PARAMS *p = parameters;
    const struct object *userd = object_find(model.client, p->hUserdMemory[0]);
    if (!userd || !userd->memory)
        return NV_ERR_NOT_SUPPORTED;
    if (!p->gpFifoEntries)
        return NV_ERR_INVALID_ARGUMENT;
    /* A channel keeps its USERD alive, as in RM: a checkpoint frees that memory first. */
    model.memory = userd->memory;
    char *control = memory_view(userd->memory) + p->userdOffset[0];
    p->cid = engine_add_channel(object_new(model), p->gpFifoOffset, p->gpFifoEntries, control);
    return NV_OK;
}

static bool has_graphics_context(const struct object *owner)
{
    for (struct object *object = NULL; (object = object_after(object));)
        if (object->client == owner->client && object->parent == owner->handle &&
            object->class == KERNEL_GRAPHICS_CONTEXT)
            return true;
    return false;
}

/* As kgrctxAllocCtxBuffers(): a channel group's first compute object brings the context's buffers,
 * whose size no request names. They belong to an object of RM's own, which ends with the group. */
static NV_STATUS new_compute_object(struct object model, void *parameters)
{
    (void)parameters;
    uint64_t size = (uint64_t)setting("NVMOCK_CONTEXT_OVERHEAD", 0);
    const struct object *channel = object_find(model.client, model.parent);
    const struct object *owner = object_find(model.client, channel->parent);
    if (!owner || owner->class != KEPLER_CHANNEL_GROUP_A)
        owner = channel;
    if (size && !has_graphics_context(owner)) {
        struct object context = model;
        context.handle = fresh_handle(model.client);
        context.parent = owner->handle;
        context.class = KERNEL_GRAPHICS_CONTEXT;
        context.memory = memory_new((struct memory){.size = size, .video = true, .gpu = model.gpu});
        if (!context.memory)
            return NV_ERR_NO_MEMORY;
        object_new(context);
    }
    object_new(model);
    return NV_OK;
}

/* An object of a class with no function here is only a place in the tree. */
static const struct class {
    uint32_t number;
    NV_STATUS (*make)(struct object model, void *parameters);
    bool needs_parameters;
} classes[] = {
    {AMPERE_CHANNEL_GPFIFO_A, new_channel, true},
    {AMPERE_COMPUTE_B, new_compute_object, false},
    {AMPERE_DMA_COPY_B, NULL, false},
    {AMPERE_USERMODE_A, new_page, false},
    {FERMI_CONTEXT_SHARE_A, new_context_share, true},
    {FERMI_VASPACE_A, new_address_space, true},
    {GF100_SUBDEVICE_INFOROM, NULL, false},
    {GT200_DEBUGGER, NULL, false},
    {KEPLER_CHANNEL_GROUP_A, NULL, false},
    {NV01_DEVICE_0, new_device, false},
    {NV01_EVENT, new_event, true},
    {NV01_EVENT_OS_EVENT, new_event, true},
    {NV01_MEMORY_LOCAL_USER, new_memory, true},
    {NV01_MEMORY_SYSTEM, new_memory, true},
    {NV04_DISPLAY_COMMON, NULL, false},
    {NV2081_BINAPI, NULL, false},
    {NV20_SUBDEVICE_0, NULL, false},
    {NV50_MEMORY_VIRTUAL, new_memory, true},
    {NV_CONFIDENTIAL_COMPUTE, NULL, false},
    {RM_USER_SHARED_DATA, new_page, false},
    {TURING_USERMODE_A, new_page, false},
    {VOLTA_USERMODE_A, new_page, false},
};

static NV_STATUS construct(const struct class *class, NVOS21_PARAMETERS *call)
{
    struct object model;
    if (class->needs_parameters && !call->pAllocParms)
        return NV_ERR_INVALID_ARGUMENT;
    NV_STATUS status =
        rm_place(&model, call->hRoot, call->hObjectParent, &call->hObjectNew, call->hClass);
    if (status)
        return status;
    if (class->make)
        return class->make(model, call->pAllocParms);
    object_new(model);
    return NV_OK;
}

NV_STATUS rm_allocate(uint32_t file, NVOS21_PARAMETERS *call)
{
    uint32_t number = call->hClass;
    if (number == NV01_ROOT || number == NV01_ROOT_NON_PRIV || number == NV01_ROOT_CLIENT) {
        call->hObjectNew = new_client(file);
        return NV_OK;
    }
    for (size_t i = 0; i < COUNT(classes); i++)
        if (classes[i].number == number)
            return construct(&classes[i], call);
    unknown_request("class", number);
    return NV_ERR_INVALID_CLASS; /* as rmapiGetClassAllocParamSize() */
}
