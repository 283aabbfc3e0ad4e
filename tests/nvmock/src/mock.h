/* A user-space stand-in for NVIDIA's kernel driver. See docs/mock.md. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "nvtypes.h"
#include "nvstatus.h"
#include "nvmisc.h"
#include "nvos.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, unit) (((n) + (unit) - 1) / (unit) * (unit))
#define KIB 1024ull
#define MIB (1024 * KIB)

/* Each card is a GA106 with 28 SMs. Two have separate memory, but share their GPU time. */
#define PCI_BUS(gpu) (7 + (gpu))
#define GPU_ID(gpu) (PCI_BUS(gpu) << 8)
#define GPU_OF(id) (((id) >> 8) - 7)
#define PCI_DEVICE_ID 0x2531
#define CARD_BYTES (8192 * MIB)
#define CARD_RESERVED (256 * MIB)
#define CARD_HEAP (CARD_BYTES - CARD_RESERVED)

enum node { NODE_NONE, NODE_CONTROL, NODE_GPU, NODE_UVM };

/* An open file description of a device node. It is a FIFO, flock()ed for as long as any process
 * has it open, so the real kernel tells us about dup, fork, SCM_RIGHTS, close and death. */
struct file {
    enum node node;
    ino_t inode;
    bool owns;          /* has had objects, so the reaper must look at it */
    uint32_t map_memory; /* what the next mmap() of it maps */
    uint64_t map_offset;
    uint16_t export_count;
    uint8_t export_metadata[64];
};

/* Physical memory. It lives in one sparse file that all processes share. */
struct memory {
    uint32_t references;
    bool video;
    uint8_t gpu;
    uint32_t owner; /* the process that allocated it */
    uint64_t size, offset; /* offsets are never reused */
    uint64_t host_address; /* for memory that the process registered */
};

/* An RM object, or a reference that a UVM mapping or an exported descriptor holds. */
struct object {
    uint32_t client, handle, parent, class;
    uint32_t file, memory;
    int32_t pid;
    uint8_t gpu;
    bool in_use, allocator;
};

struct tenant {
    int32_t pid;
    uint64_t busy_until, gpu_ns;
};

struct sample {
    uint64_t wall_us;
    uint32_t util, pid;
};

struct process {
    int32_t pid;
    uint64_t started, used[2], peak[2], gpu_ns[2];
};

struct card {
    pthread_mutex_t lock;
    bool ready;
    uint32_t gpus;
    uint64_t video_used[2], video_peak[2], next_offset;
    uint32_t process_count;
    struct process processes[16384];
    uint32_t next_client, next_channel, object_top;
    struct file files[2048];
    struct memory memories[65536];
    struct object objects[131072];
    struct tenant tenants[64];
    uint64_t sampled_at, sampled_ns[64];
    uint32_t sample_next;
    struct sample samples[72];
};

/* state.c */
extern struct card *card;
extern int log_level;
extern int refuse_video; /* fault injection */
#define LOG(level, ...) (log_level >= (level) ? say(__VA_ARGS__) : (void)0)
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
uint64_t now_ns(void);
uint64_t wall_ns(void);
const char *state_path(char *buffer, const char *name);
void card_lock(void);
void card_unlock(void);
int file_open(enum node node, int flags);
uint32_t file_of(int fd);
void reap(void);
uint32_t own_process(void);
void unknown(const char *kind, uint64_t number);
uint32_t memory_new(uint64_t size, bool video, int gpu);
char *memory_view(uint32_t memory);
void *memory_map(uint32_t memory, uint64_t offset, void *at, size_t length, int prot, int flags);
struct object *object_new(struct object model);
struct object *object_find(uint32_t client, uint32_t handle);
void object_free(struct object *object);
#define EACH_OBJECT(o) \
    for (struct object *o = card->objects; o < card->objects + card->object_top; o++) \
        if (o->in_use)

/* rm.c, controls.c, uvm.c: called with the card locked */
int rm_ioctl(uint32_t file, unsigned number, size_t size, void *argument);
NV_STATUS rm_control(struct object *object, uint32_t command, void *parameters, uint32_t size);
void rm_publish(void);
int uvm_ioctl(uint32_t file, unsigned long request, void *argument);
void *uvm_mmap(void *at, size_t length, int prot, int flags);

/* engine.c */
void space_map(uint64_t address, uint64_t length, char *host, struct object *reference);
void space_unmap(uint64_t address, uint64_t length);
char *space_find(uint64_t address, uint64_t *room);
uint32_t channel_new(struct object *object, uint64_t ring, uint32_t entries, char *userd);
uint32_t channel_id(uint32_t client, uint32_t handle);
void engine_forget(struct object *object);
void engine_listen(struct object *event, int fd);
void engine_clock_page(char *page);
void engine_sample(void);
