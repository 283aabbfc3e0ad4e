/* Which setting wins, and where the cache file is. docs/limits.md gives the rules. */
#include "slice/config.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

#define DEFAULT_STEM "/tmp/cudevshr"
#define WHOLE_UUID 40

enum rank { OPERATOR, OVERRIDE, OWN, INIT, NOTE, RANKS };

/* Sources from the strongest down; NULL for one that does not apply. */
struct ranking {
    const struct source *source[RANKS];
};

static struct text lookup(const struct ranking *ranking, enum variable variable)
{
    for (int rank = 0; rank < RANKS; rank++) {
        if (!ranking->source[rank] || !ranking->source[rank]->values[variable].at)
            continue;
        struct text value = text_trim(ranking->source[rank]->values[variable]);
        if (value.at != value.end)
            return value;
    }
    return (struct text){0};
}

static int lookup_number(const struct ranking *ranking, enum variable variable, int otherwise)
{
    struct text value = lookup(ranking, variable);
    int64_t number;
    bool negative = value.at && text_take(&value, "-");
    if (!value.at || !text_take_number(&value, &number))
        return otherwise;
    return negative ? 0 : (int)min64((uint64_t)number, 1000000);
}

static int parse_limit(const struct source *source, int variable, int64_t *value,
                       struct hs_error *error)
{
    char name[128];
    if (!source->values[variable].at)
        return 0;
    variable_name(variable, name, sizeof name);
    if ((variable < VAR_CORES ? parse_size : parse_cores)(name, source->values[variable], value,
                                                          error) == 0)
        return 0;
    struct hs_error cause = *error;
    return source->where[0] ? hs_fail(error, "%s (set%s)", cause.text, source->where) : -1;
}

static int resolve_limits(const struct ranking *ranking, enum variable plain,
                          struct hs_stated *limits, struct hs_error *error)
{
    for (int n = 0; n <= HS_INDICES; n++) {
        limits[n] = (struct hs_stated){HS_UNSTATED, false};
        for (int rank = 0; rank < RANKS && limits[n].value == HS_UNSTATED; rank++) {
            int64_t all = HS_UNSTATED;
            int64_t one = HS_UNSTATED;
            const struct source *source = ranking->source[rank];
            if (source &&
                (parse_limit(source, (int)plain, &all, error) ||
                 (n < HS_INDICES && parse_limit(source, (int)plain + 1 + n, &one, error))))
                return -1;
            limits[n].value = one > 0 || all == HS_UNSTATED ? one : all;
            limits[n].operators = rank == OPERATOR && limits[n].value != HS_UNSTATED;
        }
    }
    return 0;
}

/* Gives the length of `list`, or 0 unless it is nothing but UUIDs, bare or as CDI names. */
static int resolve_devices(struct text list, struct hs_config *config)
{
    int count = 0;
    while (list.at && list.at < list.end) {
        struct text entry = text_next_card(&list);
        struct text rest = entry;
        if (!text_take(&rest, "gpu-") && !text_take(&rest, "mig-"))
            return 0;
        if (count++ < HS_CARDS)
            snprintf(config->devices[count - 1], HS_UUID, "%.*s", (int)text_length(entry),
                     entry.at);
    }
    config->device_count = count <= HS_CARDS ? count : 0;
    return count;
}

static int too_many(enum variable variable, int count, struct hs_error *error)
{
    char name[64];
    variable_name((int)variable, name, sizeof name);
    return hs_fail(error, "%s lists %d cards, and a slice can have at most %d: ask for fewer", name,
                   count, HS_CARDS);
}

static bool can_be_made(const char *file)
{
    char path[HS_PATH];
    hs_copy_text(path, file, sizeof path);
    while (access(path, W_OK) != 0) {
        char *slash = strrchr(path, '/');
        if (errno != ENOENT || !slash)
            return false;
        slash[slash == path] = '\0';
    }
    return true;
}

static bool derive_kai_cache(const struct ranking *ranking, const char *root,
                             struct hs_config *config)
{
    struct text pod = lookup(ranking, VAR_POD);
    struct text container = lookup(ranking, VAR_CONTAINER);
    struct text mount = lookup(ranking, VAR_MOUNT);
    char folder[HS_PATH];
    if (!pod.at || !container.at)
        return false;
    if (!mount.at) {
        /* Pods that KAI never touched set the first two variables as well. */
        snprintf(folder, sizeof folder, "%s" HAMI_FOLDER, root);
        if (access(folder, F_OK) != 0)
            return false;
        mount = text_of(folder);
    }
    int length = snprintf(config->cache, HS_PATH, "%.*s/containers/%.*s_%.*s/usage.cache",
                          (int)text_length(mount), mount.at, (int)text_length(pod), pod.at,
                          (int)text_length(container), container.at);
    config->kai_unusable = length >= HS_PATH || memchr(pod.at, '/', text_length(pod)) ||
                           memchr(container.at, '/', text_length(container)) ||
                           !can_be_made(config->cache);
    return !config->kai_unusable;
}

