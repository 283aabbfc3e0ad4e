/* What a context costs beyond the requests that we see: at the kernel driver that is the driver's
 * own memory, and on the fallback it is all of it. The driver's figure tells, once it is made. */
#include "shim/control/control.h"

static lister *figures(void)
{
    return on_fallback() ? nvml_list : kernel_list;
}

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
    __typeof__(context->payment) unpaid = UNPAID;
    return CAS(context->payment, unpaid, PAYING);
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
    uint64_t least = LOAD(*least_cost(card, 0));
    if (!least && on_fallback()) /* a slice that is under the estimate may still have room */
        least = min64(estimate(card), max64(usage_room(card), estimate(card) / 2));
    request->size = least;
    return request_reserve(request, least, cancel);
}

/* The second half of the self-test. Gives why it fails, or NULL. */
static const char *self_test(struct card *card, uint64_t seen)
{
    if (kernel_fault())
        return kernel_fault();
    if (!seen)
        return "a context was made without a request for video memory";
    if (!figure_find(card, kernel_list))
        return "the kernel driver's own figure does not follow the requests that were seen";
    kernel_confirm();
    return NULL;
}

static uint64_t seen_so_far(const struct request *request)
{
    memory_lock();
    uint64_t seen = excess(usage_total(request->card), request->total_before + request->reserved);
    memory_unlock();
    return seen;
}

/* Find out, once, how this process is measured on the card. The context is current. */
static bool choose_method(struct request *request)
{
    PER_PROCESS static bool tested[HS_CARDS];
    struct card *card = request->card;
    bool was_kernel = !on_fallback();
    if (was_kernel && !SWAP(tested[card->index], true)) {
        const char *fault = self_test(card, seen_so_far(request));
        if (fault && !fall_back(fault)) {
            STORE(tested[card->index], false);
            return false;
        }
    }
    if (on_fallback() && (was_kernel || !LOAD(usage_of(card)->measured)))
        figure_find(card, nvml_list);
    return true;
}

static bool pay(struct request *request, struct context *context, CUcontext handle)
{
    struct card *card = request->card;
    bool pushed = handle && CUDA(cuCtxPushCurrent_v2, handle) == CUDA_SUCCESS;
    bool allowed = choose_method(request);
    if (pushed)
        (void)CUDA(cuCtxPopCurrent_v2, &(CUcontext){0});
    bool measured = LOAD(usage_of(card)->measured);
    uint64_t guess = excess(estimate(card), on_fallback() ? 0 : seen_so_far(request));
    uint64_t charge;
    refusal.card = NULL;
    if (!allowed ||
        !figure_fits(request, measured ? figures() : NULL, measured ? 0 : guess, &charge))
        return false;
    memory_lock();
    uint64_t cost = on_fallback() ? charge : excess(usage_unseen(card), request->unseen_before);
    context->charge = charge;
    memory_unlock();
    for (int level = 0; level < shim.slices.depth; level++) {
        uint64_t *least = least_cost(card, level);
        STORE(own_slot(level)->on[card->entry[level]].estimated, !measured);
        if (measured && cost && (!LOAD(*least) || cost < LOAD(*least)))
            STORE(*least, cost);
    }
    context_began(context, handle);
    STORE(context->payment, PAID);
    watcher_start();
    return true;
}

bool context_fits(struct request *request, CUcontext handle)
{
    if (!request->context && (request->context = context_new(request->card, handle)))
        claim(request->context);
    return request->context && pay(request, request->context, handle);
}

/* Retains from before a reset still count, and would keep the primary context alive. */
void context_take_back(struct request *request, CUcontext handle)
{
    struct card *card = request->card;
    if (request->context != &card->primary) {
        (void)CUDA(cuCtxDestroy_v2, handle);
        if (request->context)
            STORE(request->context->handle, NULL);
        return;
    }
    (void)CUDA(cuDevicePrimaryCtxRelease_v2, card->device);
    if (LOAD(card->primary.retains) == request->ticket && primary_is_active(card))
        (void)CUDA(cuDevicePrimaryCtxReset_v2, card->device);
}

/* Pools and VMM outlive a context; all else that it allocated does not. */
void context_settle(struct context *context)
{
    struct card *card = context->card;
    memory_lock();
    pointers_release_context(context);
    handles_release_context(context);
    (on_fallback() ? usage_doubt : usage_refund)(card, HS_CONTEXT, SWAP(context->charge, 0));
    context_ended(context);
    memory_unlock();
    follow(card);
}

/* It cannot be refused any more, only charged. */
static __attribute__((noinline)) void pay_late(struct context *context)
{
    struct request request = request_begin("", HS_CONTEXT, 0);
    request.card = context->card;
    request.forced = true;
    if (!pay(&request, context, NULL))
        STORE(context->payment, PAID);
    request_again(&request, &(CUresult){CUDA_SUCCESS});
}

struct context *context_in_use(void)
{
    struct context *context = context_current();
    if (context && UNLIKELY(LOAD(context->payment) == UNPAID) && LOAD(context->alive) &&
        claim(context))
        pay_late(context);
    return context;
}
