#include "sim/schedule.h"

#include <string.h>

enum mode { PREDICT, OBSERVE, PUBLISH };
enum { HEAD_BITS = 16, PLAN_HEADER = offsetof(struct sim_plan, runners) };

/* A waiter cannot foresee a peer's launch, so it looks again this often. */
#define PEER_POLL (100 * MICROSECOND)

struct walk {
    const struct sim *sim;
    struct sim_card *card;
    struct sim_plan *plan;
    int index;
    enum mode mode;
    int64_t until;
    int64_t goal; /* a prediction ends when this process has come so far */
};

static void take_samples(const struct walk *walk, int64_t end, bool busy)
{
    struct sim_plan *plan = walk->plan;
    int64_t period = walk->sim->state->machine.sample;
    plan->next_sample = sim_max(plan->next_sample, (end / period - SIM_SAMPLES + 1) * period);
    for (; plan->next_sample <= end; plan->next_sample += period) {
        struct sim_sample *sample = &walk->card->samples[plan->next_sample / period % SIM_SAMPLES];
        plan->sample_busy = plan->busy + (busy ? plan->next_sample - plan->now : 0);
        if (sample->end != plan->next_sample) {
            sample->busy = plan->sample_busy;
            sample->serial = plan->sampled;
            sample->end = plan->next_sample;
        }
        if (busy)
            plan->sampled = plan->last;
    }
}

/* Moves the clock. A sample names one process, drawn in proportion to its time in the period. */
static void pass(const struct walk *walk, int64_t end, bool busy)
{
    struct sim_plan *plan = walk->plan;
    if (busy && plan->sampled != plan->last) {
        int64_t step = sim_min(end, plan->next_sample) - plan->now;
        double draw = (double)((uint64_t)plan->now * 0x9e3779b97f4a7c15 >> 40) / (1 << 24);
        if (draw * (double)(plan->busy - plan->sample_busy + step) < (double)step)
            plan->sampled = plan->last;
    }
    if (end >= plan->next_sample && walk->mode != PREDICT)
        take_samples(walk, end, busy);
    if (busy)
        plan->busy += end - plan->now;
    plan->now = end;
}

static const struct sim_hold *next_hold(const struct walk *walk, const struct sim_runner *runner)
{
    if (runner->next_hold == runner->holds)
        return NULL;
    return &walk->card->lanes[runner->slot].holds[runner->next_hold % SIM_RING];
}

static int64_t release_time(const struct walk *walk, const struct sim_hold *hold)
{
    int64_t release = hold->until;
    for (uint32_t i = 0; i < hold->ranks; i++) {
        const struct sim_rank *rank = &walk->sim->state->ranks[hold->group][i];
        uint64_t arrivals = rank->arrivals;
        if (arrivals <= hold->round)
            return SIM_NEVER;
        if (arrivals - hold->round < SIM_RING)
            release = sim_max(release, rank->arrived_at[hold->round % SIM_RING]);
    }
    return release;
}

static int64_t death_of(const struct walk *walk, const struct sim_runner *runner)
{
    const struct sim_record *record = sim_record(walk->sim, runner->serial);
    if (!record)
        return 0;
    return record->dead == runner->serial ? record->died_at : SIM_NEVER;
}

static int64_t ready_at(const struct walk *walk, const struct sim_runner *runner)
{
    const struct sim_hold *hold = next_hold(walk, runner);
    return hold && !hold->ranks && hold->at <= runner->progress ? hold->until : 0;
}

static void end_turn(struct sim_plan *plan, bool again)
{
    struct sim_runner first = plan->runners[0];
    memmove(plan->runners, plan->runners + 1, (plan->count - 1) * sizeof first);
    if (again)
        plan->runners[plan->count - 1] = first;
    else
        plan->count--;
    plan->in_turn = false;
}

static void retire(const struct walk *walk)
{
    const struct sim_runner *runner = &walk->plan->runners[0];
    struct sim_record *record = sim_record(walk->sim, runner->serial);
    if (record && walk->mode != PREDICT) {
        SIM_RAISE(sim_usage(walk->sim, record, walk->index)->progress, runner->progress);
        SIM_RAISE(sim_usage(walk->sim, record, walk->index)->waited, runner->waited);
    }
    end_turn(walk->plan, false);
}

