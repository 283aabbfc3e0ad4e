/* Virtual memory management. Memory from cuMemCreate is charged until its last handle and its last
 * mapping are gone. */
#include <stdlib.h>

#include "shim/memory.h"

struct backing {
    struct card *card; /* NULL for an import */
    CUmemGenericAllocationHandle handle;
    uint64_t size;
    uint32_t references; /* handles and mappings */
    bool lent;           /* something that we cannot follow may hold it too */
};

/* By handle + 1, since a handle may be 0; the value counts that handle's references. */
PER_PROCESS static struct table handles;
/* By address; the value is the size. Mappings of memory that we do not follow have no owner. */
PER_PROCESS static struct table mappings;
/* Saves a malloc in a loop that creates and releases. */
PER_PROCESS static struct backing *spare;

static struct backing *backing_of(CUmemGenericAllocationHandle handle)
{
    struct entry *entry = table_find(&handles, handle + 1);
    return entry ? entry->owner : NULL;
}

/* Gives whether a survey must tell what became of the memory. */
static bool unreference(struct backing *backing)
{
    if (!backing || --backing->references)
        return false;
    bool doubted = backing->card && backing->lent;
    if (doubted)
        memory_doubt(backing->card, HS_ALLOCATIONS, backing->size);
    else if (backing->card)
        memory_refund(backing->card, HS_ALLOCATIONS, backing->size);
    free(spare);
    spare = backing;
    return doubted;
}

/* Enter a reference that the backing already counts. */
static bool add_handle(struct backing *backing)
{
    if (!table_reserve(&handles, 1))
        return false;
    struct entry *entry = table_add(&handles, backing->handle + 1);
    while (entry->owner != backing && entry->value) { /* the value came back: its holder is gone */
        entry->value--;
        unreference(entry->owner);
    }
    entry->owner = backing;
    entry->value++;
    return true;
}

static bool add_backing(struct card *card, CUmemGenericAllocationHandle handle, uint64_t size)
{
    struct backing *backing = spare ? spare : malloc(sizeof *backing);
    spare = NULL;
    if (!backing)
        return false;
    *backing = (struct backing){card, handle, size, 1, false};
    if (add_handle(backing))
        return true;
    spare = backing;
    return false;
}

static CUresult attempt(CUmemGenericAllocationHandle *handle, const CUmemAllocationProp *properties,
                        unsigned long long flags, struct request *request)
{
    request->cost = request->size;
    books_enter();
    if (UNLIKELY(!memory_charge(request->card, HS_ALLOCATIONS, request->size))) {
        books_leave();
        return OVER_LIMIT;
    }
    books_unlock();
    CUresult result = real.cuMemCreate(handle, request->size, properties, flags);
    books_lock();
    if (result == CUDA_SUCCESS && UNLIKELY(!add_backing(request->card, *handle, request->size))) {
        UNDO(cuMemRelease, *handle);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    memory_settle(request->card, HS_ALLOCATIONS, request->size,
                  result == CUDA_SUCCESS ? request->size : 0);
    books_leave();
    return result;
}

EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                            const CUmemAllocationProp *properties, unsigned long long flags)
{
    UNLESS_ACTIVE(cuMemCreate, handle, size, properties, flags);
    struct request request = {"cuMemCreate", properties ? card_at(&properties->location) : NULL,
                              size, 0, 0};
    if (!request.card || !handle)
        return real.cuMemCreate(handle, size, properties, flags);
    CUresult result;
    do
        result = attempt(handle, properties, flags, &request);
    while (retry(&request, &result));
    return result;
}

EXPORT CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                               CUmemAllocationHandleType type)
{
    UNLESS_ACTIVE(cuMemImportFromShareableHandle, handle, shared, type);
    struct import import;
    import_begin(&import);
    CUresult result = real.cuMemImportFromShareableHandle(handle, shared, type);
    if (result == CUDA_SUCCESS) {
        books_lock();
        struct backing *known = backing_of(*handle);
        if (known)
            known->references += add_handle(known);
        else
            add_backing(NULL, *handle, 0);
        books_unlock();
    }
    return import_end(&import, result);
}

/* Inside the gate, unless the memory is imported; then NVML's figure is followed instead. */
struct passage {
    bool imported, doubted;
    struct import import;
};

static inline void passage_divert(struct passage *passage, bool imported)
{
    passage->imported = imported;
    passage->doubted = false;
    if (UNLIKELY(imported)) {
        gate_leave();
        import_begin(&passage->import);
    }
}

