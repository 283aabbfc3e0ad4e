/* Controls that export objects to a descriptor, and import them from one. The descriptor's file
 * holds each as an object with no client, whose handle is its index. */
#include "rm/controls.h"

static struct object *exported(uint32_t file, uint32_t index)
{
    for (struct object *object = NULL; file && (object = object_after(object));)
        if (!object->client && object->file == file && object->handle == index)
            return object;
    return NULL;
}

/* A handle of 0 withdraws what was exported at that index. */
static NV_STATUS export_at(uint32_t file, uint32_t index, uint32_t client, uint32_t handle)
{
    const struct object *source = object_find(client, handle);
    if (!file || (handle && !source))
        return NV_ERR_INVALID_PARAMETER;
    struct object *old = exported(file, index);
    if (old)
        object_free(old);
    if (source)
        object_new((struct object){
            .handle = index, .class = source->class, .file = file, .memory = source->memory});
    return NV_OK;
}

/* As _initializeExportObjectFd(). An importer learns from it which card the memory is on. */
static void note_card(struct file *file, const struct call *call, uint32_t handle)
{
    const struct object *device = object_find(call->object->client, handle);
    file->export_gpu = device ? device->gpu : NV_MAX_DEVICES;
}

static void export_one(struct call *call)
{
    const NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS *p = call->parameters;
    call->status =
        export_at(file_of(p->fd), 0, call->object->client, p->object.data.rmObject.hObject);
    if (!call->status)
        note_card(&state->files[file_of(p->fd)], call, p->object.data.rmObject.hDevice);
}

static void describe_export(struct file *file, const struct call *call, uint32_t device,
                            uint16_t count, const uint8_t *metadata)
{
    note_card(file, call, device);
    file->export_count = count;
    memcpy(file->export_metadata, metadata, sizeof file->export_metadata);
}

static void export_none_yet(struct call *call)
{
    const NV0000_CTRL_OS_UNIX_CREATE_EXPORT_OBJECT_FD_PARAMS *p = call->parameters;
    uint32_t slot = file_of(p->fd);
    if (!slot || !p->maxObjects)
        call->status = NV_ERR_INVALID_PARAMETER;
    else if (state->files[slot].export_count)
        call->status = NV_ERR_STATE_IN_USE;
    else
        describe_export(&state->files[slot], call, p->hDevice, p->maxObjects, p->metadata);
}

static void export_many(struct call *call)
{
    const NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS *p = call->parameters;
    uint32_t slot = file_of(p->fd);
    struct file *file = &state->files[slot];
    if (!slot || p->numObjects > COUNT(p->objects)) {
        call->status = NV_ERR_INVALID_PARAMETER;
        return;
    }
    if (!file->export_count)
        describe_export(file, call, p->hDevice, p->maxObjects, p->metadata);
    for (uint32_t i = 0; i < p->numObjects && !call->status; i++)
        call->status = export_at(slot, p->index + i, call->object->client, p->objects[i]);
}

static void export_info(struct call *call)
{
    NV0000_CTRL_OS_UNIX_GET_EXPORT_OBJECT_INFO_PARAMS *p = call->parameters;
    const struct file *file = &state->files[file_of(p->fd)];
    if (!file->owns && !file->export_count) {
        call->status = NV_ERR_INVALID_PARAMETER;
        return;
    }
    p->deviceInstance = file->export_gpu;
    p->maxObjects = file->export_count;
    memcpy(p->metadata, file->export_metadata, sizeof file->export_metadata);
#if DRIVER_MAJOR >= 550
    p->gpuInstanceId = NV0000_CTRL_GPU_INVALID_ID;
#endif
}

static void import_one(struct call *call)
{
    NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS *p = call->parameters;
    __auto_type place = &p->object.data.rmObject;
    const struct object *source = exported(file_of(p->fd), 0);
    call->status = source
                       ? rm_duplicate(source, call->object->client, place->hParent, &place->hObject)
                       : NV_ERR_INVALID_PARAMETER;
}

static void import_many(struct call *call)
{
    NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS *p = call->parameters;
    for (uint32_t i = 0; i < MIN(p->numObjects, COUNT(p->objects)) && !call->status; i++) {
        const struct object *source = exported(file_of(p->fd), p->index + i);
        p->objectTypes[i] = NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_NONE;
        if (!source)
            continue;
        p->objectTypes[i] = source->class == NV01_MEMORY_LOCAL_USER
                                ? NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_VIDMEM
                                : NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_SYSMEM;
        call->status = rm_duplicate(source, call->object->client, p->hParent, &p->objects[i]);
    }
}

const struct control sharing_controls[] = {
    HANDLE(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD,
           NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS, export_one),
    HANDLE(NV0000_CTRL_CMD_OS_UNIX_CREATE_EXPORT_OBJECT_FD,
           NV0000_CTRL_OS_UNIX_CREATE_EXPORT_OBJECT_FD_PARAMS, export_none_yet),
    HANDLE(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD,
           NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS, export_many),
    HANDLE(NV0000_CTRL_CMD_OS_UNIX_GET_EXPORT_OBJECT_INFO,
           NV0000_CTRL_OS_UNIX_GET_EXPORT_OBJECT_INFO_PARAMS, export_info),
    HANDLE(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD,
           NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS, import_one),
    HANDLE(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD,
           NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS, import_many),
    ACCEPT(NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY),
    END_OF_CONTROLS,
};
