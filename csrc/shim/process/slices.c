/* Opening the slices that this process belongs to. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/process/process.h"

/* `hamipy install` reads the version from the library's file, by this text. */
#define SIGNED_AS "hamipy library "
static const char signature[] __attribute__((used)) = SIGNED_AS HAMIPY_VERSION;

PER_PROCESS struct shim shim;
/* Under LOCK_SLICES, which a fork takes too, so that no child inherits a descriptor's lock. */
PER_PROCESS static struct slice *opened;

/* The linker gives the bounds of the PER_PROCESS section. */
extern char __start_hamipy_process[] __attribute__((visibility("hidden")));
extern char __stop_hamipy_process[] __attribute__((visibility("hidden")));

static void before_fork(void)
{
    lock(LOCK_SLICES);
}

static void in_parent(void)
{
    unlock(LOCK_SLICES);
}

static void in_child(void)
{
    KEEP_ERRNO;
    for (struct slice *slice = opened; slice; slice = slice->older)
        slice_forget(slice);
    memset(__start_hamipy_process, 0,
           (uintptr_t)__stop_hamipy_process - (uintptr_t)__start_hamipy_process);
    locks_held = 0;
    context_epoch++;
}

static void add_fork_handlers(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void forks_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_fork_handlers);
}

/* Only the latest is ever closed. */
static void close_one(struct slice *slice)
{
    opened = slice->older;
    slice_leave(slice);
    slice_detach(slice);
    free(slice);
}

static struct slice *open_one(const struct hs_config *config, bool member, struct hs_error *error)
{
    struct slice *slice = malloc(sizeof *slice);
    if (!slice || slice_attach(slice, config, error) != 0) {
        free(slice);
        return NULL;
    }
    slice->older = opened;
    opened = slice;
    if (member && slice_claim_slot(slice, error) != 0) {
        close_one(slice);
        return NULL;
    }
    if (member)
        hs_copy_text(slice->cache->notes.library, signature + sizeof SIGNED_AS - 1, HS_NAME);
    return slice;
}

/* Only so that the operator can see which processes a later mode does not reach. */
static void sign_in_as_off(const struct hs_config *config)
{
    struct hs_error error;
    lock(LOCK_SLICES);
    struct slice *slice = hs_config_names_slice(config) ? open_one(config, true, &error) : NULL;
    if (slice) {
        STORE(slice->cache->slots[slice->slot].memory_path, STARTED_OFF);
        slice_bequeath(slice); /* its forked children are off too */
    }
    for (int n = 0; slice && config->by_plugin && n < config->device_count; n++) {
        int entry = terms_find_card(slice->cache, config->devices[n], n, &error);
        if (entry >= 0)
            terms_state(slice, entry, n, false);
    }
    unlock(LOCK_SLICES);
}

bool stands_aside(void)
{
    static enum verdict { UNDECIDED, ACTS, ASIDE } verdict; /* a forked child keeps it */
    if (LIKELY(LOAD(verdict)))
        return LOAD(verdict) == ASIDE;
    KEEP_ERRNO;
    struct hs_error error;
    bool second = is_second_copy();
    struct hs_chain *chain = second ? NULL : malloc(sizeof *chain);
    bool readable = chain && hs_config_load(environ, "", chain, &error) == 0;
    struct hs_orders orders = readable || second ? (struct hs_orders){0} : hs_orders_find("", "");
    bool off = readable || (orders.modes[HS_MEMORY] == HS_OFF && orders.modes[HS_CORES] == HS_OFF);
    for (int level = 0; readable && level < chain->depth; level++)
        off = off && slice_would_be_off(&chain->level[level]);
    if (readable && !off && chain->level[0].parks)
        STORE(gate_wanted, true);
    if (CAS(verdict, (enum verdict){UNDECIDED}, second || off ? ASIDE : ACTS) && readable && off) {
        forks_watch();
        for (int level = 0; level < chain->depth; level++)
            sign_in_as_off(&chain->level[level]);
    }
    free(chain);
    return LOAD(verdict) == ASIDE;
}

static int open_chain(struct slices *slices, const struct hs_chain *chain, bool member,
                      struct hs_error *error)
{
    for (int level = 0; level < chain->depth; level++) {
        const struct hs_config *config = &chain->level[level];
        /* With no limit and no file there is nothing to keep. A member still makes the file if it
         * can, so that its memory counts should a process with a limit follow. */
        bool optional = !hs_config_names_slice(config) && access(config->cache, F_OK) != 0;
        if (optional && !member)
            continue;
        if (config->kai_unusable && member)
            log_line(LOG_WARNING, "cannot make this container's folder under CONTAINER_VGPU_MOUNT, "
                                  "so KAI's monitor will not see it");
        struct slice *slice = open_one(config, member, error);
        if (slice)
            slices->at[slices->depth++] = slice;
        else if (!optional)
            return -1;
        if (slice && slice->created && !optional)
            deleted_call_members(slice->config.cache);
    }
    return 0;
}

CUresult slices_open(struct slices *slices, bool member)
{
    static struct hs_error said;
    struct hs_error error = {"out of host memory"};
    struct hs_chain *chain = malloc(sizeof *chain);
    struct slices found = {0};
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (chain && hs_config_load(environ, "", chain, &error) == 0) {
        STORE(log_threshold, chain->level[0].log_level);
        shim.forced_path = chain->level[0].memory_path;
        shim.refuse_graphics = chain->level[0].refuse_graphics;
        result =
            open_chain(&found, chain, member, &error) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
    }
    free(chain);
    if (result == CUDA_SUCCESS) {
        *slices = found;
        return result;
    }
    while (found.depth)
        close_one(found.at[--found.depth]);
    if (strcmp(said.text, error.text) != 0) /* frameworks call cuInit again and again */
        log_line(LOG_ERROR, "%s", error.text);
    said = error;
    return result;
}

