/* The requests that take and release video memory. It is reserved before the request reaches the
 * kernel, and a refusal is the status of a full card, so each library reports it in its own way. */
#include <errno.h>
#include <sys/ioctl.h>

#include "shim/memory/kernel/kernel.h"
#include "slice/config.h"

#define OLDEST_DRIVER 535
#define SMALLEST_PIECE (MIB / 16)

static int driver_version;
PER_PROCESS bool kernel_confirmed;
PER_PROCESS const char *kernel_fault;

/* A request for video memory, in either form. */
struct taking {
    uint32_t client, parent;
    uint32_t attributes;
    uint64_t size;
    /* What the driver answers. */
    const uint32_t *handle;
    const uint64_t *given;
    uint32_t *status;
};

bool kernel_is_seen(void)
{
    return LOAD(driver_version) > 0;
}

static bool may_refuse(const struct ioctl *ioctl)
{
    if (serving) /* until cuInit returns, it is not known whether this path is in charge */
        return LOAD(shim.state) != SHIM_IDLE;
    return shim.refuse_graphics || caller_at(ioctl->caller) != CALLER_GRAPHICS;
}

/* 0 if this is not NVIDIA's device, and -1 if this library stands aside. */
static int ask_version(int fd)
{
    struct rm_version call = {.command = VERSION_QUERY};
    const struct ioctl ioctl = {
        .fd = fd, .request = _IOWR(RM_MAGIC, RM_VERSION, call), .argument = &call};
    int64_t major = 0;
    if (forward(&ioctl) != 0)
        return 0;
    struct text text = {call.text, call.text + sizeof call.text};
    forks_watch();
    return stands_aside() ? -1 : text_take_number(&text, &major) ? (int)major : 1;
}

/* Before the self-test has passed, the fallback can still take over for CUDA. */
static int unreadable(const struct ioctl *ioctl, const char *reason)
{
    if (!ask_version(ioctl->fd))
        return forward(ioctl);
    STORE(kernel_fault, reason);
    if (caller_at(ioctl->caller) == CALLER_NVML || (serving && !LOAD(kernel_confirmed)) ||
        (slices_join() == CUDA_SUCCESS && !slices_limit()) ||
        (on_fallback() && LOAD(shim.state) == SHIM_ACTIVE))
        return forward(ioctl);
    if (!LOAD(kernel_confirmed) || !may_refuse(ioctl)) {
        LOG_ONCE(LOG_WARNING, "%s, so memory that is not CUDA's may escape the limit", reason);
        return forward(ioctl);
    }
    LOG_ONCE(LOG_ERROR, "%s, so it is refused: upgrade hamipy, or set HAMIPY_MEMORY_PATH=api",
             reason);
    errno = EINVAL;
    return -1;
}

/* The driver gives whole pages, and by default the largest kind that the request fills. */
static uint64_t in_pages(uint64_t size, uint32_t attributes)
{
    uint32_t kind = attributes >> PAGE_KIND_SHIFT & 3;
    if (kind == PAGE_HUGE || (kind == PAGE_DEFAULT && size >= 2 * MIB))
        return round_up(size, 2 * MIB);
    return round_up(size, SMALLEST_PIECE);
}

/* What the watcher would do if it were not asleep. */
static void catch_up(struct card *card)
{
    PER_PROCESS static uint64_t due;
    uint64_t now = hs_now();
    if (UNLIKELY(LOAD(shelf_state))) /* the driver's figure lacks what is parked */
        return;
    if (UNLIKELY(LOAD(contexts_changed)) && !serving && SWAP(contexts_changed, false))
        figure_follow(card, kernel_list);
    if (UNLIKELY(now >= LOAD(due))) {
        STORE(due, now + WATCH_PERIOD);
        slices_rejoin();
        kernel_sweep();
    }
}

/* A hook makes room and reports when its call fails. Any other caller gets that here, unless
 * libcuda has caches to empty and will ask again. */
static bool reserve(const struct ioctl *ioctl, struct request *request, uint64_t bytes)
{
    bool asked_before = refusal.card != NULL;
    if (LIKELY(request_reserve(request, bytes, NULL) == CUDA_SUCCESS))
        return true;
    kernel_sweep();
    if (request_reserve(request, bytes, NULL) == CUDA_SUCCESS || !may_refuse(ioctl))
        return true;
    const uint64_t *own = request->card->charged;
    if (serving || (!asked_before && (LOAD(own[HS_POOLS]) || LOAD(own[HS_GRAPHS]))))
        return false;
    if (refusal_ask_peers() && request_reserve(request, bytes, NULL) == CUDA_SUCCESS)
        return true;
    refusal_report("a request to the kernel driver", 0);
    return false;
}

