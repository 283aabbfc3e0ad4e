/* Random allocations and frees of both kinds, with pointers freed twice. */
#include <cuda.h>
#include <stdlib.h>

#define KEPT 64

static CUdeviceptr pointers[KEPT];
static unsigned int seed = 1;

/* The test makes this one fail. The library never calls it to undo an allocation of its own accord.
 */
CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream);

static void release(CUdeviceptr *pointer)
{
    if (rand_r(&seed) % 2 ? cuMemFree(*pointer) : cuMemFreeAsync_ptsz(*pointer, NULL))
        return;
    if (rand_r(&seed) % 8 == 0)
        cuMemFree(*pointer);
    *pointer = 0;
}

/* Gives how many allocations were refused. */
int drift(int steps)
{
    int refused = 0;
    while (steps--) {
        CUdeviceptr *pointer = &pointers[rand_r(&seed) % KEPT];
        CUdeviceptr got = 0;
        size_t size = 1 + (size_t)rand_r(&seed) % ((size_t)1 << (10 + rand_r(&seed) % 18));
        if (*pointer)
            release(pointer);
        else if ((rand_r(&seed) % 2 ? cuMemAlloc(&got, size) : cuMemAllocAsync(&got, size, NULL)))
            refused++;
        else
            *pointer = got;
    }
    return refused;
}

void drift_end(void)
{
    for (int i = 0; i < KEPT; i++)
        release(&pointers[i]);
}
