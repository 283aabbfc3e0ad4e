/* Charging memory at the CUDA API, where the kernel driver's requests cannot be followed. A size
 * that a call names is reserved first. All else is whatever NVML's figure has beyond that. */
#pragma once
#include "shim/memory/memory.h"

/* ---- survey.c */

lister nvml_list;
/* Processes in NVML's latest list. */
extern unsigned int nvml_crowd;
/* Bring the card's charge up to date. Off the fallback it does nothing. */
void survey(struct card *card);
/* After a call that may have completed frees in streams, or that was a wait for them. */
void survey_frees(bool waited);

/* ---- measured.c: calls whose cost is known only afterwards */

/* Of the current context's card. 0 if the driver will not say, and off the fallback. */
uint64_t card_free(void);
CUresult measure_begin(struct request *request, struct context *context, uint64_t least);
/* The charge belongs to `handle` or, if that is NULL, to the context. */
bool measure_fits(struct request *request, void *handle);
CUresult array_begin(struct request *request, struct context *context, unsigned int levels,
                     CUDA_ARRAY3D_DESCRIPTOR shape);
CUresult code_begin(struct request *request, struct context *context);
bool library_fits(struct request *request, CUlibrary library);
void code_unloaded(uint64_t free_before);
CUresult limit_begin(struct request *request, struct context *context, CUlimit limit, size_t value,
                     size_t *old);

/* ---- vmm.c */

typedef CUmemGenericAllocationHandle vmm_handle;
struct backing;

CUresult vmm_begin(struct request *request, const CUmemAllocationProp *properties);
bool vmm_fits(struct request *request, vmm_handle handle);
/* Around cuMemRelease. */
struct backing *vmm_take_handle(vmm_handle handle);
void vmm_released(struct backing *backing, CUresult result);
/* Each of these follows a call that succeeded. */
void vmm_mapped(vmm_handle handle, CUdeviceptr address, size_t size);
void vmm_unmapped(CUdeviceptr address, size_t size);
void vmm_retained(vmm_handle handle, CUdeviceptr inside);

/* ---- graphs.c */

/* Some graph has an allocation node. Until then, graphs cost nothing to follow. */
extern bool graphs_allocate;
/* Graphs between their check and the return of their launch. A trim would take their memory. */
extern int graphs_launching;

CUresult graph_begin(struct request *request, CUstream stream);
/* Charge each card what its cache has reserved. Only with a `request` can that be refused. */
bool graphs_settle(const struct request *request);
/* Undo an upload in this stream that does not fit. */
void graph_take_back(struct request *request, CUstream stream);
/* Before a launch: upload the graph, so that one that does not fit never runs. */
CUresult graph_upload(struct request *request, CUgraphExec graph, CUstream stream);
void graphs_refresh(void);
