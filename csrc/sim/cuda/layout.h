/* How much memory an array takes. NVIDIA does not say; this pads as a block-linear layout would. */
#ifndef SIM_CUDA_LAYOUT_H
#define SIM_CUDA_LAYOUT_H

#include "sim/cuda/api.h"

struct layout {
    size_t row_bytes, rows, slices; /* of the contents */
    size_t bytes;                   /* on the card */
};

CUresult check_descriptor(const CUDA_ARRAY3D_DESCRIPTOR *descriptor);
unsigned planes_of(const CUDA_ARRAY3D_DESCRIPTOR *descriptor);
unsigned most_levels(const CUDA_ARRAY3D_DESCRIPTOR *descriptor);
CUDA_ARRAY3D_DESCRIPTOR level_of(CUDA_ARRAY3D_DESCRIPTOR descriptor, unsigned level);
struct layout layout_of(const CUDA_ARRAY3D_DESCRIPTOR *descriptor);

#endif