static bool find_sole_cache(const char *root, struct hs_config *config)
{
    static const char *const folders[] = {HAMI_FOLDER, VOLCANO_FOLDER};
    int found = 0;
    for (size_t i = 0; i < COUNT(folders); i++) {
        char folder[HS_PATH - 256];
        snprintf(folder, sizeof folder, "%s%s", root, folders[i]);
        DIR *listing = opendir(folder);
        if (!listing)
            continue;
        bool is_pods = is_plugins_mount(root, folder);
        bool counts = is_pods || look_at(root, folder) == TRUSTED;
        for (const struct dirent *entry; counts && (entry = readdir(listing));) {
            const char *dot = strrchr(entry->d_name, '.');
            char path[HS_PATH];
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
            if (dot && strcmp(dot, ".cache") == 0 && entry->d_type != DT_DIR &&
                (is_pods || look_at(root, path) == TRUSTED) && !found++)
                hs_copy_text(config->cache, path, HS_PATH);
        }
        closedir(listing);
    }
    return found == 1;
}

static bool has_limit(const struct hs_config *config)
{
    for (int n = 0; n <= HS_INDICES; n++)
        if (config->memory[n].value > 0 || config->cores[n].value > 0)
            return true;
    return false;
}

/* Whether more than the process's own word gives it limits, so that all users share them. */
static bool is_limited_from_above(const struct ranking *ranking, const struct hs_config *config)
{
    for (int rank = 0; rank < RANKS; rank++)
        if (rank != OWN && ranking->source[rank] &&
            source_sets_any(ranking->source[rank], VAR_MEMORY, VAR_CACHE))
            return has_limit(config);
    return false;
}

/* HAMi-core's default file, unless on a host another user has taken that. A user who has once
 * turned to a file of their own stays there, or their processes would have two budgets. */
static void choose_default_cache(const struct ranking *ranking, const char *root,
                                 struct hs_config *config)
{
    snprintf(config->cache, HS_PATH, "%s" DEFAULT_STEM ".cache", root);
    if (is_limited_from_above(ranking, config) || is_container(root))
        return;
    char path[HS_PATH];
    enum finding own = FOREIGN;
    for (unsigned n = 0; own == FOREIGN; n++) {
        snprintf(path, sizeof path, "%s" DEFAULT_STEM "-%u-%u.cache", root, geteuid(), n);
        own = look_at(root, path);
    }
    struct stat common;
    bool is_taken = examine("", config->cache, AT_SYMLINK_NOFOLLOW, &common) &&
                    common.st_uid != geteuid() &&
                    (common.st_mode & MADE_UNLIMITED || !is_trusted(root, common.st_uid) ||
                     !can_be_made(config->cache));
    if (own == TRUSTED || is_taken)
        hs_copy_text(config->cache, path, HS_PATH);
}

static int resolve_cache(const struct ranking *ranking, const char *root, struct hs_config *config,
                         struct hs_error *error)
{
    struct text named = lookup(ranking, VAR_CACHE);
    if (named.at) {
        if (text_length(named) >= HS_PATH)
            return hs_fail(error, "CUDA_DEVICE_MEMORY_SHARED_CACHE is longer than %d bytes",
                           HS_PATH - 1);
        snprintf(config->cache, HS_PATH, "%.*s", (int)text_length(named), named.at);
        config->origin = HS_FROM_VARIABLE;
    } else if (derive_kai_cache(ranking, root, config)) {
        config->origin = HS_FROM_KAI;
    } else if (find_sole_cache(root, config)) {
        config->origin = HS_FROM_SEARCH;
    } else {
        choose_default_cache(ranking, root, config);
        config->origin = HS_FROM_DEFAULT;
    }
    return 0;
}

static enum hs_policy resolve_policy(const struct ranking *ranking)
{
    struct text value = lookup(ranking, VAR_POLICY);
    if (value.at && text_is(value, "force"))
        return HS_POLICY_FORCE;
    if (value.at && text_is(value, "disable"))
        return HS_POLICY_DISABLE;
    return HS_POLICY_DEFAULT;
}

/* Gives the position of the variable's value among `words`, 0 if it is not set, or -1. */
static int lookup_choice(const struct ranking *ranking, enum variable variable,
                         const char *const *words)
{
    struct text value = lookup(ranking, variable);
    for (int i = 0; value.at && words[i]; i++)
        if (text_is(value, words[i]))
            return i;
    return value.at ? -1 : 0;
}

