/* What a context costs beyond the requests that we see: at the kernel driver that is the driver's
 * own memory, and on the fallback it is all of it. The driver's figure tells, once it is made. */
#include "shim/control/control.h"

#define FIRST_CONTEXT_WAIT (2 * SECOND)

/* The least that a context of the slice has cost in this way. */
static uint64_t *least_cost(const struct card *card, int level)
{
    struct card_state *state = card_state(card, level);
    return on_fallback() ? &state->smallest_context : &state->driver_memory;
}

/* Reported sizes, from the T4 to the B200, lie just under this. */
static uint64_t estimate(const struct card *card)
{
    return round_up(card->threads * 2048 + 32 * MIB, card->page);
}

/* What to reserve while no context's size is known. One may fit where the estimate does not, so
 * less will do if the slice is empty or the wait is over. Otherwise a crowd would share out the
 * remainder, and each of them would pass the limit. */
static uint64_t stand_in(const struct card *card, bool has_waited)
{
    uint64_t room = usage_room(card);
    bool may_try = room && (has_waited || !ledger_used(card_state(card, 0)));
    return may_try ? min64(estimate(card), room) : estimate(card);
}

static void follow(struct card *card)
{
    survey(card);
    if (!on_fallback() && LOAD(usage_of(card)->measured) && LOAD(usage_of(card)->driver))
        figure_follow(card, kernel_list);
}

static void cancel(struct request *request)
{
    request_refund(request);
    if (request->context)
        STORE(request->context->payment, UNPAID);
    follow(request->card);
}

static bool claim(struct context *context)
{
    return CAS(context->payment, (enum payment){UNPAID}, PAYING);
}

/* The reservation keeps a crowd of starting processes from taking the card between them, only to be
 * refused one by one. Of several threads that retain the primary context at once, one pays. */
CUresult context_begin(struct request *request, CUdevice device, bool primary)
{
    struct card *card = request->card = card_of(device);
    request->context = NULL;
    request->ticket = card && primary ? ADD(card->primary.retains, 1) : 0;
    if (!card || (primary && !claim(&card->primary)))
        return CUDA_SUCCESS;
    request->context = primary ? &card->primary : NULL;
    slices_rejoin(); /* before the first context there is no watcher to do it */
    survey(card);
    figure_mark(request);
    /* Until the size is known an estimate stands in, and those for whom it leaves no room wait. */
    for (uint64_t deadline = hs_now() + FIRST_CONTEXT_WAIT;; hs_sleep(MS)) {
        bool has_waited = hs_now() > deadline;
        uint64_t known = request->estimate = LOAD(*least_cost(card, 0));
        request->size = known || !on_fallback() ? known : stand_in(card, has_waited);
        CUresult result = request_reserve(request, request->size, cancel);
        if (result == CUDA_SUCCESS || known || LOAD(card_state(card, 0)->denied) || has_waited)
            return result;
        slices_sweep();
    }
}

/* The second half of the self-test, with the context current. Gives why it fails, or NULL. */
static const char *self_test(const struct request *request)
{
    if (LOAD(kernel_fault))
        return LOAD(kernel_fault);
    if (usage_total(request->card) <= request->reserved)
        return "a context was made without a request for video memory";
    if (!figure_find(request, kernel_list))
        return "the kernel driver's own figure does not follow the requests that were seen";
    STORE(kernel_confirmed, true);
    return NULL;
}

