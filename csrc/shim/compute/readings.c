/* NVML's samples of who had the card, read while a cap binds. slice/strangers.c says what for. */
#include "shim/compute/meter.h"

/* A card's sampling period is a second at most. */
#define LONGEST_SPAN (3 * SECOND)

/* Fills in the percentages, and moves `since` past the samples. */
static nvmlReturn_t read_samples(struct card *card, unsigned long long *since,
                                 struct reading *reading)
{
    nvmlProcessUtilizationSample_t samples[MOST_SAMPLES];
    unsigned int count = COUNT(samples);
    inside_nvml++;
    nvmlReturn_t result =
        NVML(nvmlDeviceGetProcessUtilization, card_in_nvml(card), samples, &count, *since);
    inside_nvml--;
    if (result != NVML_SUCCESS)
        return result;
    for (unsigned int i = 0; i < min64(count, COUNT(samples)); i++) {
        *since = max64(*since, samples[i].timeStamp);
        if (samples[i].smUtil > 100) /* drivers do give such values */
            result = NVML_ERROR_UNKNOWN;
        else if (samples[i].pid == LOAD(shim.listed_pid))
            reading->own += samples[i].smUtil;
        else
            reading->others += samples[i].smUtil;
    }
    return count ? result : NVML_ERROR_NOT_FOUND;
}

static void take_reading(struct card *card)
{
    struct card_meter *state = &meter.cards[card->index];
    struct reading reading = {0};
    uint64_t now = hs_now();
    lock(LOCK_METER);
    bool binding = excess(now, state->held_at) < SECOND && (reading.cap = meter_cap(card, now));
    unsigned long long since = state->samples_since;
    unlock(LOCK_METER);

    nvmlReturn_t result = NVML_ERROR_UNKNOWN;
    reading.span = now - state->read_at;
    if (binding && reading.span < LONGEST_SPAN)
        result = read_samples(card, &since, &reading);

    lock(LOCK_METER);
    if (result != NVML_ERROR_NOT_FOUND) { /* or else it is too soon, and the span goes on */
        reading.billed = state->reading.billed;
        reading.launches = state->reading.launches;
        reading.occupied = state->reading.occupied;
        if (result != NVML_SUCCESS)
            strangers_unseen(&state->strangers, reading.span);
        else if (strangers_weigh(&state->strangers, &reading))
            state->contended_at = now;
        state->samples_since = result == NVML_SUCCESS ? since : hs_wall_clock() / US;
        state->reading = (struct reading){0};
        state->read_at = now;
    }
    unlock(LOCK_METER);
}

void meter_take_readings(void)
{
    EACH_CARD (card) {
        if (LOAD(meter.awake) && LOAD(shim.listed_pid))
            take_reading(card);
    }
}
