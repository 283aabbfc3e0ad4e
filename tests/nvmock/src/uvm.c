#include "uvm.h"
#include "gpu/gpu.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <uvm_linux_ioctl.h>

struct call {
    uint32_t file;
    void *parameters;
    NV_STATUS status;
};

void *uvm_mmap(void *at, size_t length, int prot, int flags)
{
    flags |= MAP_ANONYMOUS | MAP_NORESERVE;
    char *host = (char *)syscall(SYS_mmap, at, length, prot, flags, -1, 0);
    if (host != MAP_FAILED)
        space_map((uintptr_t)host, length, host, 0);
    return host;
}

/* From 590 on, UVM_FREE gives only a range's base, so the lengths are kept here. */
static struct span {
    uint64_t base, length;
} *spans;
static size_t span_count;

static void create_range(struct call *call)
{
    const UVM_CREATE_EXTERNAL_RANGE_PARAMS *p = call->parameters;
    spans = resize(spans, (span_count + 1) * sizeof *spans);
    spans[span_count++] = (struct span){p->base, p->length};
}

static void free_range(struct call *call)
{
    const UVM_FREE_PARAMS *p = call->parameters;
    for (size_t i = span_count; i--;) {
        if (spans[i].base != p->base)
            continue;
        space_unmap(p->base, spans[i].length);
        spans[i] = spans[--span_count];
        return;
    }
}

static void map_external(struct call *call)
{
    const UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *p = call->parameters;
    const struct object *object = object_find(p->hClient, p->hMemory);
    LOG(LOG_IOCTLS, "  %#llx length %#llx is %#x +%#llx", p->base, p->length, p->hMemory,
        p->offset);
    if (!object || !object->memory) {
        call->status = NV_ERR_OBJECT_NOT_FOUND;
    } else if (p->offset + p->length > roundup(state->memories[object->memory].size, 4 * KIB)) {
        call->status = NV_ERR_INVALID_OFFSET;
    } else {
        struct object reference = {.file = call->file, .memory = object->memory};
        char *host = memory_view(object->memory) + p->offset;
        space_map(p->base, p->length, host, object_new(reference)->id);
    }
}

static void unmap_external(struct call *call)
{
    const UVM_UNMAP_EXTERNAL_PARAMS *p = call->parameters;
    space_unmap(p->base, p->length);
}

static void create_range_group(struct call *call)
{
    static uint64_t made;
    UVM_CREATE_RANGE_GROUP_PARAMS *p = call->parameters;
    p->rangeGroupId = ++made;
}

static void register_gpu(struct call *call)
{
    UVM_REGISTER_GPU_PARAMS *p = call->parameters;
    p->numaEnabled = false;
    p->numaNodeId = -1;
}

static void pageable_access(struct call *call)
{
    UVM_PAGEABLE_MEM_ACCESS_PARAMS *p = call->parameters;
    p->pageableMemAccess = false;
}

static void pageable_access_on_gpu(struct call *call)
{
    UVM_PAGEABLE_MEM_ACCESS_ON_GPU_PARAMS *p = call->parameters;
    p->pageableMemAccess = false;
}

static void migrate(struct call *call)
{
    const UVM_MIGRATE_PARAMS *p = call->parameters;
    if (p->semaphoreAddress)
        space_store(p->semaphoreAddress, &p->semaphorePayload, sizeof p->semaphorePayload);
}

/* A request with no handler succeeds and does nothing. */
#define REQUEST(number, handler) {number, #number, offsetof(number##_PARAMS, rmStatus), handler}

static const struct request {
    uint32_t number;
    const char *name;
    size_t status_at;
    void (*handler)(struct call *call);
} requests[] = {
    REQUEST(UVM_ALLOC_SEMAPHORE_POOL, NULL),
    REQUEST(UVM_CREATE_EXTERNAL_RANGE, create_range),
    REQUEST(UVM_CREATE_RANGE_GROUP, create_range_group),
    REQUEST(UVM_DESTROY_RANGE_GROUP, NULL),
    REQUEST(UVM_DISABLE_READ_DUPLICATION, NULL),
    REQUEST(UVM_ENABLE_READ_DUPLICATION, NULL),
    REQUEST(UVM_FREE, free_range),
    REQUEST(UVM_INITIALIZE, NULL),
    REQUEST(UVM_MAP_DYNAMIC_PARALLELISM_REGION, NULL),
    REQUEST(UVM_MAP_EXTERNAL_ALLOCATION, map_external),
    REQUEST(UVM_MAP_EXTERNAL_SPARSE, NULL),
    REQUEST(UVM_MIGRATE, migrate),
    REQUEST(UVM_MIGRATE_RANGE_GROUP, NULL),
    REQUEST(UVM_MM_INITIALIZE, NULL),
    REQUEST(UVM_PAGEABLE_MEM_ACCESS, pageable_access),
    REQUEST(UVM_PAGEABLE_MEM_ACCESS_ON_GPU, pageable_access_on_gpu),
    REQUEST(UVM_REGISTER_CHANNEL, NULL),
    REQUEST(UVM_REGISTER_GPU, register_gpu),
    REQUEST(UVM_REGISTER_GPU_VASPACE, NULL),
    REQUEST(UVM_SET_ACCESSED_BY, NULL),
    REQUEST(UVM_SET_PREFERRED_LOCATION, NULL),
    REQUEST(UVM_SET_RANGE_GROUP, NULL),
    REQUEST(UVM_UNMAP_EXTERNAL, unmap_external),
    REQUEST(UVM_UNREGISTER_CHANNEL, NULL),
    REQUEST(UVM_UNREGISTER_GPU, NULL),
    REQUEST(UVM_UNREGISTER_GPU_VASPACE, NULL),
    REQUEST(UVM_UNSET_ACCESSED_BY, NULL),
    REQUEST(UVM_UNSET_PREFERRED_LOCATION, NULL),
    REQUEST(UVM_VALIDATE_VA_RANGE, NULL),
};

int uvm_ioctl(uint32_t file, uint32_t request, void *argument)
{
    if (request == UVM_DEINITIALIZE)
        return 0;
    for (const struct request *known = requests; known < requests + COUNT(requests); known++) {
        if (known->number != request)
            continue;
        if (!argument)
            return EFAULT;
        struct call call = {file, argument, NV_OK};
        LOG(LOG_IOCTLS, "%s", known->name);
        if (known->handler)
            known->handler(&call);
        *(NV_STATUS *)((char *)argument + known->status_at) = call.status;
        return 0;
    }
    unknown_request("uvm", request);
    return EINVAL; /* as uvm_test_ioctl(), to which uvm_ioctl() passes what it does not know */
}
