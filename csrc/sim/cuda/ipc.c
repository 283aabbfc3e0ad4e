/* Pointers to memory that somebody else pays for: legacy IPC, pool imports, external memory. */
#include "sim/cuda/memory.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct token {
    char magic[8];
    uint64_t id;
};

struct CUextMemory_st {
    struct object object;
    int fd, card;
    size_t size;
};

static const char magic[8] = "hamisim";
static struct heap imports = {.kind = UNCHARGED, .unshared = true};
static struct table opened;

/* Only the contents are shared: the exporter must not free before its importers have closed. */
CUresult share_allocation(struct allocation *allocation)
{
    if (allocation->sharing)
        return CUDA_SUCCESS;
    return share(&allocation->sharing, &allocation->store,
                 (struct description){.size = allocation->size, .card = allocation->card}, 0);
}

CUresult export_allocation(struct allocation *allocation, void *out)
{
    REQUIRE(out);
    TRY(share_allocation(allocation));
    struct token token = {.id = allocation->sharing->id};
    memcpy(token.magic, magic, sizeof magic);
    memset(out, 0, CU_IPC_HANDLE_SIZE);
    memcpy(out, &token, sizeof token);
    return CUDA_SUCCESS;
}

static void close_import(void *self)
{
    struct allocation *allocation = self;
    if (allocation->origin == IMPORTED)
        table_remove(&opened, allocation->sharing->id);
    count_import(allocation->card, -(int64_t)allocation->size);
    heap_free(allocation);
}

static CUresult read_token(const void *in, uint64_t *id)
{
    struct token token;
    REQUIRE(in);
    memcpy(&token, in, sizeof token);
    REQUIRE(memcmp(token.magic, magic, sizeof magic) == 0);
    return PUT(id, token.id);
}

CUresult import_allocation(const void *token, struct allocation **out)
{
    struct sharing *sharing;
    uint64_t id;
    TRY(read_token(token, &id));
    TRY(join_sharing(&sharing, id));
    CUresult result = heap_allocate(&imports, sharing->description->size, EXTERNAL, out);
    if (result != CUDA_SUCCESS) {
        leave_sharing(sharing);
        return result;
    }
    (*out)->sharing = sharing;
    (*out)->card = sharing->description->card;
    (*out)->object.destroy = close_import;
    count_import((*out)->card, (int64_t)(*out)->size);
    return CUDA_SUCCESS;
}

static CUresult get_handle(CUipcMemHandle *out, CUdeviceptr address)
{
    struct allocation *allocation = allocation_around(address);
    REQUIRE(allocation && allocation->origin == LINEAR);
    return export_allocation(allocation, out);
}

static CUresult open_handle(CUdeviceptr *out, const CUipcMemHandle *handle, unsigned flags)
{
    uint64_t id;
    REQUIRE(out && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    TRY(read_token(handle, &id));
    struct allocation *allocation = table_get(&opened, id);
    if (!allocation) {
        TRY(import_allocation(handle, &allocation));
        if (allocation->sharing->description->exporter == machine.self->serial) {
            close_import(allocation);
            return CUDA_ERROR_INVALID_CONTEXT;
        }
        allocation->origin = IMPORTED;
        allocation->context = current()->base;
        list_append(&allocation->context->objects, &allocation->object.link);
        table_put(&opened, id, allocation);
    }
    allocation->opens++;
    return PUT(out, allocation->base);
}

static CUresult close_handle(CUdeviceptr base)
{
    struct allocation *allocation = allocation_at(base);
    REQUIRE(allocation && allocation->origin == IMPORTED);
    if (!--allocation->opens)
        close_import(allocation);
    return CUDA_SUCCESS;
}

API(cuIpcGetMemHandle, 4010, CONTEXT, (CUipcMemHandle * out, CUdeviceptr address),
    get_handle(out, address))
API(cuIpcOpenMemHandle, 4010, CONTEXT, (CUdeviceptr * out, CUipcMemHandle handle, unsigned flags),
    open_handle(out, &handle, flags))
API(cuIpcOpenMemHandle_v2, 11000, CONTEXT,
    (CUdeviceptr * out, CUipcMemHandle handle, unsigned flags), open_handle(out, &handle, flags))
API(cuIpcCloseMemHandle, 4010, CONTEXT, (CUdeviceptr base), close_handle(base))

static void drop_external(void *self)
{
    CUexternalMemory memory = self;
    count_import(memory->card, -(int64_t)memory->size);
    close(memory->fd);
    drop_handle(memory);
}

/* Any descriptor stands for another API's memory. The driver takes it over. */
static CUresult import_external(CUexternalMemory *out, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *in)
{
    REQUIRE(out && in && in->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD);
    REQUIRE(in->size && in->size <= MAX_BYTES && fcntl(in->handle.fd, F_GETFD) >= 0);
    *out = new_handle(AN_EXTERNAL, sizeof **out, &current()->base->objects, drop_external);
    (*out)->fd = in->handle.fd;
    (*out)->card = current()->card;
    (*out)->size = in->size;
    count_import(current()->card, (int64_t)in->size);
    return CUDA_SUCCESS;
}

static CUresult map_buffer(CUdeviceptr *out, CUexternalMemory memory,
                           const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *in)
{
    REQUIRE(in && fits(in->offset, in->size, memory->size));
    TRY(allocate_in(&imports, in->size, EXTERNAL, out));
    allocation_at(*out)->card = memory->card;
    return CUDA_SUCCESS;
}

#define EXTERNAL_API(name, parameters, ...)                                                        \
    API(name, 10000, CONTEXT, parameters,                                                          \
        find_handle(memory, AN_EXTERNAL) ? (__VA_ARGS__) : CUDA_ERROR_INVALID_HANDLE)

API(cuImportExternalMemory, 10000, CONTEXT,
    (CUexternalMemory * out, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *in), import_external(out, in))
EXTERNAL_API(cuExternalMemoryGetMappedBuffer,
             (CUdeviceptr * out, CUexternalMemory memory,
              const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *in),
             map_buffer(out, memory, in))
EXTERNAL_API(cuExternalMemoryGetMappedMipmappedArray,
             (CUmipmappedArray * out, CUexternalMemory memory,
              const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *in),
             in ? create_mipmap(out, &in->arrayDesc, in->numLevels, false)
                : CUDA_ERROR_INVALID_VALUE)
EXTERNAL_API(cuDestroyExternalMemory, (CUexternalMemory memory),
             (drop_external(memory), CUDA_SUCCESS))
