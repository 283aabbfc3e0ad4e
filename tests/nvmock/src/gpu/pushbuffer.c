/* Reading a channel's ring of pushbuffer segments, and handing each method to its engine. */
#include "gpu/channel.h"

#include <class/cla06fsubch.h>

struct channel *channel_new(uint32_t gpu, uint64_t ring, uint32_t entries, void *userd)
{
    enum { CHANNEL_NUMBERS = 2000 };
    struct channel *channel = memset(resize(NULL, sizeof *channel), 0, sizeof *channel);
    channel->number = 1 + state->channels_made++ % CHANNEL_NUMBERS;
    channel->gpu = gpu;
    channel->ring = ring;
    channel->entries = entries;
    channel->userd = userd;
    channel->userd->GPGet = channel->userd->GPPut = 0;
    channel->is_copy[NVA06F_SUBCHANNEL_COPY_ENGINE] = true;
    return channel;
}

static bool obey(struct channel *channel, uint32_t data)
{
    uint32_t method = channel->method % METHOD_LIMIT;
    bool done;
    if (method < FIRST_ENGINE_METHOD)
        done = host_method(channel, method, data);
    else if (channel->is_copy[channel->subchannel])
        done = copy_method(channel, method, data);
    else
        done = compute_method(channel, method, data);
    if (done)
        LOG(LOG_METHODS, "channel %u.%u method %#x = %#x", channel->number, channel->subchannel,
            method, data);
    return done;
}

/* Each of the next three returns false if the channel cannot go on yet. */

static bool fetch_segment(struct channel *channel)
{
    channel->userd->GPGet = channel->get;
    if (channel->get == channel->userd->GPPut % channel->entries)
        return false;
    atomic_thread_fence(memory_order_acquire);
    const uint32_t *entry =
        space_at(channel->ring + (uint64_t)channel->get * NVC56F_GP_ENTRY__SIZE);
    uint64_t address = (uint64_t)REF_VAL(NVC56F_GP_ENTRY1_GET_HI, entry[1]) << 32 |
                       REF_VAL(NVC56F_GP_ENTRY0_GET, entry[0]) << 2;
    uint64_t words = REF_VAL(NVC56F_GP_ENTRY1_LENGTH, entry[1]), room;
    channel->get = (channel->get + 1) % channel->entries;
    LOG(LOG_KERNELS, "channel %u: %lu words at %#lx", channel->number, words, address);
    channel->word = words ? (const uint32_t *)space_find(address, &room) : NULL;
    channel->end = channel->word ? channel->word + words : NULL;
    return true;
}

static bool read_header(struct channel *channel)
{
    uint32_t header = *channel->word;
    channel->operation = REF_VAL(NVC56F_DMA_SEC_OP, header);
    channel->subchannel = REF_VAL(NVC56F_DMA_METHOD_SUBCHANNEL, header);
    channel->method = REF_VAL(NVC56F_DMA_METHOD_ADDRESS, header) * 4;
    switch (channel->operation) {
    case NVC56F_DMA_SEC_OP_IMMD_DATA_METHOD:
        if (!obey(channel, REF_VAL(NVC56F_DMA_IMMD_DATA, header)))
            return false;
        break;
    case NVC56F_DMA_SEC_OP_INC_METHOD:
    case NVC56F_DMA_SEC_OP_NON_INC_METHOD:
    case NVC56F_DMA_SEC_OP_ONE_INC:
        channel->left = REF_VAL(NVC56F_DMA_METHOD_COUNT, header);
        break;
    case NVC56F_DMA_SEC_OP_END_PB_SEGMENT:
        channel->word = channel->end;
        return true;
    default:
        break;
    }
    channel->word++;
    return true;
}

static bool read_data(struct channel *channel)
{
    if (!obey(channel, *channel->word))
        return false;
    channel->word++;
    channel->left--;
    if (channel->operation != NVC56F_DMA_SEC_OP_NON_INC_METHOD)
        channel->method += 4;
    if (channel->operation == NVC56F_DMA_SEC_OP_ONE_INC)
        channel->operation = NVC56F_DMA_SEC_OP_NON_INC_METHOD;
    return true;
}

static bool step(struct channel *channel)
{
    if (!kernels_run(channel))
        return false;
    if (channel->word == channel->end)
        return fetch_segment(channel);
    return channel->left ? read_data(channel) : read_header(channel);
}

/* Runs the channel until it has to wait, and returns whether it moved at all. */
bool channel_run(struct channel *channel)
{
    bool moved = false;
    while (step(channel))
        moved = true;
    return moved;
}
