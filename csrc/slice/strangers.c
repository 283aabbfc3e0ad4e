/* A process without the library takes turns on the card unseen, and we are billed for them. NVML
 * sees it, but each of its samples names one process for a whole period, so its figure for us is
 * right only on average. Bills are therefore cut only as far as minutes of samples prove safe. */
#include "slice/budget.h"

#define DEVIATIONS 2.0
#define MEMORY (180.0 * SECOND)
/* The part of the card's time that must be unaccounted for. */
#define PRESENT 0.1
#define IN_SIGHT (2 * SECOND)
#define FORGOTTEN_AFTER (10 * SECOND)
/* If the stranger leaves, one reading's discount is spent before we know. */
#define MOST_AT_ONCE (150 * MS)

uint64_t strangers_discount(struct strangers *strangers, uint64_t share, uint32_t rivals)
{
    /* At most what one more busy rival would have taken. */
    uint64_t cut = min64((uint64_t)((double)share * strangers->discount), share / (rivals + 2));
    cut = min64(cut, strangers->allowance);
    strangers->allowance -= cut;
    return share - cut;
}

/* By Newton's method, so that the library needs no libm. */
static double root(double square)
{
    double guess = SECOND;
    for (int step = 0; step < 32; step++)
        guess = (guess + square / guess) / 2;
    return guess;
}

static void remember(struct sightings *past, const struct reading *reading)
{
    double span = (double)reading->span;
    double kept = 1 - span / MEMORY;
    /* At worst the reading is a single sample, which names us as often as our share. */
    double chance = (double)min64(reading->cap, 50) / 100;
    past->billed = past->billed * kept + (double)reading->billed;
    past->launches = past->launches * kept + (double)reading->launches;
    past->seen = past->seen * kept + span * reading->own / 100;
    past->variance = past->variance * kept * kept + span * span * chance * (1 - chance);
}

static double proven_discount(const struct sightings *past, const struct reading *latest)
{
    /* Samples that never name us, as under MPS, prove nothing. */
    if (past->seen <= 0 || past->launches <= 0 || !latest->billed)
        return 0;
    double ours = (past->seen + DEVIATIONS * root(past->variance)) / past->billed;
    /* Samples take minutes to show that the stranger has eased off. Our speed shows it at once. */
    double speed =
        (double)latest->launches / (double)latest->billed / (past->launches / past->billed);
    ours *= speed > 1 ? speed : 1;
    return ours < 1 ? 1 - ours : 0;
}

void strangers_unseen(struct strangers *strangers, uint64_t span)
{
    strangers->discount = 0;
    strangers->absent_for += span;
    if (strangers->absent_for > FORGOTTEN_AFTER)
        strangers->past = (struct sightings){0};
}

bool strangers_weigh(struct strangers *strangers, const struct reading *reading)
{
    double used = ((double)reading->own + reading->others) / 100;
    double unexplained = used - (double)reading->occupied / (double)reading->span;
    strangers->unexplained += (unexplained - strangers->unexplained) / 4;
    strangers->in_sight = reading->others ? IN_SIGHT : excess(strangers->in_sight, reading->span);
    bool present = strangers->unexplained > PRESENT && strangers->in_sight;
    if (!present) {
        strangers_unseen(strangers, reading->span);
        return false;
    }
    strangers->absent_for = 0;
    remember(&strangers->past, reading);
    strangers->discount = proven_discount(&strangers->past, reading);
    strangers->allowance = MOST_AT_ONCE;
    return true;
}
