/* RM controls, in one table for each subject. Values are those that a real GA106 gives, where a
 * public trace shows them. */
#pragma once
#include "rm/rm.h"

#include <ctrl/ctrl0000/ctrl0000client.h>
#include <ctrl/ctrl0000/ctrl0000gpu.h>
#include <ctrl/ctrl0000/ctrl0000syncgpuboost.h>
#include <ctrl/ctrl0000/ctrl0000system.h>
#include <ctrl/ctrl0000/ctrl0000unix.h>
#include <ctrl/ctrl0041.h>
#include <ctrl/ctrl0080.h>
#include <ctrl/ctrl2080.h>

struct call {
    const struct object *object;
    void *parameters;
    NV_STATUS status; /* NV_OK, unless the handler changes it */
};

struct control {
    uint32_t command;
    uint32_t size; /* which the parameters must have; 0 allows any */
    void (*handler)(struct call *call);
    const void *answer;
    uint32_t answer_size;
    NV_STATUS status;
};

/* A function answers. */
#define HANDLE(number, type, function)                                                             \
    {.command = (number), .size = sizeof(type), .handler = (function)}
/* The answer is always the same: the rest of the arguments initialize it. */
#define ANSWER(number, type, ...)                                                                  \
    {.command = (number),                                                                          \
     .size = sizeof(type),                                                                         \
     .answer = &(const type){__VA_ARGS__},                                                         \
     .answer_size = sizeof(type)}
/* No open header gives the layout, so the answer is its first words. */
#define WORDS(number, ...)                                                                         \
    {.command = (number),                                                                          \
     .answer = (const uint32_t[]){__VA_ARGS__},                                                    \
     .answer_size = sizeof((const uint32_t[]){__VA_ARGS__})}
/* It succeeds, with the parameters left as they came. */
#define ACCEPT(number) {.command = (number)}
/* The card lacks the feature. */
#define REFUSE(number) {.command = (number), .status = NV_ERR_NOT_SUPPORTED}
#define END_OF_CONTROLS {0}

extern const struct control system_controls[], card_controls[], chip_controls[], memory_controls[],
    sharing_controls[], channel_controls[], activity_controls[];

/* Answers a list of questions from a table of values by index, and 0 beyond it. */
void fill_info(NVXXXX_CTRL_XXX_INFO *list, size_t count, const uint32_t *values, size_t length);
