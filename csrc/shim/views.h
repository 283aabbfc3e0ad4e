/* The slice as a program sees it. */
#pragma once
#include "shim/memory.h"

struct memory_view {
    uint64_t total, free;
};

/* False if no slice limits this card's memory. `entries` are the card's in each slice. Free memory
 * is the slice's alone, so that a neighbour never moves it. */
bool view_memory(const struct slices *slices, const int *entries, uint64_t card_total,
                 struct memory_view *view);
/* Bring this process's own charge up to date first. */
void view_prepare(struct card *card);

/* ---- nvml_slice.c */

struct nvml_view {
    const struct slices *slices;
    int entries[HS_DEPTH];
    struct card *card; /* NULL unless this process uses it through CUDA */
};

enum nvml_answer { ANSWER_DRIVERS, ANSWER_OURS, ANSWER_FAILED };

/* Who answers for this device. NVML has accepted the handle already. It never calls cuInit. */
enum nvml_answer nvml_view_open(nvmlDevice_t device, struct nvml_view *view);
/* The slice whose processes stand in for the card's, with the dead cleared away; or NULL. */
const struct slice *nvml_listed_slice(nvmlDevice_t device, int *entry);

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
