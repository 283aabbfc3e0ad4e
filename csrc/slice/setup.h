/* Making a file into a cache file of our format. */
#pragma once
#include "slice/slice.h"

#define CACHE_MEND "point CUDA_DEVICE_MEMORY_SHARED_CACHE at a writable file, or at a new one"

/* Give the open file its full size and our stamp. */
int setup_file(struct slice *slice, struct hs_error *error);
/* Complete HAMi's header and trailer. Any number of processes may do so at once. */
void setup_header(struct cache *cache);
/* The error for a failure in blocks.c, by errno. */
int setup_lacks_blocks(const struct slice *slice, struct hs_error *error);
