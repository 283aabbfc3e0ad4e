/* Releasing and acquiring semaphores, for every engine. */
#include "gpu/channel.h"

#include <class/clc7c0.h>

/* The host's and the copy engine's methods number their reductions alike. */
enum reduction host_reduction(bool enabled, uint32_t code)
{
    static const enum reduction by_code[] = {
        [NVC56F_SEM_EXECUTE_REDUCTION_IMIN] = LEAST,
        [NVC56F_SEM_EXECUTE_REDUCTION_IMAX] = MOST,
        [NVC56F_SEM_EXECUTE_REDUCTION_IXOR] = XOR,
        [NVC56F_SEM_EXECUTE_REDUCTION_IAND] = AND,
        [NVC56F_SEM_EXECUTE_REDUCTION_IOR] = OR,
        [NVC56F_SEM_EXECUTE_REDUCTION_IADD] = ADD,
        [NVC56F_SEM_EXECUTE_REDUCTION_INC] = INCREMENT,
        [NVC56F_SEM_EXECUTE_REDUCTION_DEC] = DECREMENT,
    };
    return enabled ? by_code[code % COUNT(by_code)] : SET;
}

/* So do the compute engine's methods and its QMDs. */
enum reduction compute_reduction(bool enabled, uint32_t code)
{
    static const enum reduction by_code[] = {
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_ADD] = ADD,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_MIN] = LEAST,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_MAX] = MOST,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_INC] = INCREMENT,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_DEC] = DECREMENT,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_AND] = AND,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_OR] = OR,
        [NVC7C0_LAUNCH_DMA_REDUCTION_OP_RED_XOR] = XOR,
    };
    return enabled ? by_code[code % COUNT(by_code)] : SET;
}

static uint64_t reduce(enum reduction reduction, uint64_t old, uint64_t payload)
{
    switch (reduction) {
    case ADD:
        return old + payload;
    case LEAST:
        return MIN(old, payload);
    case MOST:
        return MAX(old, payload);
    case INCREMENT:
        return old >= payload ? 0 : old + 1;
    case DECREMENT:
        return !old || old > payload ? payload : old - 1;
    case AND:
        return old & payload;
    case OR:
        return old | payload;
    case XOR:
        return old ^ payload;
    default:
        return payload;
    }
}

static uint64_t mask_of(struct semaphore semaphore)
{
    return semaphore.wide ? UINT64_MAX : UINT32_MAX;
}

static uint64_t value_at(const void *place, bool wide)
{
    return wide ? __atomic_load_n((const uint64_t *)place, __ATOMIC_ACQUIRE)
                : __atomic_load_n((const uint32_t *)place, __ATOMIC_ACQUIRE);
}

/* A stamped semaphore is a 64-bit value and then the time, which is written first. */
void semaphore_release(struct semaphore semaphore)
{
    uint64_t *place = space_at(semaphore.address), mask = mask_of(semaphore);
    uint64_t old = value_at(place, semaphore.wide);
    uint64_t value = reduce(semaphore.reduction, old, semaphore.payload & mask) & mask;
    LOG(LOG_KERNELS, "  release %#lx = %#lx", semaphore.address, value);
    if (semaphore.stamped)
        place[1] = wall_ns();
    if (semaphore.wide || semaphore.stamped)
        __atomic_store_n(place, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint32_t *)place, (uint32_t)value, __ATOMIC_RELEASE);
}

/* The operation is one of SEM_EXECUTE's. */
bool semaphore_acquired(struct semaphore semaphore, uint32_t operation)
{
    uint64_t mask = mask_of(semaphore), payload = semaphore.payload & mask;
    uint64_t value = value_at(space_at(semaphore.address), semaphore.wide);
    switch (operation) {
    case NVC56F_SEM_EXECUTE_OPERATION_ACQUIRE:
        return value == payload;
    case NVC56F_SEM_EXECUTE_OPERATION_ACQ_STRICT_GEQ:
        return value >= payload;
    case NVC56F_SEM_EXECUTE_OPERATION_ACQ_CIRC_GEQ:
        return ((value - payload) & mask) <= mask / 2;
    case NVC56F_SEM_EXECUTE_OPERATION_ACQ_AND:
        return value & payload;
    default:
        return ~(value | payload) & mask;
    }
}
