/* Frees in streams. Their memory can go back to the card only once the host has waited for them:
 * for their stream, for a stream or an event that is ordered after them, or for their context. */
#include "sim/cuda/pool.h"

#include <stdlib.h>

/* One plain pointer, or all that one stream has freed into one pool. */
struct pending {
    struct link link;
    CUstream stream;
    CUcontext context;
    struct mark after;
    bool blocking;
    CUmemoryPool pool;
    int64_t bytes, busy_before;
    CUdeviceptr base;
    uint64_t id;
    const void **followers; /* the streams and events that are ordered after it */
    size_t count;
};

static struct link frees;

static size_t place_of(const struct pending *pending, const void *follower)
{
    size_t at = 0;
    while (at < pending->count && pending->followers[at] != follower)
        at++;
    return at;
}

static bool is_followed_by(const struct pending *pending, const void *follower)
{
    return place_of(pending, follower) < pending->count;
}

static void set_follower(struct pending *pending, const void *follower, bool follows)
{
    size_t at = place_of(pending, follower);
    if (at < pending->count)
        pending->followers[at] = pending->followers[--pending->count];
    if (!follows)
        return;
    pending->followers =
        (const void **)resize_memory((void *)pending->followers, ++pending->count * sizeof(void *));
    pending->followers[pending->count - 1] = follower;
}

/* Whether a wait for a stream or an event, as it is now, covers the free. */
static bool ends_before(const struct pending *pending, const void *awaited)
{
    return is_followed_by(pending, awaited) ||
           (awaited == pending->context->legacy && pending->blocking);
}

static struct pending *pending_in(CUstream stream, CUmemoryPool pool)
{
    FOR_EACH (known, &frees, struct pending, link)
        if (pool && known->pool == pool && known->stream == stream)
            return known;
    struct pending *pending = new_memory(sizeof *pending);
    list_append(&frees, &pending->link);
    return pending;
}

void free_in_stream(struct allocation *allocation, CUstream stream)
{
    CUmemoryPool pool = allocation->origin == POOLED ? allocation->pool : NULL;
    struct pending *pending = pending_in(stream, pool);
    pending->stream = stream;
    pending->context = stream->context;
    pending->after = tail_of(stream);
    pending->blocking = !(stream->flags & CU_STREAM_NON_BLOCKING);
    pending->pool = pool;
    pending->count = 0;
    set_follower(pending, stream, true);
    if (pool) { /* the pool may hand it out again at once */
        pending->bytes += sim_round_up((int64_t)allocation->size, POOL_STEP);
        pending->busy_before = sim_max(pending->busy_before, pool->busy_chunks * POOL_STEP);
        allocation->object.destroy(allocation);
    } else {
        pending->base = allocation->base;
        pending->id = allocation->id;
        allocation->freed = true;
    }
}

void frees_precede_event(CUevent event, CUstream stream)
{
    FOR_EACH (pending, &frees, struct pending, link) {
        bool implied = !(stream->flags & CU_STREAM_NON_BLOCKING) &&
                       stream->context == pending->context &&
                       is_followed_by(pending, stream->context->legacy);
        set_follower(pending, event, implied || ends_before(pending, stream));
    }
}

void frees_precede_stream(CUstream stream, CUevent event)
{
    FOR_EACH (pending, &frees, struct pending, link)
        if (is_followed_by(pending, event))
            set_follower(pending, stream, true);
}

int64_t pool_needs(CUmemoryPool pool)
{
    int64_t busy = pool->busy_chunks * POOL_STEP;
    int64_t with_frees = busy;
    int64_t most = busy;
    FOR_EACH (pending, &frees, struct pending, link)
        if (pending->pool == pool) {
            with_frees += pending->bytes;
            most = sim_max(most, pending->busy_before);
        }
    return sim_min(with_frees, most);
}

static void complete_if(struct pending *pending, bool covered)
{
    if (!covered || !reached(pending->after))
        return;
    struct allocation *allocation = pending->pool ? NULL : allocation_at(pending->base);
    if (allocation && allocation->id == pending->id)
        allocation->object.destroy(allocation);
    list_remove(&pending->link);
    free((void *)pending->followers);
    free(pending);
}

void complete_frees_of_pool(CUmemoryPool pool)
{
    FOR_EACH (pending, &frees, struct pending, link)
        complete_if(pending, pending->pool == pool);
}

void complete_frees(const void *awaited)
{
    FOR_EACH (pending, &frees, struct pending, link) {
        CUcontext context = pending->context;
        complete_if(pending, awaited == context || awaited == context->base ||
                                 ends_before(pending, awaited));
    }
    settle_pools();
}

void forget_follower(const void *follower)
{
    FOR_EACH (pending, &frees, struct pending, link) {
        set_follower(pending, follower, false);
        if (pending->stream == follower)
            pending->stream = NULL;
    }
}
