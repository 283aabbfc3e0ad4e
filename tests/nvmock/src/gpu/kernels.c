/* Kernels, each of which a QMD describes: when they start, and what their end sets off. */
#include "gpu/channel.h"

/* The open kernel modules have no header for version 3.0 of the QMD, so the fields that the mock
 * reads are declared here. The numbers in the padding's names are the words that it covers. */
struct qmd_release {
    uint32_t address_lower;
    uint32_t address_upper : 8, : 12, reduction : 3, enabled : 1, : 2, reduces : 1, trap : 2,
        wide : 1, unstamped : 2;
    uint32_t payload_lower, payload_upper;
};

struct qmd {
    uint32_t words_0_3[4];
    uint32_t : 12, awaits_scheduling : 1, : 1, dependences : 16, : 2;
    uint32_t words_5_11[7];
    uint32_t blocks;
    uint32_t word_13;
    uint32_t dependent1, dependent0;
    uint32_t has_dependent0 : 1, action0 : 3, : 1, has_dependent1 : 1, action1 : 3, : 23;
    uint32_t word_17;
    uint32_t : 16, threads : 16;
    uint32_t word_19;
    uint32_t has_constants : 1, : 31;
    uint32_t words_21_23[3];
    struct qmd_release release0, release1;
    uint32_t constants_lower;
    uint32_t constants_upper : 17, : 15;
    uint32_t words_34_51[18];
    struct qmd_release release2;
    uint32_t words_56_60[5];
    uint16_t dependences_met, rest_of_word_61; /* for the hardware's own use */
    uint32_t words_62_63[2];
};
_Static_assert(sizeof(struct qmd) == 256, "a QMD has 64 words");

enum { ACTION_DECREMENT_DEPENDENCE = 4, PARAMETERS_IN_CONSTANTS = 0x160 };

void kernel_schedule(struct channel *channel, uint64_t address)
{
    if (channel->kernel_count == COUNT(channel->kernels))
        die_full("kernels scheduled at once in a channel", COUNT(channel->kernels));
    channel->kernels[channel->kernel_count++] = address;
}

void kernel_loaded(struct channel *channel, uint64_t address)
{
    const struct qmd *qmd = space_at(address);
    if (!qmd->awaits_scheduling)
        kernel_schedule(channel, address);
}

/* A kernel is launched when the last of its dependences is met. */
void kernel_satisfy(struct channel *channel, uint64_t address)
{
    struct qmd *qmd = space_at(address);
    uint16_t met = qmd->dependences_met + 1;
    bool ready = met >= qmd->dependences;
    qmd->dependences_met = ready ? 0 : met;
    if (ready)
        kernel_schedule(channel, address);
}

/* Returns how long the kernel lasts. */
static uint64_t start(struct channel *channel, const struct qmd *qmd)
{
    if (!qmd->blocks || !qmd->has_constants)
        return 0;
    uint64_t constants = (uint64_t)qmd->constants_upper << 32 | qmd->constants_lower;
    const uint64_t *p = space_at(constants + PARAMETERS_IN_CONSTANTS);
    LOG(LOG_KERNELS, "  kernel of %u x %u, parameters %lx %lx %lx %lx %lx %lx", qmd->blocks,
        qmd->threads, p[0], p[1], p[2], p[3], p[4], p[5]);
    return imitate(channel, &(struct launch){qmd->blocks, qmd->threads, p});
}

static void release(const struct qmd_release *what)
{
    if (what->enabled)
        semaphore_release((struct semaphore){
            .address = (uint64_t)what->address_upper << 32 | what->address_lower,
            .payload = (uint64_t)what->payload_upper << 32 | what->payload_lower,
            .wide = what->wide,
            .stamped = !what->unstamped,
            .reduction = compute_reduction(what->reduces, what->reduction),
        });
    if (what->trap)
        engine_interrupt();
}

static void pass_on(struct channel *channel, uint32_t dependent, uint32_t action)
{
    uint64_t address = dependent * sizeof(struct qmd);
    LOG(LOG_KERNELS, "  dependent %#lx, action %u", address, action);
    if (action == ACTION_DECREMENT_DEPENDENCE)
        kernel_satisfy(channel, address);
    else
        kernel_schedule(channel, address);
}

/* The QMD is passed as a copy, since libcuda may reuse its place after the first release. */
static void finish(struct channel *channel, struct qmd qmd)
{
    release(&qmd.release0);
    release(&qmd.release1);
    release(&qmd.release2);
    if (qmd.has_dependent0)
        pass_on(channel, qmd.dependent0, qmd.action0);
    if (qmd.has_dependent1)
        pass_on(channel, qmd.dependent1, qmd.action1);
}

static bool still_waits(struct channel *channel)
{
    uint64_t room;
    const uint32_t *word = channel->meeting ? (void *)space_find(channel->meeting, &room) : NULL;
    if (!word || __atomic_load_n(word, __ATOMIC_ACQUIRE) >= channel->party)
        channel->meeting = 0;
    return channel->meeting;
}

/* Returns false while a kernel is still running. */
bool kernels_run(struct channel *channel)
{
    while (channel->kernel_count) {
        const struct qmd *qmd = space_at(channel->kernels[channel->kernel_count - 1]);
        if (!channel->running)
            channel->kernel_left = start(channel, qmd);
        channel->running = true;
        if (still_waits(channel))
            return false;
        channel->kernel_left -= time_spend(channel->gpu, channel->kernel_left);
        if (channel->kernel_left)
            return false;
        channel->running = false;
        channel->kernel_count--;
        finish(channel, *qmd);
    }
    return true;
}