/* Segments tie a process's progress to the clock, which gives events their times. */
static void begin_segment(const struct walk *walk, int64_t start)
{
    const struct sim_runner *runner = &walk->plan->runners[0];
    if (walk->mode == PUBLISH)
        walk->card->segments[walk->plan->segments++ % SIM_SEGMENTS] =
            (struct sim_segment){runner->serial, start, runner->progress};
}

static void begin_turn(const struct walk *walk)
{
    const struct sim_machine_settings *machine = &walk->sim->state->machine;
    struct sim_plan *plan = walk->plan;
    int64_t wake = walk->until;
    for (uint32_t left = plan->count; left; left--) {
        const struct sim_runner *runner = &plan->runners[0];
        int64_t ready = ready_at(walk, runner);
        if (death_of(walk, runner) <= plan->now) {
            retire(walk);
        } else if (ready > plan->now) {
            wake = sim_min(wake, ready);
            end_turn(plan, true);
        } else {
            bool switches = plan->last && plan->last != runner->serial;
            plan->switch_end = plan->now + (switches ? machine->switch_cost : 0);
            plan->turn_end = plan->switch_end + machine->turn;
            plan->last = runner->serial;
            plan->in_turn = true;
            begin_segment(walk, plan->switch_end);
            return;
        }
    }
    pass(walk, wake, false);
}

static void stall(struct walk *walk, const struct sim_hold *hold, int64_t end)
{
    struct sim_plan *plan = walk->plan;
    struct sim_runner *runner = &plan->runners[0];
    int64_t release = release_time(walk, hold);
    if (release <= plan->now) {
        runner->next_hold++;
        begin_segment(walk, plan->now);
    } else if (!hold->ranks) {
        end_turn(plan, true);
    } else {
        if (walk->mode == PREDICT && release == SIM_NEVER)
            walk->until = sim_min(walk->until, plan->now + PEER_POLL);
        end = sim_min(sim_min(end, release), walk->until);
        runner->waited += end - plan->now;
        pass(walk, end, true);
    }
}

static void run(struct walk *walk)
{
    struct sim_plan *plan = walk->plan;
    struct sim_runner *runner = &plan->runners[0];
    const struct sim_hold *hold = next_hold(walk, runner);
    int64_t death = death_of(walk, runner);
    int64_t end = sim_min(sim_min(walk->until, death), plan->count > 1 ? plan->turn_end : death);
    if (death <= plan->now) {
        retire(walk);
    } else if (end <= plan->now) {
        end_turn(plan, true);
    } else if (hold && hold->at <= runner->progress) {
        stall(walk, hold, end);
    } else {
        bool awaited = walk->mode == PREDICT && runner->serial == walk->sim->self->serial;
        int64_t stop = sim_min(hold ? hold->at : runner->demand, awaited ? walk->goal : SIM_NEVER);
        int64_t step = sim_max(0, sim_min(end - plan->now, stop - runner->progress));
        runner->progress += step;
        pass(walk, plan->now + step, true);
        if (awaited && runner->progress >= walk->goal)
            walk->until = plan->now;
        if (runner->progress >= runner->demand)
            retire(walk);
    }
}

static void advance(struct walk *walk)
{
    struct sim_plan *plan = walk->plan;
    while (plan->now < walk->until) {
        if (!plan->in_turn)
            begin_turn(walk);
        else if (plan->now < plan->switch_end)
            pass(walk, sim_min(plan->switch_end, walk->until), false);
        else
            run(walk);
    }
}

static struct sim_plan *plan_named(struct sim_card *card, uint64_t head)
{
    uint64_t name = head % (1 << HEAD_BITS);
    return &card->lanes[name / 2].plans[name % 2];
}

