/* Pinned and registered host memory, which takes nothing from a card. */
#include "sim/cuda/memory.h"

#include <stdlib.h>

struct registration {
    struct object object;
    struct link link;
    CUdeviceptr base;
    size_t size;
};

static struct link registrations;

static struct registration *overlapping(CUdeviceptr address, size_t size)
{
    FOR_EACH (range, &registrations, struct registration, link)
        if (address < range->base + range->size && range->base < address + size)
            return range;
    return NULL;
}

bool registered_range(CUdeviceptr address, CUdeviceptr *base, size_t *size)
{
    const struct registration *range = overlapping(address, 1);
    if (range) {
        *base = range->base;
        *size = range->size;
    }
    return range;
}

static void drop_registration(void *self)
{
    struct registration *range = self;
    list_remove(&range->object.link);
    list_remove(&range->link);
    free(range);
}

static CUresult add_registration(void *memory, size_t size, unsigned flags)
{
    REQUIRE(memory && size && size <= MAX_BYTES && flags < 16);
    if (overlapping((uintptr_t)memory, size))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    struct registration *range = new_memory(sizeof *range);
    *range = (struct registration){
        .object.destroy = drop_registration, .base = (uintptr_t)memory, .size = size};
    list_append(&registrations, &range->link);
    list_append(&current()->base->objects, &range->object.link);
    return CUDA_SUCCESS;
}

static CUresult unregister(void *memory)
{
    struct registration *range = overlapping((uintptr_t)memory, 1);
    if (!range || range->base != (uintptr_t)memory)
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    drop_registration(range);
    return CUDA_SUCCESS;
}

static CUresult allocate(void **out, size_t size, unsigned flags)
{
    CUdeviceptr base = 0;
    REQUIRE(out && flags < 8);
    if (size) {
        TRY(allocate_in(&current()->base->pinned, size, PINNED, &base));
        allocation_at(base)->flags = flags;
    }
    return PUT(out, host_address(base));
}

static struct allocation *find_pinned(const void *memory)
{
    struct allocation *allocation = allocation_around((uintptr_t)memory);
    return allocation && allocation->origin == PINNED ? allocation : NULL;
}

static CUresult release(void *memory)
{
    struct allocation *allocation = find_pinned(memory);
    REQUIRE(!memory || (allocation && allocation->base == (uintptr_t)memory));
    if (allocation)
        heap_free(allocation);
    return CUDA_SUCCESS;
}

static CUresult device_pointer(CUdeviceptr *out, void *memory, unsigned flags)
{
    REQUIRE(!flags && (find_pinned(memory) || overlapping((uintptr_t)memory, 1)));
    return PUT(out, (uintptr_t)memory);
}

static CUresult get_flags(unsigned *out, void *memory)
{
    const struct allocation *allocation = find_pinned(memory);
    REQUIRE(allocation);
    return PUT(out, (unsigned)allocation->flags);
}

API(cuMemAllocHost, 2000, CONTEXT | UNSAFE, (void **out, unsigned size),
    IF_32_BIT_WORKS(allocate(out, size, 0)))
API(cuMemAllocHost_v2, 3020, CONTEXT | UNSAFE, (void **out, size_t size), allocate(out, size, 0))
API(cuMemHostAlloc, 2020, CONTEXT | UNSAFE, (void **out, size_t size, unsigned flags),
    allocate(out, size, flags))
API(cuMemFreeHost, 2000, UNSAFE, (void *memory), release(memory))
API(cuMemHostRegister, 4000, CONTEXT | UNSAFE, (void *memory, size_t size, unsigned flags),
    add_registration(memory, size, flags))
API(cuMemHostRegister_v2, 6050, CONTEXT | UNSAFE, (void *memory, size_t size, unsigned flags),
    add_registration(memory, size, flags))
API(cuMemHostUnregister, 4000, UNSAFE, (void *memory), unregister(memory))
API(cuMemHostGetDevicePointer_v2, 3020, CONTEXT, (CUdeviceptr * out, void *memory, unsigned flags),
    device_pointer(out, memory, flags))
API(cuMemHostGetFlags, 2030, CONTEXT, (unsigned *out, void *memory), get_flags(out, memory))