/* A restore that has failed cannot be tried again, so it never learns that the card was full. Nor
 * does a call that no hook would try again, if the coordinator can make room. */
static int insist(const struct ioctl *ioctl, uint32_t *status, struct card *card, uint64_t bytes)
{
    uint64_t since = 0;
    int result;
    for (; (result = forward(ioctl)) == 0 && UNLIKELY(*status == STATUS_NO_MEMORY); *status = 0) {
        bool restores = LOAD(shelf_state) == SHELF_EMPTYING;
        if (restores && !shelf_give_way() && (since = hs_now()))
            full_card_wait(card, bytes);
        if (!restores && (serving || !card || !full_card_ask(card, bytes, &since)))
            break;
    }
    if (UNLIKELY(since))
        full_card_done();
    return result;
}

static int take(struct ioctl *ioctl, const struct taking *taking)
{
    struct object device;
    bool joined = slices_join() == CUDA_SUCCESS;
    enum shelf_state moving = LOAD(shelf_state);
    if (UNLIKELY(moving) && caller_at(ioctl->caller) == CALLER_GRAPHICS)
        moving = SHELF_CLOSED;
    /* What a checkpoint takes, it frees again, and it must not fail for the limit. */
    if (joined && (!shim.slices.depth || on_fallback() || moving == SHELF_FILLING))
        return forward(ioctl);
    if (!object_read(taking->client, taking->parent, true, &device) || !device.uuid[0])
        return unreadable(ioctl, "a request for video memory names an unknown card");
    struct card *card = joined ? card_named(device.uuid, (int)device.instance) : NULL;
    struct request request = {.kind = serving ? serving - 1 : HS_UNANNOUNCED, .card = card};
    uint64_t bytes = in_pages(taking->size, taking->attributes);
    if (card)
        catch_up(card);
    if (card && UNLIKELY(moving == SHELF_EMPTYING)) {
        shelf_take(*taking->handle, &request);
    } else if (card ? !reserve(ioctl, &request, bytes) : may_refuse(ioctl)) {
        *taking->status = STATUS_NO_MEMORY;
        return 0;
    }
    int result = insist(ioctl, taking->status, card, bytes);
    if (!card)
        return result;
    bool taken = ioctl->charged = result == 0 && !*taking->status;
    refusal = (struct refusal){*taking->status == STATUS_NO_MEMORY ? card : NULL, bytes, false};
    bytes = taken ? round_up(*taking->given, SMALLEST_PIECE) : 0;
    memory_lock();
    if (UNLIKELY(bytes > request.reserved))
        usage_force(card, request.kind, bytes - request.reserved);
    usage_refund(card, request.kind, excess(request.reserved, bytes));
    request_arrived(&request);
    if (taken) {
        client_note(ioctl->fd, &device, card);
        object_add(&(struct object){taking->client, *taking->handle, taking->parent, device.handle,
                                    CLASS_VIDEO_MEMORY, request.kind, card, .bytes = bytes,
                                    .instance = device.instance});
    }
    memory_unlock();
    if (taken && !on_trial && !moving)
        usage_note_peak(card);
    return result;
}

static void note_object(int fd, const struct rm_alloc *call)
{
    const struct device_start *device = call->parameters;
    struct object object = {call->client, call->handle, call->parent, call->parent,
                            .class = call->class};
    struct uuid uuid = {0};
    if (call->class == CLASS_DEVICE) {
        object.device = call->handle;
        object.instance = device ? device->instance : 0;
    }
    bool named = call->class == CLASS_SUBDEVICE &&
                 kernel_ask(fd, call->client, call->handle, GET_UUID, &uuid, sizeof uuid);
    memory_lock();
    object_add(&object);
    if (named)
        object_name_device(call->client, call->parent, call->handle, uuid.text);
    memory_unlock();
}

