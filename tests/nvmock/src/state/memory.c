/* Physical memory, and the ledger of what is taken of each card. */
#include "state/state.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE (4 * KIB)

bool refuse_video;

/* Where the mock itself has mapped each memory, in this process. */
static struct view {
    char *host;
    uint64_t offset, size;
} views[COUNT(state->memories)];

static void add(struct usage *usage, uint64_t size)
{
    usage->used += size;
    usage->peak = MAX(usage->peak, usage->used);
}

static void charge(const struct memory *memory)
{
    if (!memory->video)
        return;
    add(&state->video[memory->gpu], memory->size);
    add(&state->processes[memory->owner].video[memory->gpu], memory->size);
}

static bool has_room(const struct memory *model)
{
    const struct usage *card = &state->video[model->gpu];
    const struct usage *own = &state->processes[model->owner].video[model->gpu];
    /* What closed files have left must not count toward a peak, or cause a refusal. */
    if (card->used + model->size > card->peak || own->used + model->size > own->peak)
        reap();
    return !refuse_video && card->used + model->size <= CARD_HEAP;
}

/* Returns 0 if the card has no room. The caller must give the memory to an object. */
uint32_t memory_new(struct memory model)
{
    model.owner = process_self();
    if (model.video && !has_room(&model))
        return 0;
    uint32_t id = 1;
    while (state->memories[id].size)
        if (++id == COUNT(state->memories))
            die_full("blocks of memory", id - 1);
    model.offset = state->next_offset;
    state->next_offset += roundup(model.size, PAGE);
    uint64_t size = model.size;
    model.size = 0;
    state->memories[id] = model;
    IN_ORDER();
    state->memories[id].size = size;
    charge(&state->memories[id]);
    return id;
}

static void drop_view(struct view *view)
{
    char *host = view->host;
    view->host = NULL;
    if (host)
        munmap(host, view->size);
}

static void discard(uint32_t id)
{
    struct memory *memory = &state->memories[id];
    drop_view(&views[id]);
    fallocate(backing_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)memory->offset,
              (off_t)memory->size);
    memory->size = 0;
}

void memory_release(uint32_t id)
{
    struct memory *memory = &state->memories[id];
    if (--memory->references)
        return;
    if (memory->video) {
        state->video[memory->gpu].used -= memory->size;
        state->processes[memory->owner].video[memory->gpu].used -= memory->size;
        LOG(LOG_LEDGER, "video -%.3f MiB = %.3f", (double)memory->size / MIB,
            (double)state->video[memory->gpu].used / MIB);
    }
    discard(id);
}

uint64_t memory_free_on(uint32_t gpu)
{
    return CARD_HEAP - state->video[gpu].used;
}

/* After a process has died with the lock, only the records can be trusted, and not their counts. */
void memory_recount(void)
{
    for (uint32_t gpu = 0; gpu < MAX_CARDS; gpu++) {
        state->video[gpu].used = 0;
        for (uint32_t process = 1; process <= state->last_process; process++)
            state->processes[process].video[gpu].used = 0;
    }
    for (uint32_t id = 1; id < COUNT(state->memories); id++)
        if (state->memories[id].size)
            state->memories[id].references = 0;
    for (struct object *object = NULL; (object = object_after(object));)
        state->memories[object->memory].references += object->memory != 0;
    for (uint32_t id = 1; id < COUNT(state->memories); id++) {
        if (state->memories[id].size && state->memories[id].references)
            charge(&state->memories[id]);
        else if (state->memories[id].size)
            discard(id);
    }
}

void *memory_map(uint32_t id, uint64_t offset, void *at, size_t length, int prot, int flags)
{
    offset = (state->memories[id].offset + offset) & ~(PAGE - 1);
    return (void *)syscall(SYS_mmap, at, length, prot, flags, backing_fd, offset);
}

char *memory_view(uint32_t id)
{
    const struct memory *memory = &state->memories[id];
    struct view *view = &views[id];
    if (memory->host)
        return memory->host;
    if (view->host && view->offset == memory->offset)
        return view->host;
    drop_view(view);
    char *host =
        memory_map(id, 0, NULL, memory->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE);
    if (host == MAP_FAILED)
        die("cannot map %lu bytes of the machine's memory: %m", memory->size);
    *view = (struct view){host, memory->offset, memory->size};
    return host;
}
