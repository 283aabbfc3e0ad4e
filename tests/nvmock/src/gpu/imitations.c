/* The few kernels whose effect the mock imitates. It knows each by its shape and parameters. */
#include "gpu/channel.h"

static bool is_address(uint64_t parameter)
{
    return parameter > UINT32_MAX;
}

/* libcuda does a large memset with 512 threads and 2048 words to a block, and the parameters
 * {address, word, count}. Only the first and last 64 KiB are written. */
static void imitate_memset(const struct launch *launch)
{
    enum { WORDS_PER_BLOCK = 2048, EDGE_WORDS = 16384 };
    uint64_t to = launch->parameters[0], value = launch->parameters[1];
    uint64_t words = launch->parameters[2];
    bool shaped = launch->threads == 512 || (launch->threads == 32 && words == 1);
    if (!shaped || !is_address(to) || is_address(value) ||
        labs((long)(words / WORDS_PER_BLOCK) - launch->blocks) > 1)
        return;
    uint32_t word = value;
    for (uint64_t i = 0; i < words; i++) {
        if (i == EDGE_WORDS)
            i = MAX(i, words - EDGE_WORDS);
        space_store(to + i * sizeof word, &word, sizeof word);
    }
}

/* Its copies within the card, or from managed memory, have 256 threads to a block, and the
 * parameters {to, from, words}. */
static void imitate_memcpy(const struct launch *launch)
{
    enum { THREADS = 256, MOST_WORDS = 1 << 18 };
    uint64_t to = launch->parameters[0], from = launch->parameters[1];
    uint64_t words = launch->parameters[2];
    if (launch->threads == THREADS && is_address(to) && is_address(from) && words < MOST_WORDS &&
        !launch->parameters[3] && launch->blocks == howmany(words, THREADS))
        space_copy(to, from, words * sizeof(uint32_t));
}

/* A kernel with the parameters {"meetmeet", address, party} stands for a collective: it adds 1 to
 * the 32-bit word at that address, and ends when the word has reached `party`. The wait takes no
 * GPU time. */
static void imitate_meeting(struct channel *channel, const struct launch *launch)
{
    if (launch->parameters[0] != 0x6d6565746d656574)
        return;
    channel->meeting = launch->parameters[1];
    channel->party = launch->parameters[2];
    __atomic_add_fetch((uint32_t *)space_at(channel->meeting), 1, __ATOMIC_SEQ_CST);
}

/* One wave of 256-thread blocks, with a small first parameter, is taken for a kernel that spins for
 * that many nanoseconds. */
static bool is_spin(const struct launch *launch)
{
    enum { THREADS = 256, BLOCKS_PER_SM = 6 };
    return launch->threads == THREADS && launch->blocks == SM_COUNT * BLOCKS_PER_SM &&
           launch->parameters[0] < 4 * SECOND;
}

/* Has the kernel's effect, if it is known, and returns how long the kernel lasts. */
uint64_t imitate(struct channel *channel, const struct launch *launch)
{
    static double usual = -1;
    if (usual < 0)
        usual = setting("NVMOCK_KERNEL_NS", 2000);
    imitate_memset(launch);
    imitate_memcpy(launch);
    imitate_meeting(channel, launch);
    return is_spin(launch) ? launch->parameters[0] : (uint64_t)usual;
}
