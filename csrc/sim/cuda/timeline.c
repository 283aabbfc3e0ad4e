/* This process's work on each card, laid out on an axis of GPU time that it has received.
 * Streams overlap on that axis; the card's schedule decides how fast the process moves along it. */
#include "sim/cuda/work.h"
#include "sim/schedule.h"

#define ROLL_CALL_EVERY (5 * MILLISECOND)
#define LONGEST_SLEEP (10 * MILLISECOND)
#define FULL_QUEUE_NAP (500 * MICROSECOND)

static struct timeline {
    int64_t progress, demand, last_hold;
    uint32_t holds, rivals;
    struct link untimed; /* events whose time is still to be worked out */
} timelines[SIM_CARDS];

static struct sim_lane *own_lane(int card)
{
    return &machine.state->cards[card].lanes[machine.self->slot];
}

/* The last process in this slot leaves its count of unfinished kernels in its own record. */
static void take_over(struct sim_lane *lane, int card)
{
    struct sim_record *previous = sim_record(&machine, lane->owner);
    if (previous)
        sim_usage(&machine, previous, card)->dropped =
            sim_unfinished(lane, sim_usage(&machine, previous, card)->progress);
    lane->launches = 0;
    lane->owner = machine.self->serial;
}

static void observe(int card, struct sim_plan *plan, const struct sim_runner *runner)
{
    struct timeline *timeline = &timelines[card];
    _Atomic int64_t *next_roll_call = &machine.state->cards[card].next_roll_call;
    timeline->progress = runner ? runner->progress : timeline->demand;
    timeline->rivals = plan->count - (runner != NULL);
    FOR_EACH (event, &timeline->untimed, struct CUevent_st, untimed) {
        if (event->mark.progress > timeline->progress)
            goto timed;
        int64_t time = sim_reached_at(&machine, card, plan, event->mark.progress);
        event->time = sim_max(event->time, time ? sim_min(time, plan->now) : plan->now);
        list_remove(&event->untimed);
    }
timed:
    if (timeline->rivals && (uint64_t)(*next_roll_call - plan->now) > ROLL_CALL_EVERY) {
        *next_roll_call = plan->now + ROLL_CALL_EVERY;
        sim_roll_call(&machine, plan);
    }
}

static void refresh(int card)
{
    struct sim_plan *plan;
    uint64_t head;
    do
        plan = sim_draft_plan(&machine, card, &head);
    while (!sim_publish_plan(&machine, card, plan, head));
    observe(card, plan, sim_find_runner(plan, machine.self->serial));
}

bool reached(struct mark mark)
{
    if (timelines[mark.card].progress < mark.progress)
        refresh(mark.card);
    return timelines[mark.card].progress >= mark.progress && callback_done(mark.callback);
}

static void sleep_unlocked(int64_t until, int64_t spin)
{
    pthread_mutex_unlock(&driver_lock);
    sim_sleep_until(until, spin);
    pthread_mutex_lock(&driver_lock);
}

static void wait_for_progress(int card, int64_t progress, int64_t spin)
{
    while (!reached((struct mark){card, progress, 0})) {
        int64_t wake = sim_now() + LONGEST_SLEEP;
        bool done = sim_predict(&machine, card, progress, &wake);
        sleep_unlocked(wake, done ? spin : 0);
    }
}

void wait_for(struct mark mark)
{
    wait_for_progress(mark.card, mark.progress, machine.settings.spin);
    wait_for_callback(mark.callback);
}

bool wait_for_all_work(int64_t deadline)
{
    for (int card = 0; card < SIM_CARDS; card++)
        while (!reached((struct mark){card, timelines[card].demand, 0})) {
            if (sim_now() > deadline)
                return false;
            sleep_unlocked(sim_now() + MILLISECOND, 0);
        }
    return true;
}

/* Queues the event to be timed or, if it has been reached, times it now. */
void time_event(CUevent event)
{
    struct timeline *timeline = &timelines[event->mark.card];
    bool due = event->mark.progress <= timeline->progress;
    list_remove(&event->untimed);
    list_append(due && timeline->untimed.next ? timeline->untimed.next : &timeline->untimed,
                &event->untimed);
    if (due)
        refresh(event->mark.card);
}

/* The legacy stream waits for the blocking streams, and they for it. */
struct mark tail_of(CUstream stream)
{
    CUcontext context = stream->context;
    int64_t tail = stream->tail;
    if (stream == context->legacy)
        tail = sim_max(tail, context->blocking_tail);
    else if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        tail = sim_max(tail, context->legacy->tail);
    return (struct mark){context->card, tail, stream->last_callback};
}

void extend(CUstream stream, int64_t end)
{
    CUcontext context = stream->context;
    stream->tail = sim_max(stream->tail, end);
    context->tail = sim_max(context->tail, end);
    context->base->tail = sim_max(context->base->tail, end);
    if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        context->blocking_tail = sim_max(context->blocking_tail, end);
}

