/* A user-space stand-in for NVIDIA's kernel driver; see docs/contributing.md. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/types.h>

#include <nvtypes.h>

#include <g_allclasses.h>
#include <nvmisc.h>
#include <nvos.h>
#include <nvstatus.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define KIB 1024ul
#define MIB (1024 * KIB)
#define SECOND 1000000000ul

/* Each card is a GA106 with 28 SMs. Two have separate memory, but share their GPU time. */
#define MAX_CARDS 2
#define SM_COUNT 28
#define CARD_BYTES (8192 * MIB)
#define CARD_RESERVED (256 * MIB)
#define CARD_HEAP (CARD_BYTES - CARD_RESERVED)
#define UUID_FORMAT "GPU-6d0c4b00-1122-4344-8566-%012x" /* takes the card's number plus 1 */

enum log_level { LOG_LEDGER = 1, LOG_IOCTLS, LOG_KERNELS, LOG_METHODS };
#define LOG(level, ...) (log_level >= (level) ? say(__VA_ARGS__) : (void)0)

/* state/log.c */
extern int log_level;
void log_start(void);
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void die_full(const char *what, size_t room);
void *resize(void *block, size_t size);
const char *hex(const void *data, size_t size);
void unknown_request(const char *kind, uint64_t number);
double setting(const char *name, double usual);
uint64_t now_ns(void);
uint64_t wall_ns(void);