/* False if the plan was replaced, and so perhaps rewritten, while it was being copied. */
static bool catch_up(const struct sim *sim, int index, uint64_t head, struct sim_plan *plan,
                     enum mode mode)
{
    struct sim_card *card = &sim->state->cards[index];
    const struct sim_plan *current = plan_named(card, head);
    memcpy(plan, current, PLAN_HEADER + sizeof plan->runners[0]);
    if (plan->count > 1 && plan->count <= SIM_RUNNERS)
        memcpy(plan->runners, current->runners, plan->count * sizeof plan->runners[0]);
    atomic_thread_fence(memory_order_acquire);
    if (card->head != head)
        return false;
    struct walk walk = {sim, card, plan, index, mode, sim_now(), 0};
    if (!head || plan->now > walk.until) /* unused, or left from before a reboot */
        memset(plan, 0, PLAN_HEADER);
    advance(&walk);
    return true;
}

uint64_t sim_read_plan(const struct sim *sim, int card, struct sim_plan *plan)
{
    for (;;) {
        uint64_t head = sim->state->cards[card].head;
        if (catch_up(sim, card, head, plan, OBSERVE))
            return head;
    }
}

struct sim_plan *sim_draft_plan(const struct sim *sim, int index, uint64_t *head)
{
    struct sim_card *card = &sim->state->cards[index];
    struct sim_plan *own = card->lanes[sim->self->slot].plans;
    for (;;) {
        *head = card->head;
        struct sim_plan *spare = &own[plan_named(card, *head) == own];
        if (catch_up(sim, index, *head, spare, PUBLISH))
            return spare;
    }
}

bool sim_publish_plan(const struct sim *sim, int index, const struct sim_plan *plan, uint64_t head)
{
    struct sim_card *card = &sim->state->cards[index];
    uint64_t name = 2 * (uint64_t)sim->self->slot + (plan != card->lanes[sim->self->slot].plans);
    uint64_t next = ((head >> HEAD_BITS) + 1) << HEAD_BITS | name;
    return atomic_compare_exchange_strong(&card->head, &head, next);
}

struct sim_runner *sim_find_runner(struct sim_plan *plan, uint64_t serial)
{
    for (uint32_t i = 0; i < plan->count; i++)
        if (plan->runners[i].serial == serial)
            return &plan->runners[i];
    return NULL;
}

struct sim_runner *sim_add_runner(const struct sim *sim, int card, struct sim_plan *plan)
{
    if (plan->count == SIM_RUNNERS)
        return NULL;
    /* A lone runner's turns were renewed unseen; it finishes the one that it is in. */
    if (plan->count == 1 && plan->in_turn && plan->turn_end < plan->now)
        plan->turn_end += sim_round_up(plan->now - plan->turn_end, sim->state->machine.turn);
    struct sim_runner *runner = &plan->runners[plan->count++];
    *runner = (struct sim_runner){.serial = sim->self->serial,
                                  .slot = (uint32_t)sim->self->slot,
                                  .waited = sim_usage(sim, sim->self, card)->waited};
    return runner;
}

bool sim_predict(const struct sim *sim, int card, int64_t progress, int64_t *time)
{
    struct sim_plan plan;
    sim_read_plan(sim, card, &plan);
    const struct sim_runner *runner = sim_find_runner(&plan, sim->self->serial);
    if (runner && runner->progress < progress)
        advance(
            &(struct walk){sim, &sim->state->cards[card], &plan, card, PREDICT, *time, progress});
    *time = plan.now;
    runner = sim_find_runner(&plan, sim->self->serial);
    return !runner || runner->progress >= progress;
}

int64_t sim_reached_at(const struct sim *sim, int card, const struct sim_plan *plan,
                       int64_t progress)
{
    for (uint64_t back = 1; back <= plan->segments && back < SIM_SEGMENTS; back++) {
        const struct sim_segment *segment =
            &sim->state->cards[card].segments[(plan->segments - back) % SIM_SEGMENTS];
        if (segment->serial == sim->self->serial && segment->progress < progress)
            return segment->start + progress - segment->progress;
    }
    return 0;
}

void sim_roll_call(struct sim *sim, const struct sim_plan *plan)
{
    for (uint32_t i = 0; i < plan->count; i++)
        sim_alive(sim, plan->runners[i].serial);
}

int64_t sim_unfinished(const struct sim_lane *lane, int64_t progress)
{
    int64_t kernels = 0;
    for (int64_t i = 0; i < sim_min((int64_t)lane->launches, SIM_RING); i++)
        if (lane->recent[i].end > progress)
            kernels += lane->recent[i].kernels;
    return kernels;
}
