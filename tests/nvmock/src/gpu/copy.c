/* The copy engine. */
#include "gpu/channel.h"

#include <class/clc7b5.h>

#define REMAP(registers, field)                                                                    \
    REF_VAL(NVC7B5_SET_REMAP_COMPONENTS_##field, REG(registers, NVC7B5_SET_REMAP_COMPONENTS))
#define LAUNCH(registers, field)                                                                   \
    REF_VAL(NVC7B5_LAUNCH_DMA_##field, REG(registers, NVC7B5_LAUNCH_DMA))

static uint64_t element_bytes(const uint32_t *registers)
{
    if (!LAUNCH(registers, REMAP_ENABLE))
        return 1;
    return (REMAP(registers, COMPONENT_SIZE) + 1ul) * (REMAP(registers, NUM_DST_COMPONENTS) + 1);
}

/* A remapping that takes its components from constants is a memset. */
static void fill(const uint32_t *registers, uint64_t to, uint64_t length)
{
    char pattern[4 * 3 * 1024]; /* whole elements, of any size */
    const uint32_t sources[] = {REMAP(registers, DST_X), REMAP(registers, DST_Y),
                                REMAP(registers, DST_Z), REMAP(registers, DST_W)};
    size_t unit = REMAP(registers, COMPONENT_SIZE) + 1;
    size_t parts = REMAP(registers, NUM_DST_COMPONENTS) + 1;
    for (size_t i = 0; i * unit < MIN(sizeof pattern, length); i++) {
        bool second = sources[i % parts] == NVC7B5_SET_REMAP_COMPONENTS_DST_X_CONST_B;
        uint32_t method = second ? NVC7B5_SET_REMAP_CONST_B : NVC7B5_SET_REMAP_CONST_A;
        memcpy(pattern + i * unit, &REG(registers, method), unit);
    }
    for (uint64_t done = 0; done < length; done += sizeof pattern)
        space_store(to + done, pattern, MIN(sizeof pattern, length - done));
}

/* Arrays are tiled on a real card. Here rows simply follow each other, and layers are ignored. */
static uint64_t array_row(const uint32_t *registers, uint32_t width, uint32_t origin, uint64_t line)
{
    uint64_t x = REF_VAL(NVC7B5_SET_DST_ORIGIN_X, REG(registers, origin));
    uint64_t y = REF_VAL(NVC7B5_SET_DST_ORIGIN_Y, REG(registers, origin));
    return ((y + line) * REG(registers, width) + x) * element_bytes(registers);
}

static void copy_line(const uint32_t *registers, uint64_t line, uint64_t length)
{
    uint64_t to = PAIR(registers, NVC7B5_OFFSET_OUT_UPPER, NVC7B5_OFFSET_OUT_LOWER);
    uint64_t from = PAIR(registers, NVC7B5_OFFSET_IN_UPPER, NVC7B5_OFFSET_IN_LOWER);
    if (LAUNCH(registers, DST_MEMORY_LAYOUT) == NVC7B5_LAUNCH_DMA_DST_MEMORY_LAYOUT_PITCH)
        to += line * REG(registers, NVC7B5_PITCH_OUT);
    else
        to += array_row(registers, NVC7B5_SET_DST_WIDTH, NVC7B5_SET_DST_ORIGIN, line);
    if (LAUNCH(registers, SRC_MEMORY_LAYOUT) == NVC7B5_LAUNCH_DMA_SRC_MEMORY_LAYOUT_PITCH)
        from += line * REG(registers, NVC7B5_PITCH_IN);
    else
        from += array_row(registers, NVC7B5_SET_SRC_WIDTH, NVC7B5_SET_SRC_ORIGIN, line);
    if (LAUNCH(registers, REMAP_ENABLE) &&
        REMAP(registers, DST_X) >= NVC7B5_SET_REMAP_COMPONENTS_DST_X_CONST_A)
        fill(registers, to, length);
    else
        space_copy(to, from, length);
}

/* With NVMOCK_COPY_GBPS, a copy holds its channel for as long as the bytes take. That is not GPU
 * time: kernels in other channels run meanwhile. */
static bool is_due(struct channel *channel, uint64_t bytes)
{
    static double speed = -1;
    if (speed < 0)
        speed = setting("NVMOCK_COPY_GBPS", 0);
    if (speed == 0 || !bytes)
        return true;
    if (!channel->copy_ends)
        channel->copy_ends = now_ns() + (uint64_t)((double)bytes / speed);
    if (now_ns() < channel->copy_ends)
        return false;
    channel->copy_ends = 0;
    return true;
}

static void announce(const uint32_t *registers)
{
    uint32_t type = LAUNCH(registers, SEMAPHORE_TYPE);
    if (type != NVC7B5_LAUNCH_DMA_SEMAPHORE_TYPE_NONE)
        semaphore_release((struct semaphore){
            .address = PAIR(registers, NVC7B5_SET_SEMAPHORE_A, NVC7B5_SET_SEMAPHORE_B),
            .payload =
                PAIR(registers, NVC7B5_SET_SEMAPHORE_PAYLOAD_UPPER, NVC7B5_SET_SEMAPHORE_PAYLOAD),
            .wide = LAUNCH(registers, SEMAPHORE_PAYLOAD_SIZE),
            .stamped = type == NVC7B5_LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_SEMAPHORE_WITH_TIMESTAMP,
            .reduction = host_reduction(LAUNCH(registers, SEMAPHORE_REDUCTION_ENABLE),
                                        LAUNCH(registers, SEMAPHORE_REDUCTION)),
        });
    if (LAUNCH(registers, INTERRUPT_TYPE) != NVC7B5_LAUNCH_DMA_INTERRUPT_TYPE_NONE)
        engine_interrupt();
}

bool copy_method(struct channel *channel, uint32_t method, uint32_t data)
{
    uint32_t *registers = channel->copy;
    REG(registers, method) = data;
    if (method != NVC7B5_LAUNCH_DMA)
        return true;
    uint64_t length = REG(registers, NVC7B5_LINE_LENGTH_IN) * element_bytes(registers);
    uint64_t lines = LAUNCH(registers, MULTI_LINE_ENABLE) ? REG(registers, NVC7B5_LINE_COUNT) : 1;
    if (LAUNCH(registers, DATA_TRANSFER_TYPE) == NVC7B5_LAUNCH_DMA_DATA_TRANSFER_TYPE_NONE)
        lines = 0;
    if (!is_due(channel, lines * length))
        return false;
    for (uint64_t line = 0; line < lines; line++)
        copy_line(registers, line, length);
    announce(registers);
    return true;
}
