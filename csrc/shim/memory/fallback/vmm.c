/* Virtual memory management. Memory from cuMemCreate is charged until its last handle and its last
 * mapping are gone. */
#include <stdlib.h>

#include "shim/memory/fallback/fallback.h"

struct backing {
    struct card *card;
    vmm_handle handle;
    uint64_t size;
    uint32_t references; /* handles and mappings */
};

/* By handle + 1, since a handle may be 0; the value counts that handle's references. */
PER_PROCESS static struct table handles;
/* By address; the value is the size. Mappings of memory that we do not follow have no owner. */
PER_PROCESS static struct table mappings;

static void unreference(struct backing *backing)
{
    if (backing && --backing->references == 0) {
        usage_refund(backing->card, HS_ALLOCATIONS, backing->size);
        free(backing);
    }
}

/* Enter a reference that the backing already counts. Without host memory for an entry, here and in
 * `mappings`, the backing stays charged. */
static void add_handle(struct backing *backing)
{
    if (!table_reserve(&handles, 1))
        return;
    struct entry *entry = table_add(&handles, backing->handle + 1);
    if (entry->owner != backing && entry->value) { /* the value came back: its holder is gone */
        ((struct backing *)entry->owner)->references -= (uint32_t)SWAP(entry->value, 0) - 1;
        unreference(entry->owner);
    }
    entry->owner = backing;
    entry->value++;
}

CUresult vmm_begin(struct request *request, const CUmemAllocationProp *properties)
{
    request->card = properties ? card_at(&properties->location) : NULL;
    return request->card ? request_reserve(request, request->size, request_refund) : CUDA_SUCCESS;
}

bool vmm_fits(struct request *request, vmm_handle handle)
{
    struct backing *backing = malloc(sizeof *backing);
    memory_lock();
    request_arrived(request);
    if (backing) {
        *backing = (struct backing){request->card, handle, request->size, 1};
        add_handle(backing);
    }
    memory_unlock(); // NOLINT(clang-analyzer-unix.Malloc): see add_handle
    usage_note_peak(request->card);
    return true;
}

/* The entry goes first: the value may be another thread's before the release returns. */
struct backing *vmm_take_handle(vmm_handle handle)
{
    memory_lock();
    struct entry *entry = table_find(&handles, handle + 1);
    struct backing *backing = entry ? entry->owner : NULL;
    if (entry && --entry->value == 0)
        table_remove(&handles, entry);
    if (backing)
        usage_of(backing->card)->pending += backing->size;
    memory_unlock();
    return backing;
}

void vmm_released(struct backing *backing, CUresult result)
{
    if (!backing)
        return;
    memory_lock();
    usage_of(backing->card)->pending -= backing->size;
    (result == CUDA_SUCCESS ? unreference : add_handle)(backing);
    memory_unlock();
}

void vmm_mapped(vmm_handle handle, CUdeviceptr address, size_t size)
{
    memory_lock();
    const struct entry *entry = table_find(&handles, handle + 1);
    struct backing *backing = entry ? entry->owner : NULL;
    if (backing)
        backing->references++;
    if (table_reserve(&mappings, 1))
        *table_add(&mappings, address) = (struct entry){address, size, backing};
    memory_unlock();
}

/* The first mapping that overlaps the range. It usually begins there, so the scan is rare. */
static struct entry *first_mapping(CUdeviceptr start, CUdeviceptr end)
{
    struct entry *first = start < end ? table_find(&mappings, start) : NULL;
    if (first || start >= end)
        return first;
    for (struct entry *entry = mappings.entries; entry < mappings.entries + mappings.size; entry++)
        if (entry->key + entry->value > start && entry->key < end &&
            (!first || entry->key < first->key))
            first = entry;
    return first;
}

/* The addresses stay the program's, so nobody can have mapped them again. */
void vmm_unmapped(CUdeviceptr address, size_t size)
{
    CUdeviceptr end = address + size;
    memory_lock();
    for (struct entry *entry; (entry = first_mapping(address, end));) {
        address = entry->key + entry->value;
        unreference(entry->owner);
        table_remove(&mappings, entry);
    }
    memory_unlock();
}

void vmm_retained(vmm_handle handle, CUdeviceptr inside)
{
    memory_lock();
    const struct entry *mapping = first_mapping(inside, inside + 1);
    struct backing *backing = mapping ? mapping->owner : NULL;
    if (backing) {
        backing->handle = handle;
        backing->references++;
        add_handle(backing);
    }
    memory_unlock();
}
