/* The kernel driver's answers that no hook of CUDA's or NVML's covers: a card's size as OpenCL and
 * Vulkan read it, and the processes that nvidia-smi lists through a private interface. */
#include "shim/views/views.h"

static void show_sizes(const struct view *view, struct info *list, uint32_t count)
{
    for (struct info *info = list; info < list + count; info++) {
        bool is_total = info->index == SIZE_RAM || info->index == SIZE_TOTAL ||
                        info->index == SIZE_HEAP || info->index == SIZE_USABLE;
        uint64_t bytes = (uint64_t)info->value << 10;
        struct memory_view memory = {is_total ? bytes : UINT64_MAX, bytes, 0};
        if ((is_total || info->index == SIZE_FREE) && view_memory(view, &memory))
            info->value = (uint32_t)((is_total ? memory.total : memory.free) >> 10);
    }
}

/* The classes of compute engines have numbers that end in 0xc0. */
static void show_pids(const struct view *view, struct pids *pids)
{
    bool is_compute = pids->class % 0x100 == 0xc0 || pids->class == CLASS_SUBDEVICE;
    pids->count = COUNT(pids->list);
    show_processes(view, is_compute, &pids->count, pids->list, sizeof *pids->list);
    pids->count = (uint32_t)min64(pids->count, COUNT(pids->list));
}

static void show_uses(const struct view *view, struct pid_uses *uses)
{
    unsigned int pid;
    uint64_t bytes;
    for (size_t i = 0; i < min64(uses->count, COUNT(uses->list)); i++) {
        struct pid_use *use = &uses->list[i];
        use->status = use->unshared = use->lent = use->borrowed = 0;
        for (int slot = -1; (slot = view_next_process(view, slot, &pid, &bytes)) >= 0;)
            use->unshared += pid == use->pid ? bytes : 0;
    }
}

/* NVML keeps the card's own sizes: its hooks need them, and so does the probe's witness. */
void view_control(const struct rm_control *call, const void *caller)
{
    struct sizes_start *sizes = call->parameters;
    bool of_sizes = call->command == GET_SIZES || call->command == GET_SIZES_V1;
    bool of_pids = call->command == GET_PIDS && call->size == sizeof(struct pids);
    bool of_uses = call->command == GET_PID_USE && call->size == sizeof(struct pid_uses);
    struct object device;
    struct view view;
    if (call->status || !(of_sizes || of_pids || of_uses) || serving || inside_nvml ||
        (caller_at(caller) == CALLER_NVML) == of_sizes ||
        !object_read(call->client, call->handle, true, &device) || !device.uuid[0] ||
        !view_open(device.uuid, of_sizes, &view))
        return;
    if (of_sizes)
        show_sizes(&view,
                   call->command == GET_SIZES ? sizes->first : ((struct sizes_v1 *)sizes)->list,
                   sizes->count);
    else if (of_uses)
        show_uses(&view, call->parameters);
    else if (!((struct pids *)call->parameters)->by_guest)
        show_pids(&view, call->parameters);
}
