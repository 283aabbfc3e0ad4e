/* The room that parking needs: on the host, and on the card for the checkpoint and the restore. */
#include "shim/control/control.h"

#define HOST_OVERHEAD (32 * MIB)

PER_PROCESS static CUmemGenericAllocationHandle scratch[HS_CARDS];

uint64_t room_free_on(struct card *card)
{
    nvmlMemory_t memory;
    nvmlDevice_t device = card_in_nvml(card);
    inside_nvml++;
    bool known = device && NVML(nvmlDeviceGetMemoryInfo, device, &memory) == NVML_SUCCESS;
    inside_nvml--;
    return known ? memory.free : UINT64_MAX;
}

uint64_t slot_on_cards(const struct cache *cache, int slot)
{
    uint64_t bytes = 0;
    for (int entry = 0; entry < HS_CARDS; entry++)
        bytes += excess(held_bytes(&cache->slots[slot].on[entry]),
                        LOAD(cache->mirrors[slot].memory[entry].parked));
    return bytes;
}

uint64_t room_on_host(const struct cache *cache)
{
    uint64_t needed = 0;
    slices_sweep();
    for (int i = 0; i < slots_used(&cache->ours); i++)
        needed += slot_on_cards(cache, i) ? slot_on_cards(cache, i) + HOST_OVERHEAD : 0;
    return needed;
}

/* Through our own hooks, so that it is charged like any allocation. */
void scratch_keep(struct card *card)
{
    CUmemAllocationProp place = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, {card->device}}};
    CUmemGenericAllocationHandle handle;
    uint64_t size = round_up(SCRATCH, card->page);
    if (gate_wanted && real.cuCheckpointProcessLock && !LOAD(scratch[card->index]) &&
        usage_room(card) >= size && cuMemCreate(&handle, size, &place, 0) == CUDA_SUCCESS &&
        !CAS(scratch[card->index], (CUmemGenericAllocationHandle){0}, handle))
        cuMemRelease(handle);
}

void scratch_release(void)
{
    EACH_CARD (card) {
        if (scratch[card->index])
            cuMemRelease(SWAP(scratch[card->index], 0));
    }
}

/* It is for all at once, since ranks that each had a part of the card could wait for ever. */
uint64_t room_to_wake(const struct card *card, int level, uint32_t serial)
{
    const struct cache *cache = LOAD(shim.slices.at[level])->cache;
    uint64_t needed = 0;
    for (int i = 0; i < slots_used(&cache->ours); i++) {
        uint64_t parked = LOAD(cache->mirrors[i].memory[card->entry[level]].parked);
        if (parked && LOAD(cache->mirrors[i].stage) / HS_ROUND == serial / HS_ROUND)
            needed += parked + SCRATCH;
    }
    return max64(needed, usage_of(card)->parked ? usage_of(card)->parked + SCRATCH : 0);
}

/* What the driver takes with no request of its own must be left free, so we hold as much again, in
 * case a neighbour takes that. */
struct card *room_secure(int level, uint32_t serial)
{
    uint64_t margins[HS_CARDS] = {0};
    slices_sweep();
    EACH_CARD (card) {
        uint64_t needed = room_to_wake(card, level, serial);
        uint64_t room = needed ? room_free_on(card) : 0;
        if (room < needed)
            return card;
        margins[card->index] =
            min64((room - needed) & -card->page, usage_of(card)->driver + SCRATCH);
    }
    return shelf_secure(margins);
}