static int resolve_accounting(const struct ranking *ranking, struct hs_config *config,
                              struct hs_error *error)
{
    static const char *const paths[] = {"auto", "kernel", "api", NULL};
    static const char *const treatments[] = {"charge", "refuse", NULL};
    static const char *const switches[] = {"off", "on", "false", "true", "0", "1", NULL};
    int parks = lookup_choice(ranking, VAR_PARK, switches);
    int path = lookup_choice(ranking, VAR_MEMORY_PATH, paths);
    int graphics = lookup_choice(ranking, VAR_GRAPHICS, treatments);
    if (path < 0)
        return hs_fail(error, "HAMIPY_MEMORY_PATH must be auto, kernel or api");
    if (graphics < 0)
        return hs_fail(error, "HAMIPY_GRAPHICS_MEMORY must be charge or refuse");
    if (parks < 0)
        return hs_fail(error, "HAMIPY_PARK must be on or off");
    config->parks = parks % 2;
    config->memory_path = (enum hs_memory_path)path;
    config->refuse_graphics = graphics;
    return 0;
}

static int resolve(const struct ranking *ranking, const char *root, struct hs_config *config,
                   struct hs_error *error)
{
    memset(config, 0, sizeof *config);
    config->policy = resolve_policy(ranking);
    config->priority = lookup_number(ranking, VAR_PRIORITY, HS_UNSTATED);
    config->kernel_interval = lookup_number(ranking, VAR_KERNEL_INTERVAL, 1);
    config->log_level = lookup_number(ranking, VAR_LOG_LEVEL, 2);
    struct text devices = lookup(ranking, VAR_DEVICES);
    struct text rest = devices;
    config->exclusive = devices.at != NULL;
    int count = resolve_devices(devices.at ? devices : lookup(ranking, VAR_VISIBLE), config);
    if (devices.at && count > HS_CARDS)
        return too_many(VAR_DEVICES, count, error);
    if (devices.at && !count && !text_take(&rest, "none"))
        return hs_fail(error, "HAMIPY_DEVICES must be \"none\", or GPU UUIDs joined by commas");
    if (resolve_limits(ranking, VAR_MEMORY, config->memory, error) ||
        resolve_limits(ranking, VAR_CORES, config->cores, error))
        return -1;
    return resolve_cache(ranking, root, config, error);
}

static void spread_first(struct hs_stated *limits)
{
    for (int n = 1; n <= HS_INDICES; n++)
        if (limits[n].value == HS_UNSTATED)
            limits[n] = limits[0];
}

/* A privileged pod sees every card of its node, and the plugin states limits only for those that it
 * gave. The others are refused if the plugin names its cards by UUID. If it does not, any card
 * could be the pod's, so each gets the limits of the first. */
static int resolve_grant(const struct ranking *ranking, struct hs_config *config,
                         struct hs_error *error)
{
    if (config->exclusive || !has_limit(config))
        return 0;
    int count = resolve_devices(lookup(ranking, VAR_VISIBLE), config);
    if (count > HS_CARDS)
        return too_many(VAR_VISIBLE, count, error);
    config->by_plugin = count > 0;
    for (int n = 0; n < count; n++)
        config->by_plugin &= strlen(config->devices[n]) == WHOLE_UUID;
    config->exclusive = config->by_plugin;
    if (!config->by_plugin && strstr(config->cache, "/vgpu/")) {
        spread_first(config->memory);
        spread_first(config->cores);
    }
    return 0;
}

/* Pid 1 and the pod's note speak for a process unless that process names another cache file. */
static void rank_if_same_slice(struct ranking *ranking, enum rank rank, const struct source *source)
{
    struct ranking above = {{ranking->source[OWN], ranking->source[INIT]}};
    struct text ours = lookup(&above, VAR_CACHE);
    struct text theirs = lookup(&(struct ranking){{source}}, VAR_CACHE);
    if (!ours.at || (theirs.at && text_length(ours) == text_length(theirs) &&
                     memcmp(ours.at, theirs.at, text_length(ours)) == 0))
        ranking->source[rank] = source;
}

/* Whether anything says what this container's limits are, even that it has none. */
static bool is_informed(const struct ranking *ranking)
{
    for (int rank = 0; rank < RANKS; rank++) {
        const struct source *source = ranking->source[rank];
        /* The container's own environment would have had the limits beside its list of cards. */
        if (source && (source_sets_any(source, VAR_MEMORY, VAR_CACHE) ||
                       (rank >= INIT && source->values[VAR_VISIBLE].at)))
            return true;
    }
    return false;
}

