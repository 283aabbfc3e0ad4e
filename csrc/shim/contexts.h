/* Between contexts.c and the hooks of context_calls.c. */
#pragma once
#include "shim/memory.h"
#include "shim/meter.h"

bool primary_is_active(const struct card *card);
/* What a context is charged where NVML cannot tell. */
uint64_t context_estimate(const struct card *card);
/* The record of a handle from cuCtxCreate, or NULL. */
struct context *context_created(CUcontext handle);
struct context *context_new(struct card *card, CUcontext handle);

/* From now on a default stream means nothing until the current context is known. */
void contexts_are_several(void);

/* Hold the card's `surveying` for the rest. */

/* Unless `handle` is NULL, it is made current for the while. */
void context_find_in_nvml(struct card *card, CUcontext handle);
void context_began(struct context *context, uint64_t charge);
void context_ended(struct context *context);
