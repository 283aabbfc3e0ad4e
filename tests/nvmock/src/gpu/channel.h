/* A channel, and the engines that obey its methods. A function that obeys one returns false if the
 * channel has to wait, and try the same method again. */
#pragma once
#include "gpu/gpu.h"

#include <class/clc56f.h>

/* What a method last wrote, and two such words as one number. */
#define REG(registers, method) ((registers)[(method) / 4])
#define PAIR(registers, upper, lower)                                                              \
    ((uint64_t)REG(registers, upper) << 32 | REG(registers, lower))

enum { FIRST_ENGINE_METHOD = 0x100, METHOD_LIMIT = 0x4000 };

struct channel {
    uint32_t number, gpu;
    /* The ring of pushbuffer segments, and the rest of the current one. */
    uint64_t ring;
    uint32_t entries, get;
    Nvc56fControl *userd;
    const uint32_t *word, *end;
    /* The current run of methods. */
    uint32_t method, subchannel, left, operation;
    bool is_copy[NVC56F_NUMBER_OF_SUBCHANNELS];
    uint32_t host[FIRST_ENGINE_METHOD / 4], copy[METHOD_LIMIT / 4], compute[METHOD_LIMIT / 4];
    uint64_t inline_done; /* how many bytes of the current inline copy have come */
    uint64_t copy_ends;   /* when the copy under way is done, or 0 */
    /* The addresses of the scheduled QMDs. The last one runs first. */
    uint64_t kernels[4096];
    uint32_t kernel_count;
    bool running;
    uint64_t kernel_left;
    /* The running kernel waits until the word at `meeting` reaches `party`. */
    uint64_t meeting, party;
};

/* engine.c */
void engine_interrupt(void);

/* pushbuffer.c */
struct channel *channel_new(uint32_t gpu, uint64_t ring, uint32_t entries, void *userd);
bool channel_run(struct channel *channel);

/* host.c, copy.c and compute.c */
bool host_method(struct channel *channel, uint32_t method, uint32_t data);
bool copy_method(struct channel *channel, uint32_t method, uint32_t data);
bool compute_method(struct channel *channel, uint32_t method, uint32_t data);

/* kernels.c */
void kernel_schedule(struct channel *channel, uint64_t address);
void kernel_loaded(struct channel *channel, uint64_t address);
void kernel_satisfy(struct channel *channel, uint64_t address);
bool kernels_run(struct channel *channel);

/* imitations.c */
struct launch {
    uint32_t blocks, threads;
    const uint64_t *parameters;
};
uint64_t imitate(struct channel *channel, const struct launch *launch);

/* semaphores.c */
enum reduction { SET, ADD, LEAST, MOST, INCREMENT, DECREMENT, AND, OR, XOR };
struct semaphore {
    uint64_t address, payload;
    bool wide, stamped;
    enum reduction reduction;
};
enum reduction host_reduction(bool enabled, uint32_t code);
enum reduction compute_reduction(bool enabled, uint32_t code);
void semaphore_release(struct semaphore semaphore);
bool semaphore_acquired(struct semaphore semaphore, uint32_t operation);
