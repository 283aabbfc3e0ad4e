/* Launches return at once, so a budget alone would let a whole queue through before the first bill.
 * A stream therefore gets a fence every `window` launches, and waits for the fence before. */
#include "slice/budget.h"

#define MEMORY_WORK (32 * MS)
#define MEMORY_LAUNCHES 8192
#define TINY_KERNEL (15 * US)
#define WIDEST 256
#define CHEAP 128 /* a fence costs two or three calls */
#define LONGEST_HOLD (5 * SECOND)

uint64_t pace_kernel(const struct pace *pace)
{
    return pace->work / max64(pace->launches, 1);
}

static void remember(struct pace *pace, const struct pace_step *step)
{
    /* A wait far beyond the expected means that the kernels have grown, and the past misleads. */
    if (step->waited > 8 * MS && step->work > 8 * MS + 4 * step->launches * pace_kernel(pace))
        pace->work = pace->launches = 0;
    pace->work += step->work;
    pace->launches += step->launches;
    while ((pace->work > MEMORY_WORK && pace->launches >= 8) || pace->launches > MEMORY_LAUNCHES) {
        pace->work = pace->work * (pace->launches / 2) / pace->launches;
        pace->launches /= 2;
    }
}

static uint64_t widest_window(const struct pace *pace, const struct pace_step *step)
{
    uint64_t kernel = max64(pace_kernel(pace), 1);
    if (!step->binding) /* deep enough not to cost the program its overlap, within the credit */
        return min64(max64(min64(step->credit, BUDGET_CREDIT) / 3, 4 * MS) / kernel,
                     step->waited ? WIDEST : max64(pace->window, CHEAP));
    if (step->contended) /* deep enough to fill a turn on the card */
        return min64(4 * MS / kernel, WIDEST);
    if (kernel < TINY_KERNEL && pace->launches >= UINT64_C(4) * CHEAP)
        return WIDEST;
    /* Were the kernels to grow to 20 ms, two such windows would still be under 10 points of any
     * two seconds. The slice is being held back anyway, so the fences cost it nothing. */
    return min64(4 * MS / kernel, 280 / (100 - step->cap));
}

void pace_advance(struct pace *pace, const struct pace_step *step)
{
    remember(pace, step);
    uint64_t doubled = max64(pace->window, 2 * step->launches);
    pace->window = (uint32_t)max64(min64(doubled, widest_window(pace, step)), 1);
}

uint64_t pace_longest_hold(uint32_t cap, uint64_t kernel, uint64_t last_hold, bool peers)
{
    /* A little over what each launch costs, so that a debt is paid off even in instalments. */
    uint64_t instalment = max64(BUDGET_PATIENCE, kernel * 110 / cap);
    /* A rank that spins while its peer is held is billed for it. Held in turn for that bill over
     * the cap, it would make the peer spin longer still; growing by half a kernel cannot diverge.
     */
    uint64_t at_once = peers ? max64(BUDGET_PATIENCE, 20 * MS * 110 / cap) : LONGEST_HOLD;
    return min64(instalment, max64(at_once, last_hold + kernel / 2));
}
