/* Opening the slices that this process belongs to. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/memory.h"

#define MOST_OPEN 64

/* Held while a descriptor with a lock on it is open, so that no child inherits one. */
PER_PROCESS static pthread_mutex_t opening;
PER_PROCESS static struct slice *opened[MOST_OPEN];

static void before_fork(void)
{
    pthread_mutex_lock(&opening);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&opening);
}

static void in_child(void)
{
    int saved = errno;
    for (int i = 0; i < MOST_OPEN; i++)
        if (opened[i])
            slice_forget(opened[i]);
    shim_forget();
    errno = saved;
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

static void replace_opened(const struct slice *old, struct slice *new)
{
    for (int i = 0; i < MOST_OPEN; i++) {
        if (opened[i] == old) {
            opened[i] = new;
            return;
        }
    }
}

static struct slice *open_one(const struct hs_config *config, bool member, struct hs_error *error)
{
    struct slice *slice = malloc(sizeof *slice);
    if (!slice) {
        hs_fail(error, "out of host memory");
        return NULL;
    }
    pthread_mutex_lock(&opening);
    int result = slice_attach(slice, config, error);
    if (result == 0 && member && (result = slice_claim_slot(slice, error)) != 0)
        slice_detach(slice);
    if (result == 0)
        replace_opened(NULL, slice);
    pthread_mutex_unlock(&opening);
    if (result == 0)
        return slice;
    free(slice);
    return NULL;
}

static void close_one(struct slice *slice)
{
    slice_leave(slice);
    pthread_mutex_lock(&opening);
    replace_opened(slice, NULL);
    slice_detach(slice);
    pthread_mutex_unlock(&opening);
    free(slice);
}

void slices_close(struct slices *slices)
{
    while (slices->depth)
        close_one(slices->at[--slices->depth]);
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
    }
    return 0;
}

CUresult slices_open(struct slices *slices, bool member)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static struct hs_error said;
    pthread_once(&once, watch_forks);
    struct hs_error error = {"out of host memory"};
    struct hs_chain *chain = malloc(sizeof *chain);
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (chain && hs_config_load(environ, "", chain, &error) == 0) {
        log_set_level(chain->level[0].log_level);
        result =
            open_chain(slices, chain, member, &error) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
    }
    free(chain);
    if (result == CUDA_SUCCESS)
        return result;
    slices_close(slices);
    pthread_mutex_lock(&opening);
    if (strcmp(said.text, error.text) != 0) /* frameworks call cuInit again and again */
        log_line(LOG_ERROR, "%s", error.text);
    said = error;
    pthread_mutex_unlock(&opening);
    return result;
}

static int position_in(struct card_list *list, const struct card *card)
{
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->uuids[i], card->uuid) == 0)
            return i;
    hs_copy_text(list->uuids[list->count], card->uuid, HS_UUID);
    list->numbers[list->count] = card->number;
    return list->count++;
}

int slices_enter(struct slice *slice, int level, struct card *cards, int count)
{
    struct card_list list;
    struct hs_error error;
    int entries[COUNT(list.numbers)] = {0};
    cards_of_nvml(&list);
    for (int i = 0; i < count; i++)
        position_in(&list, &cards[i]);
    if (slice_enter(slice, list.count, list.uuids, list.numbers, entries, &error) != 0) {
        log_line(LOG_ERROR, "%s: %s", slice->config.cache, error.text);
        return -1;
    }
    for (int i = 0; i < count; i++)
        cards[i].entry[level] = entries[position_in(&list, &cards[i])];
    return 0;
}

/* A file that went with its folder was cleaned away, and is not made again. */
static bool folder_remains(const struct slice *slice)
{
    char folder[HS_PATH];
    hs_copy_text(folder, slice->config.cache, sizeof folder);
    char *slash = strrchr(folder, '/');
    if (slash)
        slash[1] = '\0';
    return access(folder, W_OK) == 0;
}

/* What the old file had in force is carried over, since our environment may not state it. */
static void carry_limits(const struct slice *old, struct slice *new, int level,
                         const struct card *moved)
{
    EACH_CARD (card) {
        const struct card_state *from = &old->cache->ours.cards[card->entry[level]];
        struct card_state *to = &new->cache->ours.cards[moved[card->device].entry[level]];
        terms_carry(&from->memory, &to->memory);
        terms_carry(&from->cores, &to->cores);
    }
}

void slices_rejoin(void)
{
    PER_PROCESS static pthread_mutex_t rejoining;
    int saved = errno;
    pthread_mutex_lock(&rejoining);
    for (int level = 0; level < shim.slices.depth; level++) {
        struct slice *old = shim.slices.at[level];
        struct card moved[HS_CARDS] = {0};
        struct hs_error error;
        if (!slice_orphaned(old) || !folder_remains(old))
            continue;
        struct slice *new = open_one(&old->config, true, &error);
        if (!new)
            continue;
        EACH_CARD (card) {
            hs_copy_text(moved[card->device].uuid, card->uuid, HS_UUID);
            moved[card->device].number = card->number;
        }
        if (slices_enter(new, level, moved, shim.card_count) != 0) {
            close_one(new);
            continue;
        }
        carry_limits(old, new, level, moved);
        memory_move(level, new, moved); /* `old` stays mapped: other threads may be reading it */
        log_line(LOG_WARNING, "the cache file %s was deleted while in use, and has been made again",
                 old->config.cache);
    }
    pthread_mutex_unlock(&rejoining);
    errno = saved;
}
