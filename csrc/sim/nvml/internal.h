#ifndef SIM_NVML_INTERNAL_H
#define SIM_NVML_INTERNAL_H

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "sim/calls.h"

#include <nvml.h>

extern struct sim machine;

/* A MIG card has two handles: the parent's, and that of its one instance. */
struct nvmlDevice_st {
    int card;
    bool instance;
};

nvmlReturn_t nvml_enter(struct sim_entry *entry);
nvmlReturn_t nvml_leave(struct sim_entry *entry, nvmlReturn_t result);
bool is_device(nvmlDevice_t device);

/* Defines an entry point that needs NVML initialised and returns the value of the expression. */
#define NVML_API(name, parameters, ...)                                                            \
    SIM_ENTRY(name, .since = 0);                                                                   \
    SIM_EXPORT nvmlReturn_t name parameters                                                        \
    {                                                                                              \
        nvmlReturn_t refusal = nvml_enter(&entry_##name);                                          \
        return refusal ? refusal : nvml_leave(&entry_##name, (__VA_ARGS__));                       \
    }

/* The same, for one with a parameter named `device`. */
#define DEVICE_API(name, parameters, ...)                                                          \
    NVML_API(name, parameters, is_device(device) ? (__VA_ARGS__) : NVML_ERROR_INVALID_ARGUMENT)

#define PUT(out, value) ((out) ? (*(out) = (value), NVML_SUCCESS) : NVML_ERROR_INVALID_ARGUMENT)

static inline bool is_mig_parent(nvmlDevice_t device)
{
    return machine.settings.nvml == NVML_MIG && !device->instance;
}

/* processes.c: the pid by which the caller knows a process, or 0 if it is hidden. */
unsigned int listed_pid(const struct sim_record *record);

#endif
