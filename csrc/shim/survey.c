/* Memory that no call announces is whatever NVML's figure for this process has beyond the books. */
#include <errno.h>

#include "shim/memory.h"

#define PATIENCE (50 * MS)
#define LONG_PATIENCE SECOND

static bool read_gap(struct card *card, int64_t *gap)
{
    uint64_t listed;
    if (!identity_read(card, &listed) || (!listed && card->contexts))
        return false;
    books_lock();
    uint64_t expected = card->foreign - card->managed;
    for (int kind = 0; kind < HS_KINDS; kind++)
        expected += card->charged[kind];
    books_unlock();
    *gap = (int64_t)(listed - expected);
    return true;
}

static bool read_gap_exactly(struct card *card, int64_t *gap, uint64_t patience)
{
    if (!card->measured || !gate_shut(patience))
        return false;
    int saved = errno;
    bool known = false;
    /* A synchronize or a trim shrinks a cache without entering the gate. */
    uint64_t version = caches_refresh(false);
    for (int try = 0; try < 3 && !known; try++) {
        uint64_t before = version;
        known = read_gap(card, gap) && (version = caches_refresh(false)) == before;
    }
    gate_open();
    errno = saved;
    return known;
}

bool survey_gap(struct card *card, int64_t *gap)
{
    return read_gap_exactly(card, gap, LONG_PATIENCE);
}

/* Gives what is left of a gap below zero. */
static int64_t close_gap(struct card *card, int64_t gap)
{
    books_lock();
    uint64_t missing = gap < 0 ? (uint64_t)-gap : 0;
    /* Managed memory that has yet to arrive must not pass for unannounced memory that has gone. */
    card->absent = min64(card->absent, excess(missing, card->doubted));
    card->doubted = 0;
    if (gap > 0) {
        memory_force(card, HS_UNANNOUNCED, (uint64_t)gap);
        gap = 0;
    } else {
        uint64_t refund = min64(missing - card->absent, card->charged[HS_UNANNOUNCED]);
        uint64_t dropped =
            min64(missing - card->absent - refund, card->foreign); /* with a context */
        memory_refund(card, HS_UNANNOUNCED, refund);
        card->foreign -= dropped;
        gap += (int64_t)(refund + dropped);
    }
    books_unlock();
    return gap;
}

/* With a call stuck in the gate the books may be a step behind, so only a rise that two readings
 * agree on is believed. */
static void survey_roughly(struct card *card)
{
    int64_t first;
    int64_t second;
    if (read_gap(card, &first) && first > 0 && read_gap(card, &second) && second == first)
        close_gap(card, first);
}

static void survey_locked(struct card *card)
{
    int64_t gap;
    if (read_gap_exactly(card, &gap, PATIENCE)) {
        close_gap(card, gap);
    } else if (card->measured) {
        survey_roughly(card);
    } else {
        books_lock();
        memory_refund(card, HS_UNANNOUNCED, card->doubted);
        card->doubted = 0;
        books_unlock();
    }
}

void survey(struct card *card)
{
    if (!lock_within(&card->surveying, PATIENCE))
        return; /* a measured call is under way, and began with a survey */
    survey_locked(card);
    pthread_mutex_unlock(&card->surveying);
}

void survey_all(void)
{
    EACH_CARD (card) {
        survey(card);
    }
}

void survey_awaiting(void)
{
    EACH_CARD (card) {
        if (LOAD(card->waits_to_watch))
            survey(card);
    }
}

/* Later, what they released could not be told from managed memory that has yet to arrive. */
void survey_pending_frees(void)
{
    if (!managed_is_unlisted())
        survey_awaiting();
}

void survey_lightly(struct card *card)
{
    int64_t gap;
    if (pthread_mutex_trylock(&card->surveying) != 0)
        return;
    if (!card->measured || (read_gap(card, &gap) && gap != 0))
        survey_locked(card);
    pthread_mutex_unlock(&card->surveying);
}

bool measure_begin(struct measure *measure, struct request *request, enum hs_kind kind,
                   uint64_t least)
{
    struct card *card = request->card;
    int64_t gap;
    *measure = (struct measure){.card = card, .kind = kind};
    pthread_mutex_lock(&card->surveying);
    if (survey_gap(card, &gap))
        measure->gap_before = close_gap(card, gap);
    request->cost = round_up(least, 1U << UNIT_SHIFT);
    books_lock();
    bool fits = memory_charge(card, kind, request->cost);
    books_unlock();
    measure->charged = fits ? request->cost : 0;
    return fits;
}

bool measure_charge(struct measure *measure, struct request *request, uint64_t estimate)
{
    int64_t gap;
    uint64_t cost = estimate;
    if (survey_gap(measure->card, &gap)) {
        int64_t measured = (int64_t)measure->charged + gap - measure->gap_before;
        cost = measured > 0 ? (uint64_t)measured : 0;
    }
    request->cost = round_up(cost, 1U << UNIT_SHIFT);
    books_lock();
    bool fits = memory_settle(measure->card, measure->kind, measure->charged, request->cost);
    books_unlock();
    if (fits)
        measure->charged = request->cost;
    return fits;
}

CUresult measure_end(struct measure *measure, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        books_lock();
        memory_refund(measure->card, measure->kind, measure->charged);
        books_unlock();
    }
    pthread_mutex_unlock(&measure->card->surveying);
    return result;
}

void import_begin(struct import *import)
{
    *import = (struct import){0};
    EACH_CARD (card) {
        pthread_mutex_lock(&card->surveying);
        import->known[card->device] = survey_gap(card, &import->gaps[card->device]);
    }
}

CUresult import_end(struct import *import, CUresult result)
{
    EACH_CARD (card) {
        int64_t gap;
        if (result == CUDA_SUCCESS && import->known[card->device] && survey_gap(card, &gap)) {
            int64_t foreign = (int64_t)card->foreign + gap - import->gaps[card->device];
            card->foreign = foreign > 0 ? (uint64_t)foreign : 0;
        }
        pthread_mutex_unlock(&card->surveying);
    }
    return result;
}
