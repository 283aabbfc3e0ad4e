/* Times one kind of call. It prints "ready", then for each line read runs one batch and prints the
 * nanoseconds that a round took, so that the caller can take turns among several libraries.
 *
 *   call=clock|alloc|small|pool|vmm|launch  live=N  rounds=N */
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include "program.h"

#define MIB ((size_t)1 << 20)

static CUfunction spin;
static CUstream stream;

static void clock_round(void)
{
    (void)now();
}

static void allocate_and_free(size_t size)
{
    CUdeviceptr pointer;
    CHECK(cuMemAlloc_v2(&pointer, size));
    CHECK(cuMemFree_v2(pointer));
}

static void alloc_round(void)
{
    allocate_and_free(2 * MIB);
}

static void small_round(void)
{
    allocate_and_free(512);
}

static void pool_round(void)
{
    CUdeviceptr pointer;
    CHECK(cuMemAllocAsync(&pointer, MIB, stream));
    CHECK(cuMemFreeAsync(pointer, stream));
}

static void vmm_round(void)
{
    static const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                   .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
    CHECK(cuMemRelease(handle));
}

static void launch_round(void)
{
    uint64_t ns = 0;
    CHECK(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL));
}

static void (*round_named(const char *name))(void)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } rounds[] = {{"alloc", alloc_round},
                  {"small", small_round},
                  {"pool", pool_round},
                  {"vmm", vmm_round},
                  {"launch", launch_round}};
    for (size_t i = 0; i < sizeof rounds / sizeof *rounds; i++)
        if (strcmp(rounds[i].name, name) == 0)
            return rounds[i].run;
    return clock_round;
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* The real driver has threads. Without one, glibc would skip the atomics of the bare simulator's
 * locks, and their cost would be put down to any enforcer that starts a thread. */
static void *stand_by(void *unused)
{
    pause();
    return unused;
}

int main(int count, char **arguments)
{
    (void)count;
    void (*run)(void) = round_named(option(arguments, "call", ""));
    int64_t rounds = number(arguments, "rounds", 1000);
    pthread_create(&(pthread_t){0}, NULL, stand_by, NULL);
    use_device(0);
    spin = kernel("spin");
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    size_t heap = heap_bytes();
    for (int64_t live = number(arguments, "live", 0); live > 0; live--)
        CHECK(cuMemAlloc_v2(&(CUdeviceptr){0}, 512));
    printf("ready %zu\n", heap_bytes() - heap);
    for (fflush(stdout); getchar() != EOF; fflush(stdout)) {
        int64_t start = now();
        for (int64_t i = 0; i < rounds; i++)
            run();
        printf("%f\n", (double)(now() - start) / (double)rounds);
    }
    return 0;
}
