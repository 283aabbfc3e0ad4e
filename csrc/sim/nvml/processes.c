/* The process lists, under the three ways in which drivers treat pid namespaces. */
#include "sim/nvml/internal.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum list_type { COMPUTE, GRAPHICS, MPS };

/* Every version of an entry is a prefix of the detailed one. */
struct list {
    char *entries;
    size_t entry_size;
    unsigned int room, count, instance;
};

unsigned int listed_pid(const struct sim_record *record)
{
    if (machine.settings.nvml_pids == PIDS_HOST)
        return record->host_pid;
    if (machine.settings.container && machine.settings.container != record->container)
        return 0;
    int pid = sim_visible_pid(record);
    return pid == record->pid && machine.settings.nvml_lists_thread ? record->tid : pid;
}

static void add(struct list *list, unsigned int pid, int64_t bytes)
{
    if (!pid)
        return;
    if (machine.settings.nvml_pids == PIDS_MIXED)
        bytes = 0;
    const nvmlProcessDetail_v1_t entry = {pid, bytes, list->instance, list->instance, 0};
    if (list->count < list->room)
        memcpy(list->entries + list->count * list->entry_size, &entry, list->entry_size);
    list->count++;
}

static void add_process(struct list *list, const struct sim_record *record, int card,
                        enum list_type type)
{
    const struct sim_usage *usage = sim_usage(&machine, record, card);
    int64_t outside = sim_outside_graphics(&machine, card, record->serial);
    int64_t bytes = machine.settings.nvml_counts_imported ? usage->imported : 0;
    for (int kind = 0; kind < KIND_COUNT; kind++)
        if (kind != KIND_MANAGED || machine.settings.nvml_counts_managed)
            bytes += usage->bytes[kind];
    bool listed =
        type == COMPUTE ? usage->contexts || bytes : outside || usage->bytes[KIND_GRAPHICS];
    if (listed && sim_holds_memory(&machine, record->serial))
        add(list, listed_pid(record), bytes + outside);
}

static void add_outsider(struct list *list, const struct sim_object *object, enum list_type type)
{
    int64_t bytes = sim_object_bytes(object);
    if (!bytes || object->creator ||
        object->type != (type == COMPUTE ? OBJECT_NEIGHBOUR : OBJECT_GRAPHICS))
        return;
    if (object->pid)
        add(list, object->pid, bytes);
    else if (machine.settings.nvml_pids == PIDS_HOST)
        add(list, sim_made_up_pid(object->id), bytes);
}

static nvmlReturn_t list_processes(nvmlDevice_t device, enum list_type type, unsigned int *count,
                                   void *entries, size_t entry_size)
{
    if (!count)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (machine.settings.nvml == NVML_UNSUPPORTED)
        return NVML_ERROR_NOT_SUPPORTED;
    if (is_mig_parent(device))
        return NVML_ERROR_NO_PERMISSION;
    const struct sim_card *card = &machine.state->cards[device->card];
    struct list list = {entries, entry_size, entries ? *count : 0, 0,
                        device->instance ? 0 : UINT_MAX};
    for (uint32_t slot = 0; type != MPS && slot < machine.state->slots_used; slot++) {
        const struct sim_record *record = sim_record(&machine, machine.state->slots[slot]);
        if (record)
            add_process(&list, record, device->card, type);
    }
    for (uint32_t i = 0; type != MPS && i < card->objects_used; i++)
        add_outsider(&list, &card->objects[i], type);
    *count = list.count;
    return list.count > list.room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST_API(name, type, entry)                                                                \
    DEVICE_API(name, (nvmlDevice_t device, unsigned *count, __typeof__(entry) *entries),           \
               list_processes(device, type, count, entries, sizeof(entry)))

#define LIST_APIS(word, type)                                                                      \
    LIST_API(nvmlDeviceGet##word##RunningProcesses, type, nvmlProcessInfo_v1_t)                    \
    LIST_API(nvmlDeviceGet##word##RunningProcesses_v2, type, nvmlProcessInfo_v2_t)                 \
    LIST_API(nvmlDeviceGet##word##RunningProcesses_v3, type, nvmlProcessInfo_t)

LIST_APIS(Compute, COMPUTE)
LIST_APIS(Graphics, GRAPHICS)
LIST_APIS(MPSCompute, MPS)

static nvmlReturn_t list_details(nvmlDevice_t device, nvmlProcessDetailList_t *list)
{
    if (list && list->version != nvmlProcessDetailList_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (!list || list->mode > MPS)
        return NVML_ERROR_INVALID_ARGUMENT;
    return list_processes(device, (enum list_type)list->mode, &list->numProcArrayEntries,
                          list->procArray, sizeof *list->procArray);
}

DEVICE_API(nvmlDeviceGetRunningProcessDetailList,
           (nvmlDevice_t device, nvmlProcessDetailList_t *list), list_details(device, list))
