/* Building graphs, and reading them back. */
#include "sim/cuda/graph.h"

#include <stdlib.h>

#define EACH_NODE(node, graph) FOR_EACH (node, &(graph)->nodes, struct CUgraphNode_st, object.link)

static bool has_memory(const struct work *work)
{
    return work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || work->type == CU_GRAPH_NODE_TYPE_MEM_FREE;
}

CUgraph new_graph(void)
{
    return new_handle(A_GRAPH, sizeof(struct CUgraph_st), NULL, NULL);
}

static void drop_node(void *self)
{
    CUgraphNode node = self;
    if (has_memory(&node->work))
        drop_graph_memory(node->work.memory);
    if (node->work.type == CU_GRAPH_NODE_TYPE_GRAPH)
        drop_graph(node->work.child);
    free((void *)node->dependencies.items);
    drop_handle(node);
}

void drop_graph(void *self)
{
    destroy_all(&((CUgraph)self)->nodes);
    destroy_all(&((CUgraph)self)->references);
    drop_handle(self);
}

void add_to(struct nodes *nodes, const CUgraphNode *more, size_t count)
{
    size_t room = (nodes->count + count) * sizeof(void *);
    nodes->items = (CUgraphNode *)resize_memory((void *)nodes->items, room);
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < nodes->count && nodes->items[at] != more[i])
            at++;
        nodes->items[at] = more[i];
        nodes->count += at == nodes->count;
    }
}

static CUgraphNode new_node(CUgraph graph, const struct work *work)
{
    CUgraphNode node = new_handle(A_NODE, sizeof *node, &graph->nodes, drop_node);
    node->graph = graph;
    node->work = *work;
    if (has_memory(work))
        work->memory->references++;
    if (work->type == CU_GRAPH_NODE_TYPE_GRAPH) {
        node->work.child = clone_graph(work->child);
        node->work.child->is_child = true;
    }
    return node;
}

CUgraph clone_graph(CUgraph graph)
{
    CUgraph clone = new_graph();
    copy_references(clone, graph);
    EACH_NODE (node, graph) {
        node->clone = new_node(clone, &node->work);
        node->clone->original = node;
    }
    EACH_NODE (node, graph)
        for (size_t i = 0; i < node->dependencies.count; i++)
            add_to(&node->clone->dependencies, &node->dependencies.items[i]->clone, 1);
    return clone;
}

CUresult check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count)
{
    REQUIRE(find_handle(graph, A_GRAPH) && (nodes || !count));
    for (size_t i = 0; i < count; i++)
        REQUIRE(find_handle(nodes[i], A_NODE) && nodes[i]->graph == graph);
    return CUDA_SUCCESS;
}

CUresult add_node(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                  const struct work *work)
{
    REQUIRE(out);
    TRY(check_nodes(graph, dependencies, count));
    CUgraphNode node = new_node(graph, work);
    add_to(&node->dependencies, dependencies, count);
    return PUT(out, node);
}

CUresult add_allocation_node(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                             size_t count, size_t size, int card, CUdeviceptr *address)
{
    struct work work = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
    TRY(new_graph_memory(&work.memory, size, card));
    CUresult result = add_node(out, graph, dependencies, count, &work);
    if (result == CUDA_SUCCESS)
        *address = work.memory->allocation->base;
    drop_graph_memory(work.memory);
    return result;
}

static CUresult destroy(CUgraph graph)
{
    REQUIRE(!graph->is_child);
    if (graph->capturing)
        return CUDA_ERROR_ILLEGAL_STATE;
    drop_graph(graph);
    return CUDA_SUCCESS;
}

static CUresult clone_checked(CUgraph *out, CUgraph graph)
{
    EACH_NODE (node, graph)
        if (has_memory(&node->work))
            return CUDA_ERROR_NOT_SUPPORTED;
    return PUT(out, clone_graph(graph));
}

static CUresult find_in_clone(CUgraphNode *out, CUgraphNode original, CUgraph graph)
{
    EACH_NODE (node, graph)
        if (original && node->original == original)
            return PUT(out, node);
    return CUDA_ERROR_INVALID_VALUE;
}

