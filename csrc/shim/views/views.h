/* The slice as a program sees it. */
#pragma once
#include "shim/memory/fallback/fallback.h"
#include "shim/memory/kernel/kernel.h"

/* ---- slices.c */

struct view {
    const struct slices *slices;
    int entries[HS_DEPTH];
    struct card *card; /* NULL unless this process has a slot */
};

/* ANSWER_UNUSED: there is a slice, but none of its processes has met the card. */
enum answer { ANSWER_DRIVERS, ANSWER_OURS, ANSWER_UNUSED, ANSWER_FAILED };

/* Who answers for this card. It never calls cuInit. To enter a card it asks NVML, so it may not be
 * told to `enter` from inside NVML. */
enum answer view_open(const char *uuid, bool enter, struct view *view);
/* Clear the dead away, and bring this process's own charge up to date. */
void view_refresh(const struct view *view);
/* The slice whose processes stand in for the card's; or NULL. */
const struct slice *view_listed_slice(const struct view *view);
/* The same two for a handle that NVML has accepted. */
enum answer nvml_view_open(nvmlDevice_t device, struct view *view);
const struct slice *nvml_listed_slice(nvmlDevice_t device, int *entry);

/* ---- memory.c */

struct memory_view {
    uint64_t total, free, used;
};

/* Turn the card's total and free memory into the slice's. False if no slice limits this card. */
bool view_memory(const struct view *view, struct memory_view *memory);
/* The same for one of CUDA's cards. */
bool view_card(struct card *card, bool refresh, struct memory_view *memory);

/* ---- controls.c */

/* Put the slice's figures into the kernel driver's answer. */
void view_control(const struct rm_control *call, const void *caller);

/* Call NVML from a hook. NVML calls its own exports, and those inner calls must see no slice. */
#define NVML_ITSELF(result, symbol, ...)                                                           \
    do {                                                                                           \
        if (!driver_find(LIB_NVML, true))                                                          \
            return NVML_ERROR_LIBRARY_NOT_FOUND;                                                   \
        inside_nvml++;                                                                             \
        (result) = NVML(symbol, __VA_ARGS__);                                                      \
        if (--inside_nvml)                                                                         \
            return result;                                                                         \
    } while (0)
