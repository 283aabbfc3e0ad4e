/* A program's own resources, kept alive by the graphs that use them. */
#include "sim/cuda/graph.h"

#include <stdlib.h>

struct CUuserObject_st {
    struct object object;
    struct work destructor;
    uint64_t references;
};

struct reference {
    struct object object;
    CUuserObject target;
    uint64_t count;
};

static CUresult create(CUuserObject *out, void *data, CUhostFn destructor, unsigned references)
{
    REQUIRE(out && destructor && references);
    *out = new_handle(A_USER_OBJECT, sizeof **out, NULL, NULL);
    (*out)->destructor.host.function = destructor;
    (*out)->destructor.host.data = data;
    (*out)->references = references;
    return CUDA_SUCCESS;
}

static CUresult release(CUuserObject object, uint64_t count)
{
    REQUIRE(find_handle(object, A_USER_OBJECT) && count <= object->references);
    object->references -= count;
    if (object->references)
        return CUDA_SUCCESS;
    CUresult result = call_later((struct mark){0}, &object->destructor);
    drop_handle(object);
    return result;
}

static void drop_reference(void *self)
{
    struct reference *reference = self;
    list_remove(&reference->object.link);
    release(reference->target, reference->count);
    free(reference);
}

static CUresult keep(CUgraph graph, CUuserObject object, uint64_t count, bool moves)
{
    REQUIRE(find_handle(graph, A_GRAPH) && find_handle(object, A_USER_OBJECT) && count);
    struct reference *reference = new_memory(sizeof *reference);
    *reference = (struct reference){{.destroy = drop_reference}, object, count};
    list_append(&graph->references, &reference->object.link);
    object->references += moves ? 0 : count;
    return CUDA_SUCCESS;
}

void copy_references(CUgraph to, CUgraph from)
{
    FOR_EACH (reference, &from->references, struct reference, object.link)
        keep(to, reference->target, reference->count, false);
}

static CUresult let_go(CUgraph graph, CUuserObject object, uint64_t count)
{
    REQUIRE(find_handle(graph, A_GRAPH));
    FOR_EACH (reference, &graph->references, struct reference, object.link) {
        if (reference->target != object)
            continue;
        if (count < reference->count) {
            reference->count -= count;
            return release(object, count);
        }
        count -= reference->count;
        drop_reference(reference);
    }
    return count ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

API(cuUserObjectCreate, 11030, INIT,
    (CUuserObject * out, void *data, CUhostFn destructor, unsigned references, unsigned flags),
    flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC ? create(out, data, destructor, references)
                                               : CUDA_ERROR_INVALID_VALUE)
API(cuUserObjectRetain, 11030, INIT, (CUuserObject object, unsigned count),
    find_handle(object, A_USER_OBJECT) ? (object->references += count, CUDA_SUCCESS)
                                       : CUDA_ERROR_INVALID_VALUE)
API(cuUserObjectRelease, 11030, INIT, (CUuserObject object, unsigned count), release(object, count))
API(cuGraphRetainUserObject, 11030, INIT,
    (CUgraph graph, CUuserObject object, unsigned count, unsigned flags),
    keep(graph, object, count, flags == CU_GRAPH_USER_OBJECT_MOVE))
API(cuGraphReleaseUserObject, 11030, INIT, (CUgraph graph, CUuserObject object, unsigned count),
    let_go(graph, object, count))
