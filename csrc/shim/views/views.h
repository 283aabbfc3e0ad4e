/* The slice as a program sees it. */
#pragma once
#include "shim/memory/fallback/fallback.h"
#include "shim/memory/kernel/kernel.h"

/* ---- slices.c */

/* A card as the slices see it, innermost first. */
struct view {
    const struct slices *slices; /* NULL if the limits cannot be read */
    int entries[HS_DEPTH];       /* -1 while no process of the slice has met the card */
    const char *uuid;
    int number; /* NVML's index, for a card with no entry */
};

/* False if the driver's own figures stand. It never calls cuInit. To enter a card it asks NVML, so
 * it may not be told to `enter` from inside NVML. */
bool view_open(const char *uuid, bool enter, struct view *view);
/* The slot after `slot` in which a process holds memory of the card, or -1. Begin with -1. */
int view_next_process(const struct view *view, int slot, unsigned int *pid, uint64_t *bytes);

/* ---- memory.c */

struct memory_view {
    uint64_t total, free, used;
};

/* Turn the card's total and free memory into the slice's. False if no slice limits this card. */
bool view_memory(const struct view *view, struct memory_view *memory);
/* The same from CUDA's figures, which stop at `most`. */
bool view_current(const struct context *context, uint64_t most, struct memory_view *memory);
uint64_t view_total(struct card *card, uint64_t total);
/* `result` and `memory` are NVML's own. */
nvmlReturn_t show_memory(const struct view *view, nvmlReturn_t result, nvmlMemory_v2_t *memory);
nvmlReturn_t show_memory_v1(const struct view *view, nvmlDevice_t device, nvmlMemory_t *memory);

/* ---- nvml.c: each answers as the NVML function of its kind does */

size_t v3_entry_size(void);
nvmlReturn_t show_processes(const struct view *view, bool is_compute, unsigned int *count,
                            void *entries, size_t size);
nvmlReturn_t show_rates(const struct view *view, nvmlDevice_t device, nvmlUtilization_t *rates);
nvmlReturn_t show_loads(const struct view *view, void *samples, bool detailed, unsigned int *count,
                        unsigned long long since);
/* `member` is the engine's offset in a process's sample. */
nvmlReturn_t show_engine(const struct view *view, nvmlDevice_t device, nvmlReturn_t result,
                         unsigned int *percent, size_t member);
bool is_load(nvmlSamplingType_t type);
nvmlReturn_t show_samples(const struct view *view, nvmlDevice_t device, nvmlSamplingType_t type,
                          nvmlValueType_t *kind, unsigned int *count, nvmlSample_t *samples);

/* ---- controls.c */

/* Put the slice's figures into the kernel driver's answer. */
void view_control(const struct rm_control *call, const void *caller);