/* A host that outruns the card would wake for every kernel; it lets several finish instead. */
CUresult wait_for_room(CUstream stream)
{
    int64_t depth = machine.settings.queue_depth;
    int card = stream->context->card;
    if (!stream->queue)
        stream->queue = new_memory(depth * sizeof *stream->queue);
    for (;;) {
        int64_t oldest = stream->queue[stream->launches % depth];
        if (reached((struct mark){card, oldest, 0}))
            return CUDA_SUCCESS;
        int64_t middle = stream->queue[(stream->launches + depth / 2) % depth];
        int64_t enough = sim_min(middle, timelines[card].progress + FULL_QUEUE_NAP);
        wait_for_progress(card, sim_max(oldest, enough), depth > 2 ? 0 : machine.settings.spin);
        if (!find_handle(stream, A_STREAM))
            return CUDA_ERROR_INVALID_HANDLE;
    }
}

/* Holds must lie in order, so a job may have to start later. Returns its start. */
static int64_t add_holds(int card, struct sim_runner *runner, const struct job *job, int64_t start)
{
    struct sim_hold *holds = own_lane(card)->holds;
    start = sim_max(start, timelines[card].last_hold);
    if (job->not_before)
        holds[runner->holds++ % SIM_RING] = (struct sim_hold){start, job->not_before, 0, 0, 0};
    for (size_t i = 0; i < job->meeting_count; i++) {
        const struct meeting *meeting = &job->meetings[i];
        uint64_t round = machine.state->ranks[meeting->group][meeting->rank].arrivals;
        for (size_t earlier = 0; earlier < i; earlier++)
            round += job->meetings[earlier].group == meeting->group &&
                     job->meetings[earlier].rank == meeting->rank;
        holds[runner->holds++ % SIM_RING] =
            (struct sim_hold){start + meeting->offset, 0, round, meeting->group, meeting->ranks};
    }
    return start;
}

static void arrive(const struct job *job, int64_t now)
{
    for (size_t i = 0; i < job->meeting_count; i++) {
        struct sim_rank *rank =
            &machine.state->ranks[job->meetings[i].group][job->meetings[i].rank];
        rank->arrived_at[rank->arrivals % SIM_RING] = now;
        rank->arrivals++;
    }
}

/* Null if the run queue, or this process's list of holds, is full. */
static struct sim_runner *own_runner(int card, struct sim_plan *plan, const struct job *job)
{
    const struct timeline *timeline = &timelines[card];
    struct sim_runner *runner = sim_find_runner(plan, machine.self->serial);
    if (runner)
        return runner->holds - runner->next_hold + job->meeting_count < SIM_RING ? runner : NULL;
    runner = sim_add_runner(&machine, card, plan);
    if (runner) {
        runner->progress = runner->demand = timeline->demand;
        runner->next_hold = runner->holds = timeline->holds;
    }
    return runner;
}

/* Returns where the job ends. */
static int64_t schedule(int card, const struct job *job, int64_t after)
{
    struct timeline *timeline = &timelines[card];
    bool holds = job->not_before || job->meeting_count;
    for (;;) {
        uint64_t head;
        struct sim_plan *plan = sim_draft_plan(&machine, card, &head);
        struct sim_runner *runner = own_runner(card, plan, job);
        if (!runner) {
            sim_roll_call(&machine, plan);
            sleep_unlocked(plan->now + MILLISECOND, 0);
            continue;
        }
        int64_t start = sim_max(runner->progress, after);
        if (holds)
            start = add_holds(card, runner, job, start);
        runner->demand = sim_max(runner->demand, start + job->duration);
        if (!sim_publish_plan(&machine, card, plan, head))
            continue;
        if (holds)
            timeline->last_hold = own_lane(card)->holds[(runner->holds - 1) % SIM_RING].at;
        timeline->demand = runner->demand;
        timeline->holds = runner->holds;
        arrive(job, plan->now);
        observe(card, plan, runner);
        return start + job->duration;
    }
}

CUresult enqueue(CUstream stream, const struct job *job)
{
    int card = stream->context->card;
    struct sim_lane *lane = own_lane(card);
    TRY(wait_for_room(stream));
    int64_t end = tail_of(stream).progress;
    if (job->duration)
        end = schedule(card, job, end);
    if (stream->object.type != A_STREAM)
        return CUDA_ERROR_INVALID_HANDLE;
    extend(stream, end);
    stream->queue[stream->launches++ % machine.settings.queue_depth] = end;
    if (lane->owner != machine.self->serial)
        take_over(lane, card);
    lane->recent[lane->launches % SIM_RING] = (struct sim_launch){end, job->kernels};
    SIM_ADD(lane->launches, 1);
    SIM_ADD(sim_usage(&machine, machine.self, card)->launched, job->kernels);
    return CUDA_SUCCESS;
}

/* Another card's work is on another axis, so this card idles until that should have ended. */
CUresult wait_in_stream(CUstream stream, struct mark mark)
{
    const struct timeline *other = &timelines[mark.card];
    if (mark.callback > stream->last_callback)
        stream->last_callback = mark.callback;
    if (mark.card == stream->context->card) {
        extend(stream, mark.progress);
        return CUDA_SUCCESS;
    }
    if (reached((struct mark){mark.card, mark.progress, 0}))
        return CUDA_SUCCESS;
    int64_t left = (mark.progress - other->progress) * (other->rivals + 1);
    stream->foreign = mark;
    return enqueue(stream, &(struct job){.duration = 1, .not_before = sim_now() + left});
}