static bool pay(struct request *request, struct context *context, CUcontext handle)
{
    struct card *card = request->card;
    bool pushed = handle && CUDA(cuCtxPushCurrent_v2, handle) == CUDA_SUCCESS;
    bool untested = !LOAD(usage_of(card)->measured);
    bool decides = untested && !on_fallback() && !LOAD(kernel_confirmed);
    const char *fault = decides ? self_test(request) : NULL;
    bool allowed = !fault || fall_back(fault);
    if (untested && (on_fallback() || !decides))
        figure_find(request, on_fallback() ? nvml_list : kernel_list);
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &(CUcontext){0});
    bool measured = LOAD(usage_of(card)->measured);
    uint64_t seen = excess(usage_total(card), request->total_before + request->reserved);
    uint64_t guess = excess(estimate(card), on_fallback() ? 0 : seen);
    guess = request->reserved && !on_fallback() ? request->reserved : guess; /* as others saw it */
    uint64_t charge = 0;
    refusal.card = NULL;
    lister *list = !measured ? NULL : on_fallback() ? nvml_list : kernel_list;
    bool fits = allowed && figure_fits(request, list, measured ? 0 : guess, &charge);
    memory_lock();
    uint64_t cost = on_fallback() ? charge : excess(usage_unseen(card), request->unseen_before);
    context->charge = fits ? charge : 0;
    memory_unlock();
    for (int level = 0; level < shim.slices.depth; level++) {
        uint64_t *least = least_cost(card, level);
        STORE(own_slot(level)->on[card->entry[level]].estimated, !measured);
        if (cost && (!LOAD(*least) || cost < LOAD(*least)))
            STORE(*least, cost);
    }
    if (!fits)
        return false;
    context_began(context, handle);
    STORE(context->payment, PAID);
    watcher_start();
    return true;
}

bool context_fits(struct request *request, CUcontext handle)
{
    request->context = request->context ? request->context : context_new(request->card, handle);
    bool fits = request->context && pay(request, request->context, handle);
    if (fits)
        scratch_keep(request->card);
    return fits;
}

/* Retains from before a reset still count, and would keep the primary context alive. */
void context_take_back(struct request *request, CUcontext *handle)
{
    struct card *card = request->card;
    bool primary = request->context == &card->primary;
    (void)(primary ? CUDA(cuDevicePrimaryCtxRelease_v2, card->device)
                   : CUDA(cuCtxDestroy_v2, *handle));
    if (primary && LOAD(card->primary.retains) == request->ticket && primary_is_active(card))
        (void)CUDA(cuDevicePrimaryCtxReset_v2, card->device);
    if (request->context)
        STORE(request->context->handle, NULL);
    *handle = NULL;
}

/* Pools and VMM outlive a context; all else that it allocated does not. */
void context_settle(struct context *context, bool ended)
{
    if (!ended)
        return;
    struct card *card = context->card;
    memory_lock();
    pointers_release_context(context);
    (on_fallback() ? usage_doubt : usage_refund)(card, HS_CONTEXT, SWAP(context->charge, 0));
    context_ended(context);
    memory_unlock();
    follow(card);
}

/* It may hold the last reference to a primary context. Gives the number of cards. */
int green_context_ends(CUgreenCtx green)
{
    int cards = LOAD(shim.card_count);
    for (struct card *card = shim.cards; card < shim.cards + cards; card++)
        meter_pause(&card->primary, false);
    meter_green_context_ends(green);
    return cards;
}

void green_context_ended(int cards)
{
    ADD(context_epoch, 1);
    for (struct card *card = shim.cards; card < shim.cards + cards; card++) {
        bool ended = LOAD(card->primary.alive) && !primary_is_active(card);
        meter_resume(&card->primary, ended);
        context_settle(&card->primary, ended);
        survey(card);
    }
}

/* One that began unseen cannot be refused any more, only charged. */
struct context *context_in_use(void)
{
    struct context *context = context_current();
    if (context && UNLIKELY(LOAD(context->payment) == UNPAID) && LOAD(context->alive) &&
        claim(context)) {
        struct request request = request_begin("", HS_CONTEXT, 0);
        request.card = context->card;
        request.forced = true;
        pay(&request, context, NULL);
        STORE(context->payment, PAID);
        request_again(&request, &(CUresult){CUDA_SUCCESS});
    }
    return context;
}
