/* The kernel driver's answers that no hook of CUDA's or NVML's covers: a card's size as OpenCL and
 * Vulkan read it, and the processes that nvidia-smi lists through a private interface. */
#include "shim/views/views.h"

/* NVML keeps the card's own sizes. Its hooks need them, and so does the probe's witness. */
static void show_sizes(const struct view *view, struct info *list, uint32_t count)
{
    view_refresh(view);
    for (struct info *info = list; info < list + count; info++) {
        bool is_total = info->index == SIZE_RAM || info->index == SIZE_TOTAL ||
                        info->index == SIZE_HEAP || info->index == SIZE_USABLE;
        uint64_t bytes = (uint64_t)info->value << 10;
        struct memory_view memory = {is_total ? bytes : UINT64_MAX, bytes, 0};
        if ((is_total || info->index == SIZE_FREE) && view_memory(view, &memory))
            info->value = (uint32_t)((is_total ? memory.total : memory.free) >> 10);
    }
}

/* Each process counts as a compute process, whose classes have numbers that end so. */
static void show_pids(const struct slice *slice, int entry, struct pids *pids)
{
    bool listed = pids->class % 0x100 == 0xc0 || pids->class == CLASS_DEVICE ||
                  pids->class == CLASS_SUBDEVICE;
    pids->count = 0;
    for (int i = 0; listed && entry >= 0 && i < slots_used(&slice->cache->ours); i++) {
        const struct slot *slot = &slice->cache->slots[i];
        if (held_bytes(&slot->on[entry]) && LOAD(slot->pid) && pids->count < COUNT(pids->list))
            pids->list[pids->count++] = (uint32_t)LOAD(slot->pid);
    }
}

static void show_uses(const struct slice *slice, int entry, struct pid_uses *uses)
{
    for (uint32_t n = 0; n < min64(uses->count, COUNT(uses->list)); n++) {
        struct pid_use *use = &uses->list[n];
        use->status = 0;
        use->unshared = use->lent = use->borrowed = 0;
        for (int i = 0; entry >= 0 && i < slots_used(&slice->cache->ours); i++)
            if ((uint32_t)LOAD(slice->cache->slots[i].pid) == use->pid)
                use->unshared += held_bytes(&slice->cache->slots[i].on[entry]);
    }
}

void view_control(const struct rm_control *call, const void *caller)
{
    bool of_sizes = call->command == GET_SIZES || call->command == GET_SIZES_V1;
    bool of_pids = call->command == GET_PIDS && call->size == sizeof(struct pids) &&
                   !((struct pids *)call->parameters)->by_guest;
    bool of_uses = call->command == GET_PID_USE && call->size == sizeof(struct pid_uses);
    struct object device;
    struct view view;
    if (call->status || !(of_sizes || of_pids || of_uses) || serving || inside_nvml ||
        (caller_at(caller) == CALLER_NVML) == of_sizes ||
        !object_read_device(call->client, call->handle, &device) || !device.uuid[0])
        return;
    enum answer answer = view_open(device.uuid, of_sizes, &view);
    if (of_sizes && answer == ANSWER_OURS) {
        struct sizes_start *sizes = call->parameters;
        const struct sizes_v1 *old = call->parameters;
        show_sizes(&view, call->command == GET_SIZES ? sizes->first : old->list, sizes->count);
    }
    const struct slice *slice = !of_sizes && (answer == ANSWER_OURS || answer == ANSWER_UNUSED)
                                    ? view_listed_slice(&view)
                                    : NULL;
    int entry = answer == ANSWER_OURS ? view.entries[0] : -1;
    if (slice && of_pids)
        show_pids(slice, entry, call->parameters);
    if (slice && of_uses)
        show_uses(slice, entry, call->parameters);
}
