#include "sim/nvml/internal.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct sim machine;
static _Atomic int users;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

nvmlReturn_t nvml_enter(struct sim_entry *entry)
{
    return users ? (nvmlReturn_t)sim_enter(&machine, entry) : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvml_leave(struct sim_entry *entry, nvmlReturn_t result)
{
    sim_leave(&machine, entry);
    return result;
}

int sim_not_supported(struct sim_entry *entry)
{
    nvmlReturn_t refusal = nvml_enter(entry);
    if (refusal)
        return refusal;
    sim_log_unmodelled(&machine, entry);
    return nvml_leave(entry, NVML_ERROR_NOT_SUPPORTED);
}

/* A forked child has to initialise NVML again. */
static void forget(void)
{
    users = 0;
    machine.self = NULL;
    starting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void load(void)
{
    pthread_atfork(NULL, NULL, forget);
}

static bool start(void)
{
    char error[SIM_ERROR_SIZE];
    pthread_mutex_lock(&starting);
    bool started =
        machine.self ||
        ((machine.state || sim_open(&machine, getenv("HAMIPY_SIM_STATE"), environ, error)) &&
         sim_start(&machine, SIM_NVML, error));
    pthread_mutex_unlock(&starting);
    if (!started)
        (void)fprintf(stderr, "hamipy simulator: %s\n", error);
    return started;
}

SIM_ENTRY(nvmlInit, .since = 0);

SIM_EXPORT nvmlReturn_t nvmlInitWithFlags(unsigned int flags)
{
    (void)flags;
    if (!start() || machine.settings.nvml == NVML_ABSENT)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    nvmlReturn_t result = (nvmlReturn_t)sim_enter(&machine, &entry_nvmlInit);
    if (result == NVML_SUCCESS)
        users++;
    return nvml_leave(&entry_nvmlInit, result);
}

/* As in the real library, these go through the exported names, which a preload can take over. */
SIM_EXPORT nvmlReturn_t nvmlInit_v2(void)
{
    return nvmlInitWithFlags(0);
}

SIM_EXPORT nvmlReturn_t nvmlInit(void)
{
    return nvmlInit_v2();
}

static nvmlReturn_t shut_down(void)
{
    int count = users;
    while (count && !atomic_compare_exchange_weak(&users, &count, count - 1)) {
    }
    return count ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

NVML_API(nvmlShutdown, (void), shut_down())

SIM_EXPORT const char *nvmlErrorString(nvmlReturn_t result)
{
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_FUNCTION_NOT_FOUND] = "Function Not Found",
        [NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
        [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
    };
    bool known = (size_t)result < sizeof texts / sizeof texts[0] && texts[result];
    return known ? texts[result] : "Unknown Error";
}