static int on_alloc(struct ioctl *ioctl, uint32_t size, uint32_t *status)
{
    struct rm_alloc *call = ioctl->call;
    const struct memory_start *memory = call->parameters;
    if (call->class == CLASS_VIDEO_MEMORY && memory) {
        if (size && size < sizeof *memory)
            return unreadable(ioctl, "a request for video memory has an unknown size");
        return take(ioctl, &(struct taking){call->client, call->parent, memory->attributes,
                                            memory->size, &call->handle, &memory->size, status});
    }
    int result = insist(ioctl, status, NULL, 0);
    if (result != 0 || *status)
        return result;
    if (call->class == CLASS_DEVICE || call->class == CLASS_SUBDEVICE ||
        call->class == CLASS_CHANNELS)
        note_object(ioctl->fd, call);
    if (call->class >= CLASS_CHANNELS && !serving) /* channels and engines have the later numbers */
        STORE(contexts_changed, true);
    return result;
}

static int on_free(const struct ioctl *ioctl, uint32_t client, uint32_t handle,
                   const uint32_t *status)
{
    struct object *objects = objects_detach(client, handle);
    struct card *card = objects && objects->bytes ? objects->card : NULL;
    int result = forward(ioctl);
    objects_settle(objects, result == 0 && !*status);
    if (handle == client && result == 0 && !*status)
        client_forget(client);
    else if (UNLIKELY(LOAD(contexts_changed)) && card)
        catch_up(card);
    return result;
}

/* The older form, which libcuda 535 uses. In a tiled request the height stands in `attributes`. */
static int on_heap(struct ioctl *ioctl)
{
    struct rm_heap *call = ioctl->call;
    bool tiled = call->function == HEAP_TILED;
    const uint64_t *size = call->function == HEAP_RANGED ? &call->ranged_size : &call->size;
    uint32_t attributes = tiled ? call->tiled_attributes : call->attributes;
    if (call->function == HEAP_FREE)
        return on_free(ioctl, call->client, call->handle, &call->status);
    if (call->function > HEAP_LAST)
        return unreadable(ioctl, "a request to the kernel driver's heap is of an unknown kind");
    if ((call->function != HEAP_SIZED && call->function != HEAP_RANGED && !tiled) ||
        call->flags & FLAG_VIRTUAL || (attributes >> LOCATION_SHIFT & 3) != LOCATION_VIDEO)
        return forward(ioctl);
    return take(ioctl, &(struct taking){call->client, call->parent, attributes,
                                        tiled ? (uint64_t)call->attributes * call->pitch : *size,
                                        &call->handle, size, &call->status});
}

#define IS(name, type) (ioctl->number == (name) && ioctl->size == sizeof(type))

int kernel_request(struct ioctl *ioctl)
{
    const struct rm_wrapped *wrapped = ioctl->argument;
    bool is_wrapped = (uint32_t)ioctl->request == (uint32_t)_IOWR(RM_MAGIC, RM_WRAPPED, *wrapped);
    ioctl->number = is_wrapped ? wrapped->number : _IOC_NR(ioctl->request);
    ioctl->size = is_wrapped ? wrapped->size : _IOC_SIZE(ioctl->request);
    ioctl->call = is_wrapped ? wrapped->call : ioctl->argument;
    bool allocates = ioctl->number == RM_ALLOC || ioctl->number == RM_HEAP;
    if (UNLIKELY(!LOAD(driver_version)) && allocates)
        STORE(driver_version, ask_version(ioctl->fd));
    if (!ioctl->call || LOAD(driver_version) <= 0)
        return forward(ioctl);
    if (LOAD(driver_version) < OLDEST_DRIVER)
        return allocates ? unreadable(ioctl, "the kernel driver is older than 535")
                         : forward(ioctl);
    struct rm_alloc *alloc = ioctl->call;
    struct rm_alloc_long *alloc_long = ioctl->call;
    const struct rm_free *freed = ioctl->call;
    if (IS(RM_ALLOC, *alloc))
        return on_alloc(ioctl, alloc->size, &alloc->status);
    if (IS(RM_ALLOC, *alloc_long))
        return on_alloc(ioctl, alloc_long->size, &alloc_long->status);
    if (IS(RM_HEAP, struct rm_heap))
        return on_heap(ioctl);
    if (IS(RM_FREE, *freed))
        return on_free(ioctl, freed->client, freed->handle, &freed->status);
    if (IS(RM_DUP, struct rm_dup) || IS(RM_CONTROL, struct rm_control))
        return sharing_request(ioctl);
    return allocates || ioctl->number == RM_DUP
               ? unreadable(ioctl, "a request to the kernel driver has an unknown size")
               : forward(ioctl);
}
