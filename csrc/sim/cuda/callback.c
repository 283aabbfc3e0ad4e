/* Host functions run in order on one thread of the driver's, started when first needed. */
#include "sim/cuda/work.h"

#include <signal.h>
#include <stdlib.h>

struct callback {
    struct link link;
    struct mark after;
    struct work work;
};

static struct link waiting;
static uint64_t added, finished;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *serve(void *unused)
{
    thread.in_callback = true;
    pthread_mutex_lock(&driver_lock);
    for (;;) {
        while (list_empty(&waiting))
            pthread_cond_wait(&changed, &driver_lock);
        struct callback *next = OWNER_OF(waiting.next, struct callback, link);
        list_remove(&next->link);
        wait_for(next->after);
        pthread_mutex_unlock(&driver_lock);
        if (next->work.host.old_style)
            next->work.host.old_style(next->work.host.stream, CUDA_SUCCESS, next->work.host.data);
        else
            next->work.host.function(next->work.host.data);
        free(next);
        pthread_mutex_lock(&driver_lock);
        finished++;
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

static bool start_thread(void)
{
    sigset_t all;
    sigset_t before;
    pthread_t server;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&server, NULL, serve, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

CUresult call_later(struct mark after, const struct work *work)
{
    if (!added && !start_thread())
        return CUDA_ERROR_OPERATING_SYSTEM;
    struct callback *callback = new_memory(sizeof *callback);
    callback->after = after;
    callback->work = *work;
    list_append(&waiting, &callback->link);
    added++;
    pthread_cond_broadcast(&changed);
    return CUDA_SUCCESS;
}

CUresult add_callback(CUstream stream, const struct work *work)
{
    TRY(call_later(tail_of(stream), work));
    stream->last_callback = stream->context->last_callback = added;
    return CUDA_SUCCESS;
}

bool callback_done(uint64_t callback)
{
    return finished >= callback;
}

void wait_for_callback(uint64_t callback)
{
    while (!callback_done(callback))
        pthread_cond_wait(&changed, &driver_lock);
}

static CUresult launch(CUstream stream, CUhostFn function, void *data)
{
    REQUIRE(function);
    return submit(stream,
                  &(struct work){CU_GRAPH_NODE_TYPE_HOST, .host = {function, .data = data}});
}

static CUresult add_old_style(CUstream handle, CUstream stream, CUstreamCallback function,
                              void *data)
{
    REQUIRE(function);
    TRY(use_live_stream(&stream));
    return add_callback(stream, &(struct work){.host = {NULL, function, data, handle}});
}

STREAM_API(cuLaunchHostFunc, 10000, INIT, (CUstream stream, CUhostFn function, void *data),
           launch(S(stream), function, data))
STREAM_API(cuLaunchHostFunc_v2, 13010, INIT,
           (CUstream stream, CUhostFn function, void *data, unsigned mode),
           mode > 1 ? CUDA_ERROR_INVALID_VALUE : launch(S(stream), function, data))
STREAM_API(cuStreamAddCallback, 5000, INIT,
           (CUstream stream, CUstreamCallback function, void *data, unsigned flags),
           flags ? CUDA_ERROR_INVALID_VALUE : add_old_style(stream, S(stream), function, data))