void slices_set_path(enum hs_memory_path path)
{
    STORE(shim.path, path);
    for (int level = 0; level < shim.slices.depth; level++)
        STORE(own_slot(level)->memory_path, path);
}

CUresult slices_join(void)
{
    if (LIKELY(LOAD(shim.joined)))
        return CUDA_SUCCESS;
    bool aside = stands_aside();
    forks_watch();
    lock(LOCK_SLICES);
    CUresult result = shim.joined || aside ? CUDA_SUCCESS : slices_open(&shim.slices, true);
    if (result == CUDA_SUCCESS && !shim.joined) {
        slices_set_path(shim.forced_path == HS_MEMORY_API ? HS_MEMORY_API : HS_MEMORY_KERNEL);
        STORE(shim.joined, true);
    }
    unlock(LOCK_SLICES);
    return result;
}

bool slices_limit(void)
{
    bool named = false;
    for (int level = 0; level < shim.slices.depth; level++)
        named |= hs_config_names_slice(&LOAD(shim.slices.at[level])->config) &&
                 mode_at(level, HS_MEMORY) == HS_ENFORCE;
    return named;
}

void slices_sweep(void)
{
    for (int level = 0; LOAD(shim.joined) && level < shim.slices.depth; level++)
        slice_sweep(LOAD(shim.slices.at[level]));
}

/* Gives the card's entry, or -1. */
static int enter(struct slice *slice, const struct card_list *machine, const struct card *card)
{
    struct card_list list = *machine;
    struct hs_error error;
    int entries[COUNT(list.numbers)];
    int place = 0;
    list.count = list.count > HS_CARDS ? 0 : list.count;
    while (place < list.count && strcmp(list.uuids[place], card->uuid) != 0)
        place++;
    if (place == list.count) {
        hs_copy_text(list.uuids[list.count], card->uuid, HS_UUID);
        list.numbers[list.count++] = card->number;
    }
    if (slice_enter(slice, list.count, list.uuids, list.numbers, entries, &error) == 0)
        return entries[place];
    log_line(LOG_ERROR, "%s: %s", slice->config.cache, error.text);
    return -1;
}

bool slices_enter(const struct slices *slices, const struct card_list *machine, struct card *card)
{
    for (int level = 0; level < slices->depth; level++)
        if ((card->entry[level] = enter(slices->at[level], machine, card)) < 0)
            return false;
    return true;
}

/* What the old file had in force is carried over, since our environment may not state it. */
static bool move(int level, struct slice *old, struct slice *new)
{
    static const struct card_list none;
    int entries[HS_CARDS] = {0};
    EACH_CARD (card) {
        if ((entries[card->index] = enter(new, &none, card)) < 0)
            return false;
        struct card_state *to = &new->cache->ours.cards[entries[card->index]];
        terms_carry(&card_state(card, level)->memory, &to->memory);
        terms_carry(&card_state(card, level)->cores, &to->cores);
    }
    slice_take_orders(new, &old->cache->ours.orders);
    for (int limit = 0; limit < HS_LIMITS; limit++)
        CAS(new->cache->ours.chosen[limit], (uint32_t){0}, LOAD(old->cache->ours.chosen[limit]));
    if (LOAD(old->bequeathed))
        slice_bequeath(new);
    lock(LOCK_MEMORY);
    for (int i = 0; i < SLOT_CLIENTS; i++)
        STORE(new->cache->slots[new->slot].clients[i], own_slot(level)->clients[i]);
    STORE(shim.slices.at[level], new); /* `old` stays mapped: other threads may be reading it */
    STORE(own_slot(level)->memory_path, LOAD(shim.path));
    EACH_CARD (card) {
        /* Views read it with no lock. It differs only if the new file has other cards. */
        if (card->entry[level] != entries[card->index])
            STORE(card->entry[level], entries[card->index]);
        for (int kind = 0; kind < HS_KINDS; kind++)
            ledger_force(new, card->entry[level], kind, card->charged[kind]);
    }
    slice_leave(old);
    unlock(LOCK_MEMORY);
    room_call(old->cache); /* wakes the watchers that have yet to notice */
    return true;
}

void slices_rejoin(void)
{
    KEEP_ERRNO;
    lock(LOCK_SLICES);
    for (int level = 0; level < shim.slices.depth; level++) {
        struct slice *old = shim.slices.at[level];
        struct hs_error error;
        struct slice *new =
            deleted_is_to_be_remade(old) ? open_one(&old->config, true, &error) : NULL;
        if (new && move(level, old, new))
            log_line(LOG_WARNING,
                     "the cache file %s was deleted while in use, and has been made again",
                     old->config.cache);
        else if (new)
            close_one(new);
    }
    unlock(LOCK_SLICES);
}

/* Variable HAMIPY_BUSY_DIR: The folder in which a node's processes say when they have work on a
 * card. The default is /tmp/vgpulock. */
const char *slices_shared_folder(void)
{
    const char *folder = secure_getenv("HAMIPY_BUSY_DIR");
    return folder && *folder ? folder : "/tmp/vgpulock";
}