static int resolve_pod(const struct ranking *ranking, const char *root, struct hs_config *config,
                       struct hs_error *error)
{
    if (resolve(ranking, root, config, error) || resolve_accounting(ranking, config, error) ||
        resolve_grant(ranking, config, error))
        return -1;
    if (hs_config_names_slice(config) || is_informed(ranking) || !hs_is_injected(root))
        return 0;
    return hs_fail(
        error, "this process has lost its container's CUDA_DEVICE_* variables, and cannot learn "
               "its GPU limits: pass the variables on (sudo -E, or SetEnv in sshd_config), or "
               "state the limits in " OPERATOR_FILE " (CUDA_DEVICE_MEMORY_LIMIT=0 for none)");
}

static int resolve_container(const struct source *own, const char *root, struct hs_config *config,
                             struct hs_error *error)
{
    struct source *sources = calloc(RANKS, sizeof *sources); /* too large for a small stack */
    if (!sources)
        return hs_fail(error, "out of host memory");
    source_from_override(&sources[OVERRIDE], root);
    source_from_init(&sources[INIT], root);
    source_from_note(&sources[NOTE], root);
    struct ranking ranking = {{&sources[OPERATOR], &sources[OVERRIDE], own}};
    rank_if_same_slice(&ranking, INIT, &sources[INIT]);
    rank_if_same_slice(&ranking, NOTE, &sources[NOTE]);
    int result = source_from_operator(&sources[OPERATOR], root, error);
    if (result == 0)
        result = resolve_pod(&ranking, root, config, error);
    for (int rank = 0; rank < RANKS; rank++)
        source_free(&sources[rank]);
    free(sources);
    return result;
}

bool hs_config_names_slice(const struct hs_config *config)
{
    return config->origin != HS_FROM_DEFAULT || config->exclusive || has_limit(config);
}

int hs_config_position(const struct hs_config *config, const char *uuid, int number)
{
    /* "GPU-" or "MIG-" may not match. */
    for (int n = 0; n < config->device_count && strlen(uuid) >= 4; n++)
        if (strcasecmp(config->devices[n] + 4, uuid + 4) == 0)
            return n;
    return config->exclusive ? -1 : (int)min64((unsigned)number, HS_INDICES);
}

/* `hamipy run` raises HAMIPY_DEPTH, and saves the variables that it replaces under the prefix
 * HAMIPY_OUTER<n>_. Level 0 is the container: it alone has an operator file and a pid 1. */
int hs_config_load(char **environment, const char *root, struct hs_chain *chain,
                   struct hs_error *error)
{
    struct source own;
    char *none[] = {NULL};
    /* The caller of a setuid program must not choose the files that it makes. */
    if (getauxval(AT_EUID) != getauxval(AT_UID) || getauxval(AT_EGID) != getauxval(AT_GID))
        environment = none;
    source_from_environment(&own, environment, "");
    int depth = lookup_number(&(struct ranking){{&own}}, VAR_DEPTH, 0);
    struct text kept[VARIABLES - VAR_MEMORY_PATH];
    memcpy(kept, &own.values[VAR_MEMORY_PATH], sizeof kept);
    struct hs_config *outermost = chain->level;
    chain->depth = 0;
    if (depth >= HS_DEPTH)
        return hs_fail(error, "HAMIPY_DEPTH=%d: `hamipy run` nests at most %d deep", depth,
                       HS_DEPTH - 1);
    for (int level = depth; level >= 0; level--) {
        struct hs_config *config = &chain->level[chain->depth];
        if (level < depth) {
            char prefix[32];
            snprintf(prefix, sizeof prefix, "HAMIPY_OUTER%d_", level);
            source_from_environment(&own, environment, prefix);
            memcpy(&own.values[VAR_MEMORY_PATH], kept, sizeof kept);
        }
        if (level ? resolve(&(struct ranking){{[OWN] = &own}}, root, config, error)
                  : resolve_container(&own, root, config, error))
            return -1;
        bool counts = level == depth || hs_config_names_slice(config);
        for (int inner = 0; inner < chain->depth; inner++) {
            counts &= strcmp(chain->level[inner].cache, config->cache) != 0;
            /* A process has one way of counting for all its slices, and level 0 decides it. */
            chain->level[inner].memory_path = config->memory_path;
            chain->level[inner].refuse_graphics = config->refuse_graphics;
            chain->level[inner].parks = config->parks;
        }
        outermost = counts ? config : outermost;
        chain->depth += counts;
    }
    outermost->orders = hs_orders_find(root, outermost->cache);
    return 0;
}