/* Gives up the books' lock. */
static inline CUresult passage_end(struct passage *passage, CUresult result)
{
    if (UNLIKELY(passage->imported)) {
        books_unlock();
        import_end(&passage->import, result);
    } else {
        books_leave();
    }
    if (UNLIKELY(passage->doubted))
        survey_all();
    return result;
}

EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    UNLESS_ACTIVE(cuMemRelease, handle);
    struct passage passage;
    books_enter(); /* the entry goes first: the value may be another thread's before we return */
    struct entry *entry = table_find(&handles, handle + 1);
    struct backing *backing = entry ? entry->owner : NULL;
    if (entry && --entry->value == 0)
        table_remove(&handles, entry);
    books_unlock();
    passage_divert(&passage, backing && !backing->card);
    CUresult result = real.cuMemRelease(handle);
    books_lock();
    if (result == CUDA_SUCCESS)
        passage.doubted = unreference(backing);
    else if (backing)
        add_handle(backing);
    return passage_end(&passage, result);
}

static void add_mapping(const struct entry *mapping)
{
    /* If the host has no memory for it, the backing stays charged: the safe side. */
    if (table_reserve(&mappings, 1))
        *table_add(&mappings, mapping->key) = *mapping;
}

EXPORT CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                         CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    UNLESS_ACTIVE(cuMemMap, address, size, offset, handle, flags);
    struct passage passage;
    books_enter();
    struct backing *backing = backing_of(handle);
    if (backing)
        backing->references++;
    books_unlock();
    passage_divert(&passage, backing && !backing->card);
    CUresult result = real.cuMemMap(address, size, offset, handle, flags);
    books_lock();
    if (result == CUDA_SUCCESS)
        add_mapping(&(struct entry){address, size, backing});
    else
        passage.doubted = unreference(backing);
    return passage_end(&passage, result);
}

/* The first mapping that begins in the range. They are usually adjacent, so the scan is rare. */
static struct entry *next_mapping(CUdeviceptr start, CUdeviceptr end)
{
    struct entry *first = start < end ? table_find(&mappings, start) : NULL;
    if (first || start >= end)
        return first;
    for (struct entry *entry = mappings.entries; entry < mappings.entries + mappings.size; entry++)
        if (entry->key > start && entry->key < end && (!first || entry->key < first->key))
            first = entry;
    return first;
}

static bool range_has_import(CUdeviceptr start, CUdeviceptr end)
{
    for (struct entry *entry; (entry = next_mapping(start, end)); start = entry->key + entry->value)
        if (entry->owner && !((struct backing *)entry->owner)->card)
            return true;
    return false;
}

/* The addresses stay the program's, so nobody can map them again before this returns. */
EXPORT CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    UNLESS_ACTIVE(cuMemUnmap, address, size);
    struct passage passage;
    CUdeviceptr end = address + size;
    books_enter();
    bool imported = range_has_import(address, end);
    books_unlock();
    passage_divert(&passage, imported);
    CUresult result = real.cuMemUnmap(address, size);
    books_lock();
    for (struct entry *entry; result == CUDA_SUCCESS && (entry = next_mapping(address, end));) {
        address = entry->key + entry->value;
        passage.doubted |= unreference(entry->owner);
        table_remove(&mappings, entry);
    }
    return passage_end(&passage, result);
}

static bool overlaps(const struct entry *mapping, CUdeviceptr start, uint64_t size)
{
    return mapping->owner && mapping->key < start + size && start < mapping->key + mapping->value;
}

EXPORT CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *inside)
{
    UNLESS_ACTIVE(cuMemRetainAllocationHandle, handle, inside);
    CUresult result = real.cuMemRetainAllocationHandle(handle, inside);
    if (result != CUDA_SUCCESS)
        return result;
    books_lock();
    const struct entry *mapping = table_find(&mappings, (uintptr_t)inside);
    for (size_t i = 0; !mapping && i < mappings.size; i++)
        if (overlaps(&mappings.entries[i], (uintptr_t)inside, 1))
            mapping = &mappings.entries[i];
    struct backing *backing = mapping ? mapping->owner : NULL;
    if (backing) {
        backing->handle = *handle;
        backing->references++;
        add_handle(backing);
    }
    books_unlock();
    return result;
}

void vmm_lend_handle(CUmemGenericAllocationHandle handle)
{
    books_lock();
    struct backing *backing = backing_of(handle);
    if (backing)
        backing->lent = true;
    books_unlock();
}

void vmm_lend_range(CUdeviceptr start, uint64_t size)
{
    books_lock();
    for (size_t i = 0; i < mappings.size; i++)
        if (overlaps(&mappings.entries[i], start, size))
            ((struct backing *)mappings.entries[i].owner)->lent = true;
    books_unlock();
}
