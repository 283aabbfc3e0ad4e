/* The little that is read from an image. Nothing in one is executed. */
#ifndef SIM_CUDA_IMAGE_H
#define SIM_CUDA_IMAGE_H

#include "sim/cuda/api.h"

/* Gives a copy of the PTX, or null for a binary image, which is taken to hold any name. */
CUresult read_image(const void *image, char **ptx);
CUresult read_image_file(const char *path, char **ptx);

/* Whether there is such a kernel, and how much local memory it declares. */
bool find_entry(const char *ptx, const char *name, size_t *local_bytes);

/* The size of one global variable or, if `name` is null, of all. */
size_t global_bytes(const char *ptx, const char *name);

#endif