/* With no array the count is asked for; otherwise the array is filled, and padded with nulls. */
static void put_node(CUgraphNode *out, size_t room, size_t at, CUgraphNode node)
{
    if (out && at < room)
        out[at] = node;
}

static CUresult finish_list(CUgraphNode *out, size_t *count, size_t found)
{
    for (size_t at = found; at < *count; at++)
        put_node(out, *count, at, NULL);
    return PUT(count, out && *count < found ? *count : found);
}

static CUresult get_nodes(CUgraph graph, CUgraphNode *out, size_t *count, bool only_roots)
{
    size_t found = 0;
    REQUIRE(count);
    *count = out ? *count : 0;
    EACH_NODE (node, graph)
        if (!only_roots || !node->dependencies.count)
            put_node(out, *count, found++, node);
    return finish_list(out, count, found);
}

static CUresult get_edges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                          size_t *count)
{
    size_t found = 0;
    REQUIRE(count && !from == !to);
    *count = from ? *count : 0;
    for (size_t i = 0; data && i < *count; i++)
        data[i] = (CUgraphEdgeData){0};
    EACH_NODE (node, graph)
        for (size_t i = 0; i < node->dependencies.count; i++) {
            put_node(from, *count, found, node->dependencies.items[i]);
            put_node(to, *count, found++, node);
        }
    return finish_list(from, count, found);
}

static CUresult add_edges(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                          size_t count)
{
    TRY(check_nodes(graph, from, count));
    TRY(check_nodes(graph, to, count));
    for (size_t i = 0; i < count; i++)
        add_to(&to[i]->dependencies, &from[i], 1);
    return CUDA_SUCCESS;
}

#define ON_GRAPH(...) (find_handle(graph, A_GRAPH) ? (__VA_ARGS__) : CUDA_ERROR_INVALID_VALUE)

API(cuGraphCreate, 10000, INIT, (CUgraph * out, unsigned flags),
    flags ? CUDA_ERROR_INVALID_VALUE : PUT(out, new_graph()))
API(cuGraphDestroy, 10000, INIT, (CUgraph graph), ON_GRAPH(destroy(graph)))
API(cuGraphClone, 10000, INIT, (CUgraph * out, CUgraph graph), ON_GRAPH(clone_checked(out, graph)))
API(cuGraphGetNodes, 10000, INIT, (CUgraph graph, CUgraphNode *out, size_t *count),
    ON_GRAPH(get_nodes(graph, out, count, false)))
API(cuGraphGetRootNodes, 10000, INIT, (CUgraph graph, CUgraphNode *out, size_t *count),
    ON_GRAPH(get_nodes(graph, out, count, true)))
API(cuGraphGetEdges, 10000, INIT,
    (CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count),
    ON_GRAPH(get_edges(graph, from, to, NULL, count)))
API(cuGraphGetEdges_v2, 12030, INIT,
    (CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count),
    ON_GRAPH(get_edges(graph, from, to, data, count)))
API(cuGraphAddDependencies, 10000, INIT,
    (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count),
    add_edges(graph, from, to, count))
API(cuGraphAddDependencies_v2, 12030, INIT,
    (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
     const CUgraphEdgeData *data __attribute__((unused)), size_t count),
    add_edges(graph, from, to, count))
API(cuGraphNodeGetType, 10000, INIT, (CUgraphNode node, CUgraphNodeType *out),
    find_handle(node, A_NODE) ? PUT(out, node->work.type) : CUDA_ERROR_INVALID_VALUE)
API(cuGraphNodeFindInClone, 10000, INIT, (CUgraphNode * out, CUgraphNode original, CUgraph graph),
    ON_GRAPH(find_in_clone(out, original, graph)))
API(cuGraphChildGraphNodeGetGraph, 10000, INIT, (CUgraphNode node, CUgraph *out),
    find_handle(node, A_NODE) && node->work.type == CU_GRAPH_NODE_TYPE_GRAPH
        ? PUT(out, node->work.child)
        : CUDA_ERROR_INVALID_VALUE)
