/* The methods that a channel obeys by itself. */
#include "gpu/channel.h"

static bool old_semaphore(const uint32_t *registers, uint32_t data)
{
    uint32_t operation = REF_VAL(NVC56F_SEMAPHORED_OPERATION, data);
    struct semaphore semaphore = {
        .address = PAIR(registers, NVC56F_SEMAPHOREA, NVC56F_SEMAPHOREB),
        .payload = REG(registers, NVC56F_SEMAPHOREC),
        .stamped =
            REF_VAL(NVC56F_SEMAPHORED_RELEASE_SIZE, data) == NVC56F_SEMAPHORED_RELEASE_SIZE_16BYTE,
        .reduction = host_reduction(operation == NVC56F_SEMAPHORED_OPERATION_REDUCTION,
                                    REF_VAL(NVC56F_SEMAPHORED_REDUCTION, data)),
    };
    switch (operation) {
    case NVC56F_SEMAPHORED_OPERATION_ACQUIRE:
        return semaphore_acquired(semaphore, NVC56F_SEM_EXECUTE_OPERATION_ACQUIRE);
    case NVC56F_SEMAPHORED_OPERATION_ACQ_GEQ:
        return semaphore_acquired(semaphore, NVC56F_SEM_EXECUTE_OPERATION_ACQ_CIRC_GEQ);
    case NVC56F_SEMAPHORED_OPERATION_ACQ_AND:
        return semaphore_acquired(semaphore, NVC56F_SEM_EXECUTE_OPERATION_ACQ_AND);
    default:
        semaphore_release(semaphore);
        return true;
    }
}

static bool execute_semaphore(const uint32_t *registers, uint32_t data)
{
    uint32_t operation = REF_VAL(NVC56F_SEM_EXECUTE_OPERATION, data);
    bool reduces = operation == NVC56F_SEM_EXECUTE_OPERATION_REDUCTION;
    struct semaphore semaphore = {
        .address = PAIR(registers, NVC56F_SEM_ADDR_HI, NVC56F_SEM_ADDR_LO),
        .payload = PAIR(registers, NVC56F_SEM_PAYLOAD_HI, NVC56F_SEM_PAYLOAD_LO),
        .wide = REF_VAL(NVC56F_SEM_EXECUTE_PAYLOAD_SIZE, data),
        .stamped = REF_VAL(NVC56F_SEM_EXECUTE_RELEASE_TIMESTAMP, data),
        .reduction = host_reduction(reduces, REF_VAL(NVC56F_SEM_EXECUTE_REDUCTION, data)),
    };
    if (!reduces && operation != NVC56F_SEM_EXECUTE_OPERATION_RELEASE)
        return semaphore_acquired(semaphore, operation);
    semaphore_release(semaphore);
    return true;
}

bool host_method(struct channel *channel, uint32_t method, uint32_t data)
{
    REG(channel->host, method) = data;
    switch (method) {
    case NVC56F_SET_OBJECT:
        channel->is_copy[channel->subchannel] =
            REF_VAL(NVC56F_SET_OBJECT_NVCLASS, data) == AMPERE_DMA_COPY_B;
        return true;
    case NVC56F_NON_STALL_INTERRUPT:
        engine_interrupt();
        return true;
    case NVC56F_SEMAPHORED:
        return old_semaphore(channel->host, data);
    case NVC56F_SEM_EXECUTE:
        return execute_semaphore(channel->host, data);
    default:
        return true;
    }
}
