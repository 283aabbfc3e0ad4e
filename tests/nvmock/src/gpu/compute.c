/* The compute engine's methods: inline copies, semaphores, and the scheduling of kernels. */
#include "gpu/channel.h"

#include <class/clc7c0.h>

#define LAUNCH(registers, field)                                                                   \
    REF_VAL(NVC7C0_LAUNCH_DMA_##field, REG(registers, NVC7C0_LAUNCH_DMA))
#define EXECUTE(name) NVC7C0_REPORT_SEMAPHORE_EXECUTE_##name
#define REPORT(name) NVC7C0_SET_REPORT_SEMAPHORE_D_##name

enum { QMD_WORDS = 64, QMD_SHIFT = 8 };

static void load_inline_data(struct channel *channel, uint32_t data)
{
    const uint32_t *registers = channel->compute;
    uint64_t width = REG(registers, NVC7C0_LINE_LENGTH_IN);
    uint64_t padded = roundup(MAX(width, 1), sizeof data);
    uint64_t line = channel->inline_done / padded, column = channel->inline_done % padded;
    uint64_t to = PAIR(registers, NVC7C0_OFFSET_OUT_UPPER, NVC7C0_OFFSET_OUT) + column;
    if (LAUNCH(registers, DST_MEMORY_LAYOUT) == NVC7C0_LAUNCH_DMA_DST_MEMORY_LAYOUT_PITCH)
        to += line * REG(registers, NVC7C0_PITCH_OUT);
    else
        to += (REG(registers, NVC7C0_SET_DST_ORIGIN_SAMPLES_Y) + line) *
                  REG(registers, NVC7C0_SET_DST_WIDTH) +
              REG(registers, NVC7C0_SET_DST_ORIGIN_BYTES_X);
    space_store(to, &data, MIN(sizeof data, width - column));
    channel->inline_done += sizeof data;
    if (channel->inline_done != padded * REG(registers, NVC7C0_LINE_COUNT) ||
        LAUNCH(registers, COMPLETION_TYPE) != NVC7C0_LAUNCH_DMA_COMPLETION_TYPE_RELEASE_SEMAPHORE)
        return;
    semaphore_release((struct semaphore){
        .address = PAIR(registers, NVC7C0_SET_I2M_SEMAPHORE_A, NVC7C0_SET_I2M_SEMAPHORE_B),
        .payload = REG(registers, NVC7C0_SET_I2M_SEMAPHORE_C),
        .stamped = LAUNCH(registers, SEMAPHORE_STRUCT_SIZE) ==
                   NVC7C0_LAUNCH_DMA_SEMAPHORE_STRUCT_SIZE_FOUR_WORDS,
        .reduction =
            compute_reduction(LAUNCH(registers, REDUCTION_ENABLE), LAUNCH(registers, REDUCTION_OP)),
    });
}

static bool execute_semaphore(const uint32_t *registers, uint32_t data)
{
    uint32_t operation = REF_VAL(EXECUTE(OPERATION), data);
    struct semaphore semaphore = {
        .address = PAIR(registers, NVC7C0_SET_REPORT_SEMAPHORE_ADDRESS_UPPER,
                        NVC7C0_SET_REPORT_SEMAPHORE_ADDRESS_LOWER),
        .payload = PAIR(registers, NVC7C0_SET_REPORT_SEMAPHORE_PAYLOAD_UPPER,
                        NVC7C0_SET_REPORT_SEMAPHORE_PAYLOAD_LOWER),
        .wide = REF_VAL(EXECUTE(PAYLOAD_SIZE64), data),
        .stamped =
            REF_VAL(EXECUTE(STRUCTURE_SIZE), data) == EXECUTE(STRUCTURE_SIZE_SEMAPHORE_FOUR_WORDS),
        .reduction = compute_reduction(REF_VAL(EXECUTE(REDUCTION_ENABLE), data),
                                       REF_VAL(EXECUTE(REDUCTION_OP), data)),
    };
    if (operation == EXECUTE(OPERATION_ACQUIRE))
        return semaphore_acquired(semaphore, NVC56F_SEM_EXECUTE_OPERATION_ACQ_CIRC_GEQ);
    if (operation == EXECUTE(OPERATION_RELEASE))
        semaphore_release(semaphore);
    if (operation == EXECUTE(OPERATION_TRAP) || REF_VAL(EXECUTE(AWAKEN_ENABLE), data) ||
        REF_VAL(EXECUTE(TRAP_TYPE), data))
        engine_interrupt();
    return true;
}

static void report_semaphore(const uint32_t *registers, uint32_t data)
{
    uint32_t operation = REF_VAL(REPORT(OPERATION), data);
    if (operation == REPORT(OPERATION_RELEASE))
        semaphore_release((struct semaphore){
            .address =
                PAIR(registers, NVC7C0_SET_REPORT_SEMAPHORE_A, NVC7C0_SET_REPORT_SEMAPHORE_B),
            .payload = REG(registers, NVC7C0_SET_REPORT_SEMAPHORE_C),
            .stamped = REF_VAL(REPORT(STRUCTURE_SIZE), data) == REPORT(STRUCTURE_SIZE_FOUR_WORDS),
            .reduction = compute_reduction(REF_VAL(REPORT(REDUCTION_ENABLE), data),
                                           REF_VAL(REPORT(REDUCTION_OP), data)),
        });
    if (operation == REPORT(OPERATION_TRAP) || REF_VAL(REPORT(AWAKEN_ENABLE), data) ||
        REF_VAL(REPORT(CONDITIONAL_TRAP), data))
        engine_interrupt();
}

static void load_inline_qmd(struct channel *channel, uint64_t offset, uint32_t data)
{
    const uint32_t *registers = channel->compute;
    uint64_t upper = (uint8_t)REG(registers, NVC7C0_SET_INLINE_QMD_ADDRESS_A);
    uint64_t qmd = (upper << 32 | REG(registers, NVC7C0_SET_INLINE_QMD_ADDRESS_B)) << QMD_SHIFT;
    space_store(qmd + offset, &data, sizeof data);
    if (offset == (QMD_WORDS - 1) * sizeof data)
        kernel_loaded(channel, qmd);
}

static void act_on_qmd(struct channel *channel, uint32_t action)
{
    uint64_t qmd = (uint64_t)REG(channel->compute, NVC7C0_SEND_PCAS_A) << QMD_SHIFT;
    switch (action) {
    case NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_SCHEDULE:
    case NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_COPY_SCHEDULE:
    case NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_PREFETCH_SCHEDULE:
    case NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_PREFETCH_COPY_SCHEDULE:
        kernel_schedule(channel, qmd);
        break;
    case NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_DECREMENT_DEPENDENCE:
        kernel_satisfy(channel, qmd);
        break;
    default:
        break;
    }
}

bool compute_method(struct channel *channel, uint32_t method, uint32_t data)
{
    REG(channel->compute, method) = data;
    switch (method) {
    case NVC7C0_LAUNCH_DMA:
        channel->inline_done = 0;
        break;
    case NVC7C0_LOAD_INLINE_DATA:
        load_inline_data(channel, data);
        break;
    case NVC7C0_REPORT_SEMAPHORE_EXECUTE:
        return execute_semaphore(channel->compute, data);
    case NVC7C0_SET_REPORT_SEMAPHORE_D:
        report_semaphore(channel->compute, data);
        break;
    case NVC7C0_LOAD_INLINE_QMD_DATA(0)... NVC7C0_LOAD_INLINE_QMD_DATA(QMD_WORDS - 1):
        load_inline_qmd(channel, method - NVC7C0_LOAD_INLINE_QMD_DATA(0), data);
        break;
    case NVC7C0_SEND_SIGNALING_PCAS_B:
        if (REF_VAL(NVC7C0_SEND_SIGNALING_PCAS_B_SCHEDULE, data))
            act_on_qmd(channel, NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_SCHEDULE);
        break;
    case NVC7C0_SEND_SIGNALING_PCAS2_B:
        act_on_qmd(channel, REF_VAL(NVC7C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION, data));
        break;
    default:
        break;
    }
    return true;
}
