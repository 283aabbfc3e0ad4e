/* Managed memory is host memory that also takes room on a card while it is resident there.
 * It never runs out: what does not fit stays on the host. */
#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

static struct link residents;

void evict(struct block *block)
{
    if (!block->resident)
        return;
    recharge(block->resident_card, KIND_MANAGED, &block->resident, 0);
    list_remove(&block->residents);
}

void evict_all(int card)
{
    FOR_EACH (block, &residents, struct block, residents)
        if (block->resident_card == card)
            evict(block);
}

/* Pages are not told apart: each touch adds its size, up to that of the block. */
void make_resident(struct block *block, int card, size_t bytes)
{
    if (block->resident_card != card)
        evict(block);
    if (card == HOST)
        return;
    int64_t wanted =
        sim_min((int64_t)block->size, block->resident + sim_round_up((int64_t)bytes, PAGE));
    if (recharge(card, KIND_MANAGED, &block->resident, wanted) != CUDA_SUCCESS) {
        int64_t room = sim_max(0, usable_bytes(card) - sim_used(&machine, card)) / PAGE * PAGE;
        recharge(card, KIND_MANAGED, &block->resident, sim_min(wanted, block->resident + room));
    }
    block->resident_card = card;
    if (block->resident && !block->residents.next)
        list_append(&residents, &block->residents);
}

static CUresult allocate(CUdeviceptr *out, size_t size, unsigned flags)
{
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    TRY(allocate_in(&current()->base->managed, size, MANAGED, out));
    if (machine.settings.managed_eager)
        make_resident(allocation_at(*out)->block, current()->card, size);
    return CUDA_SUCCESS;
}

static CUresult find_managed(CUdeviceptr address, size_t size, struct block **out)
{
    struct allocation *allocation = allocation_around(address);
    REQUIRE(allocation && is_managed(allocation));
    REQUIRE(size <= allocation->base + allocation->size - address);
    *out = allocation->block;
    return CUDA_SUCCESS;
}

static CUmemLocation location_of(CUdevice device)
{
    bool host = device == CU_DEVICE_CPU;
    return (CUmemLocation){host ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
                           {device}};
}

static CUresult prefetch(CUdeviceptr address, size_t size, CUmemLocation to, CUstream stream)
{
    struct block *block;
    int card;
    TRY(use_live_stream(&stream));
    TRY(card_at(&to, &card));
    TRY(find_managed(address, size, &block));
    make_resident(block, card, size);
    return CUDA_SUCCESS;
}

/* Location i applies from range `starts[i]` on. With no location the ranges are discarded. */
static CUresult prefetch_batch(const CUdeviceptr *addresses, const size_t *sizes, size_t count,
                               const CUmemLocation *to, const size_t *starts, size_t locations,
                               CUstream stream)
{
    REQUIRE(addresses && sizes && count && (!locations || (to && starts)));
    for (size_t i = 0, at = 0; i < count; i++) {
        at += at + 1 < locations && starts[at + 1] <= i;
        TRY(prefetch(addresses[i], sizes[i], locations ? to[at] : location_of(CU_DEVICE_CPU),
                     stream));
    }
    return CUDA_SUCCESS;
}

static CUresult advise(CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation about)
{
    struct block *block;
    int card;
    REQUIRE(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY);
    if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION || advice == CU_MEM_ADVISE_SET_ACCESSED_BY)
        TRY(card_at(&about, &card));
    return find_managed(address, size, &block);
}

static CUresult attach(CUstream stream, CUdeviceptr address, size_t size, unsigned flags)
{
    struct block *block;
    REQUIRE(flags && flags <= CU_MEM_ATTACH_SINGLE);
    TRY(use_live_stream(&stream));
    return find_managed(address, size, &block);
}

#define BATCH_API(name)                                                                            \
    STREAM_API(name, 13000, INIT,                                                                  \
               (CUdeviceptr * addresses, size_t *sizes, size_t count, CUmemLocation *to,           \
                size_t *starts, size_t locations, unsigned long long flags, CUstream stream),      \
               flags || !locations                                                                 \
                   ? CUDA_ERROR_INVALID_VALUE                                                      \
                   : prefetch_batch(addresses, sizes, count, to, starts, locations, S(stream)))

API(cuMemAllocManaged, 6000, CONTEXT | UNSAFE, (CUdeviceptr * out, size_t size, unsigned flags),
    allocate(out, size, flags))
STREAM_API(cuMemPrefetchAsync, 8000, INIT,
           (CUdeviceptr address, size_t size, CUdevice to, CUstream stream),
           prefetch(address, size, location_of(to), S(stream)))
STREAM_API(cuMemPrefetchAsync_v2, 12020, INIT,
           (CUdeviceptr address, size_t size, CUmemLocation to, unsigned flags, CUstream stream),
           flags ? CUDA_ERROR_INVALID_VALUE : prefetch(address, size, to, S(stream)))
BATCH_API(cuMemPrefetchBatchAsync)
BATCH_API(cuMemDiscardAndPrefetchBatchAsync)
STREAM_API(cuMemDiscardBatchAsync, 13000, INIT,
           (CUdeviceptr * addresses, size_t *sizes, size_t count, unsigned long long flags,
            CUstream stream),
           flags ? CUDA_ERROR_INVALID_VALUE
                 : prefetch_batch(addresses, sizes, count, NULL, NULL, 0, S(stream)))
API(cuMemAdvise, 8000, INIT,
    (CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice about),
    advise(address, size, advice, location_of(about)))
API(cuMemAdvise_v2, 12020, INIT,
    (CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation about),
    advise(address, size, advice, about))
STREAM_API(cuStreamAttachMemAsync, 6000, INIT,
           (CUstream stream, CUdeviceptr address, size_t size, unsigned flags),
           attach(S(stream), address, size, flags))
