#ifndef SIM_CUDA_GRAPH_H
#define SIM_CUDA_GRAPH_H

#include "sim/cuda/memory.h"
#include "sim/cuda/work.h"

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    struct work work;
    struct nodes dependencies;
    CUgraphNode original; /* that it was cloned from; only ever compared */
    CUgraphNode clone;    /* scratch for whoever walks the graph, as are the next two */
    int64_t end;
    bool visited;
};

struct CUgraph_st {
    struct object object;
    struct link nodes, references;
    bool capturing, is_child;
};

/* An alloc node's address. It has memory behind it from the node's launch until it is freed. */
struct graph_memory {
    struct allocation *allocation;
    int references;
    bool live;
    uint64_t taken_in_check;
};

/* graph.c */
CUgraph new_graph(void);
CUgraph clone_graph(CUgraph graph);
void drop_graph(void *self);
void add_to(struct nodes *nodes, const CUgraphNode *more, size_t count);
CUresult check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count);
CUresult add_node(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                  const struct work *work);
CUresult add_allocation_node(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                             size_t count, size_t size, int card, CUdeviceptr *address);

/* graph_memory.c. `steps` are a graph's operations in an order in which they can run. */
CUresult new_graph_memory(struct graph_memory **out, size_t size, int card);
void drop_graph_memory(struct graph_memory *memory);
CUresult back_graph(const struct work *steps, size_t count, CUstream stream, int64_t *peaks);
CUresult check_graph_memory(const struct work *steps, size_t count, bool frees_first);
void set_live(struct graph_memory *memory, bool live);
void hold_while_running(CUstream stream, const int64_t *peaks);

/* user_object.c */
void copy_references(CUgraph to, CUgraph from);

/* capture.c */
CUresult capture_allocation(CUstream stream, CUdeviceptr *out, size_t size, int card);

#endif
