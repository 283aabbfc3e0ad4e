/* /dev/nvidia-uvm, which owns the GPU's address space. Managed memory stays in host memory. */
#include "mock.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "uvm_linux_ioctl.h"

#define ACCEPT(name) \
    case name: LOG(2, #name); return ((name##_PARAMS *)argument)->rmStatus = NV_OK
#define HANDLE(name) \
    case name: for (name##_PARAMS *p = (LOG(2, #name), argument); p; p->rmStatus = status, p = NULL)

/* From 590 on, UVM_FREE gives only a range's base. */
static struct { uint64_t base, length; } *spans;
static size_t span_count;

static void remember(uint64_t base, uint64_t length) {
    spans = realloc(spans, ++span_count * sizeof *spans);
    spans[span_count - 1].base = base, spans[span_count - 1].length = length;
}

static uint64_t forget(uint64_t base) {
    for (size_t i = span_count; i--;) {
        uint64_t length = spans[i].length;
        if (spans[i].base == base) return spans[i] = spans[--span_count], length;
    }
    return 0;
}

void *uvm_mmap(void *at, size_t length, int prot, int flags) {
    char *host = (char *)syscall(SYS_mmap, at, length, prot, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (host != MAP_FAILED) space_map((uintptr_t)host, length, host, NULL);
    return host;
}

static NV_STATUS map_external(uint32_t file, UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *p) {
    struct object *object = object_find(p->hClient, p->hMemory);
    LOG(2, "  %#llx length %#llx is %#x +%#llx", p->base, p->length, p->hMemory, p->offset);
    if (!object || !object->memory) return NV_ERR_OBJECT_NOT_FOUND;
    if (p->offset + p->length > ROUND_UP(card->memories[object->memory].size, 4 * KIB)) return NV_ERR_INVALID_OFFSET;
    struct object *reference = object_new((struct object){.file = file, .memory = object->memory});
    space_map(p->base, p->length, memory_view(object->memory) + p->offset, reference);
    return NV_OK;
}

int uvm_ioctl(uint32_t file, unsigned long request, void *argument) {
    static uint64_t range_groups;
    NV_STATUS status = NV_OK;
    switch (request) {
    ACCEPT(UVM_INITIALIZE);
    ACCEPT(UVM_MM_INITIALIZE);
    ACCEPT(UVM_UNREGISTER_GPU);
    ACCEPT(UVM_REGISTER_GPU_VASPACE);
    ACCEPT(UVM_UNREGISTER_GPU_VASPACE);
    ACCEPT(UVM_REGISTER_CHANNEL);
    ACCEPT(UVM_UNREGISTER_CHANNEL);
    ACCEPT(UVM_ALLOC_SEMAPHORE_POOL);
    ACCEPT(UVM_VALIDATE_VA_RANGE);
    ACCEPT(UVM_MAP_DYNAMIC_PARALLELISM_REGION);
    ACCEPT(UVM_MAP_EXTERNAL_SPARSE);
    ACCEPT(UVM_SET_PREFERRED_LOCATION);
    ACCEPT(UVM_UNSET_PREFERRED_LOCATION);
    ACCEPT(UVM_ENABLE_READ_DUPLICATION);
    ACCEPT(UVM_DISABLE_READ_DUPLICATION);
    ACCEPT(UVM_SET_ACCESSED_BY);
    ACCEPT(UVM_UNSET_ACCESSED_BY);
    ACCEPT(UVM_SET_RANGE_GROUP);
    ACCEPT(UVM_DESTROY_RANGE_GROUP);
    ACCEPT(UVM_MIGRATE_RANGE_GROUP);
    HANDLE(UVM_CREATE_RANGE_GROUP) p->rangeGroupId = ++range_groups;
        return 0;
    case UVM_DEINITIALIZE:
        return 0;
    HANDLE(UVM_REGISTER_GPU) p->numaEnabled = false, p->numaNodeId = -1;
        return 0;
    HANDLE(UVM_PAGEABLE_MEM_ACCESS) p->pageableMemAccess = false;
        return 0;
    HANDLE(UVM_PAGEABLE_MEM_ACCESS_ON_GPU) p->pageableMemAccess = false;
        return 0;
    HANDLE(UVM_MAP_EXTERNAL_ALLOCATION) status = map_external(file, p);
        return 0;
    HANDLE(UVM_UNMAP_EXTERNAL) space_unmap(p->base, p->length);
        return 0;
    HANDLE(UVM_CREATE_EXTERNAL_RANGE) remember(p->base, p->length);
        return 0;
    HANDLE(UVM_FREE) space_unmap(p->base, forget(p->base));
        return 0;
    HANDLE(UVM_MIGRATE) {
        uint64_t room;
        uint32_t *semaphore = p->semaphoreAddress ? (uint32_t *)space_find(p->semaphoreAddress, &room) : NULL;
        if (semaphore) *semaphore = p->semaphorePayload;
    }
        return 0;
    }
    unknown("uvm", request);
    return ENOSYS;
}
