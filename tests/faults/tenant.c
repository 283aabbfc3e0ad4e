/* A program that allocates, launches, forks and execs at random, and says how it fares on a board
 * that the test shares. Usage: tenant BOARD ROW SEED ROLE */
#include <cuda.h>
#include <fcntl.h>
#include <nvml.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEPT 4
#define THREADS 4
#define BOARD_SIZE 4096
#define ADD(place, value) __atomic_add_fetch(&(place), value, __ATOMIC_SEQ_CST)

struct row {
    uint64_t granted; /* raised after an allocation, and lowered before its free */
    uint64_t rounds, refusals, longest_ns, longest_unqueued_ns;
};

struct hand {
    unsigned int seed;
    CUstream stream;
    struct block {
        CUdeviceptr pointer;
        size_t size;
        int kind;
    } blocks[KEPT];
};

enum { PLAIN, SMALL, MANAGED, POOLED, VIRTUAL, KINDS };

static struct row *row;
static char **arguments;
static CUcontext context;
static CUfunction kernel;

/* A refusal is the only failure allowed. */
#define GRANTED(call) granted(call, #call)

static int granted(int result, const char *call)
{
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        ADD(row->refusals, 1);
    else if (result != CUDA_SUCCESS)
        _exit(fprintf(stderr, "FAULT: %s gave %d\n", call, result) > 0);
    return result == CUDA_SUCCESS;
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* How long this thread has waited for a CPU, which is the host's doing. */
static uint64_t queued(int schedstat)
{
    char text[96] = "";
    const char *second = pread(schedstat, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) : 0;
}

static void take(struct hand *hand, struct block *block)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    int kind = rand_r(&hand->seed) % KINDS;
    size_t size = (size_t)(1 + rand_r(&hand->seed) % 16) << (kind == SMALL ? 15 : 21);
    CUdeviceptr pointer = 0;
    CUresult result = kind == MANAGED   ? cuMemAllocManaged(&pointer, size, CU_MEM_ATTACH_GLOBAL)
                      : kind == POOLED  ? cuMemAllocAsync(&pointer, size, hand->stream)
                      : kind == VIRTUAL ? cuMemCreate(&pointer, size, &properties, 0)
                                        : cuMemAlloc(&pointer, size);
    if (!granted(result, "an allocation"))
        return;
    *block = (struct block){pointer, size, kind};
    ADD(row->granted, size);
}

static void give(struct hand *hand, struct block *block)
{
    ADD(row->granted, -block->size);
    GRANTED(block->kind == POOLED    ? cuMemFreeAsync(block->pointer, hand->stream)
            : block->kind == VIRTUAL ? cuMemRelease(block->pointer)
                                     : cuMemFree(block->pointer));
    *block = (struct block){0};
}

static void look_through_nvml(void)
{
    nvmlDevice_t device;
    nvmlMemory_t memory;
    GRANTED(nvmlInit());
    GRANTED(nvmlDeviceGetHandleByIndex(0, &device));
    GRANTED(nvmlDeviceGetMemoryInfo(device, &memory));
}

static void step(struct hand *hand)
{
    size_t free_bytes, total;
    struct block *block = &hand->blocks[rand_r(&hand->seed) % KEPT];
    int choice = rand_r(&hand->seed) % 16;
    if (choice < 8) {
        (block->size ? give : take)(hand, block);
    } else if (choice < 12) {
        CUstream streams[] = {hand->stream, hand->stream, NULL, CU_STREAM_PER_THREAD};
        GRANTED(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, streams[choice - 8], NULL, NULL));
    } else if (choice == 12) {
        GRANTED(cuStreamSynchronize(hand->stream));
    } else if (choice == 13) {
        GRANTED(cuMemGetInfo(&free_bytes, &total));
    } else if (choice == 14) {
        look_through_nvml();
    } else {
        GRANTED(cuStreamSynchronize(hand->stream));
        GRANTED(cuStreamDestroy(hand->stream));
        GRANTED(cuStreamCreate(&hand->stream, CU_STREAM_NON_BLOCKING));
    }
    ADD(row->rounds, 1);
}

static struct hand new_hand(unsigned int seed)
{
    struct hand hand = {.seed = seed};
    GRANTED(cuCtxSetCurrent(context));
    GRANTED(cuStreamCreate(&hand.stream, CU_STREAM_NON_BLOCKING));
    return hand;
}

/* Never signalled at random, and times each step. */
static void survive(struct hand hand)
{
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    for (;; usleep(500)) {
        uint64_t waited = queued(schedstat), start = now();
        step(&hand);
        uint64_t taken = now() - start;
        waited = queued(schedstat) - waited;
        if (taken > row->longest_ns)
            row->longest_ns = taken;
        if (taken > row->longest_unqueued_ns + waited)
            row->longest_unqueued_ns = taken - waited;
    }
}

static void misbehave(struct hand hand)
{
    char seed[16];
    signal(SIGCHLD, SIG_IGN);
    for (;; step(&hand)) {
        int choice = rand_r(&hand.seed) % 400;
        if (choice == 0 && fork() == 0) {
            look_through_nvml();
            exit(0);
        }
        if (choice == 1) {
            snprintf(seed, sizeof seed, "%d", rand_r(&hand.seed));
            arguments[3] = seed;
            row->granted = 0;
            execv(arguments[0], arguments);
        }
        if (choice % 16 == 2)
            usleep(200);
    }
}

/* Long enough for the library's own threads to take several turns. */
static void *work(void *seed)
{
    struct hand hand = new_hand((unsigned)(uintptr_t)seed);
    uint64_t end = now() + 1500000000;
    for (int steps = 0; steps < 1000 || now() < end; steps++) {
        CUcontext extra;
        step(&hand);
        if (steps % 200 == 0 && GRANTED(cuCtxCreate(&extra, NULL, 0, 0)))
            GRANTED(cuCtxDestroy(extra));
    }
    for (int i = 0; i < KEPT; i++)
        if (hand.blocks[i].size)
            give(&hand, &hand.blocks[i]);
    return NULL;
}

int main(int count, char **given)
{
    if (count != 5)
        return 2;
    arguments = given;
    int board = open(given[1], O_RDWR | O_CLOEXEC);
    row = (struct row *)mmap(NULL, BOARD_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, board, 0) +
          atoi(given[2]);
    unsigned int seed = (unsigned)atoi(given[3]);
    CUmodule module;
    GRANTED(cuInit(0));
    while (!GRANTED(cuDevicePrimaryCtxRetain(&context, 0)))
        usleep(1000);
    GRANTED(cuCtxSetCurrent(context));
    while (!GRANTED(cuModuleLoadData(&module, ".version 8.0 .entry work() {}")))
        usleep(1000);
    GRANTED(cuModuleGetFunction(&kernel, module, "work"));
    if (strcmp(given[4], "survivor") == 0)
        survive(new_hand(seed));
    if (strcmp(given[4], "victim") == 0)
        misbehave(new_hand(seed));
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)(seed * THREADS + i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
