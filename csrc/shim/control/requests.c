/* After a call has failed: make room and try again, or report it. */
#include "shim/control/control.h"

#define MOST_ATTEMPTS 4

void caches_trim(void)
{
    pools_refresh(true);
    EACH_CARD (card) {
        RELAX_CAPTURES;
        if (LOAD(card->charged[HS_GRAPHS]) && !LOAD(graphs_launching))
            (void)CUDA(cuDeviceGraphMemTrim, card->device);
        survey(card);
    }
}

/* Where the kernel driver's request was refused, libcuda has emptied its own caches already. */
static bool make_room(bool refused_at_api)
{
    struct refusal refused = refusal;
    kernel_sweep();
    if (!refusal_would_fit() && refused_at_api)
        caches_trim();
    refusal = refused;
    return refusal_would_fit() || refusal_ask_peers();
}

bool request_failed(struct request *request, CUresult *result)
{
    KEEP_ERRNO;
    bool refused_at_api = *result == OVER_LIMIT && request->cancel;
    struct refusal refused = refusal;
    if (request->cancel)
        request->cancel(request);
    request->cancel = NULL;
    refusal = refused;
    if (*result == CUDA_ERROR_OUT_OF_MEMORY && !refusal.card)
        refusal = (struct refusal){request->card, request->size, false};
    *result = refused_at_api ? CUDA_ERROR_OUT_OF_MEMORY : *result;
    bool for_memory =
        refusal.card && (*result == CUDA_ERROR_OUT_OF_MEMORY || *result == CUDA_ERROR_UNKNOWN ||
                         *result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    bool again =
        for_memory &&
        (refusal.by_limit ? ++request->attempts < MOST_ATTEMPTS && make_room(refused_at_api)
                          : full_card_ask(refusal.card, refusal.cost, &request->waiting_since));
    if (for_memory && !again)
        refusal_report(request->call, request->size);
    refusal.card = NULL;
    return again;
}
