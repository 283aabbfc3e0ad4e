/* Which setting wins, and where the cache file is. docs/limits.md gives the rules. */
#include "slice/config.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define DEFAULT_CACHE "/tmp/cudevshr.cache"
#define DEFAULT_MOUNT "/usr/local/vgpu"

enum rank { OPERATOR, OVERRIDE, OWN, INIT, RANKS };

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
                          struct hs_stated limits[HS_CARDS], struct hs_error *error)
{
    for (int n = 0; n < HS_CARDS; n++) {
        limits[n] = (struct hs_stated){HS_UNSTATED, false};
        for (int rank = 0; rank < RANKS && limits[n].value == HS_UNSTATED; rank++) {
            int64_t all = HS_UNSTATED;
            int64_t one = HS_UNSTATED;
            const struct source *source = ranking->source[rank];
            if (source && (parse_limit(source, (int)plain, &all, error) ||
                           parse_limit(source, (int)plain + 1 + n, &one, error)))
                return -1;
            limits[n].value = one > 0 || all == HS_UNSTATED ? one : all;
            limits[n].operators = rank == OPERATOR && limits[n].value != HS_UNSTATED;
        }
    }
    return 0;
}

/* True if `list` is nothing but UUIDs, bare or as CDI names. */
static bool resolve_devices(struct text list, struct hs_config *config)
{
    int count = 0;
    while (list.at && list.at < list.end && count < HS_CARDS) {
        const char *comma = memchr(list.at, ',', text_length(list));
        struct text entry = text_trim((struct text){list.at, comma ? comma : list.end});
        list.at = comma ? comma + 1 : list.end;
        const char *equals = memchr(entry.at, '=', text_length(entry));
        entry.at = equals ? equals + 1 : entry.at;
        struct text rest = entry;
        if (!text_take(&rest, "gpu-") && !text_take(&rest, "mig-"))
            return false;
        snprintf(config->devices[count++], HS_UUID, "%.*s", (int)text_length(entry), entry.at);
    }
    config->device_count = count;
    return count > 0;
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
        snprintf(folder, sizeof folder, "%s" DEFAULT_MOUNT, root);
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
    static const char *const folders[] = {DEFAULT_MOUNT, "/tmp/vgpu"};
    int found = 0;
    for (size_t i = 0; i < COUNT(folders); i++) {
        char folder[HS_PATH - 256];
        snprintf(folder, sizeof folder, "%s%s", root, folders[i]);
        DIR *listing = opendir(folder);
        if (!listing)
            continue;
        for (const struct dirent *entry; (entry = readdir(listing));) {
            const char *dot = strrchr(entry->d_name, '.');
            if (dot && strcmp(dot, ".cache") == 0 && entry->d_type != DT_DIR && !found++)
                snprintf(config->cache, HS_PATH, "%s/%s", folder, entry->d_name);
        }
        closedir(listing);
    }
    return found == 1;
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
        snprintf(config->cache, HS_PATH, "%s" DEFAULT_CACHE, root);
        config->origin = HS_FROM_DEFAULT;
    }
    return 0;
}

static enum hs_policy resolve_policy(const struct ranking *ranking)
{
    struct text force = lookup(ranking, VAR_POLICY);
    struct text disable = force;
    if (force.at && text_take(&force, "force") && force.at == force.end)
        return HS_POLICY_FORCE;
    if (disable.at && text_take(&disable, "disable") && disable.at == disable.end)
        return HS_POLICY_DISABLE;
    return HS_POLICY_DEFAULT;
}

/* Gives the position of the variable's value among `words`, 0 if it is not set, or -1. */
static int lookup_choice(const struct ranking *ranking, enum variable variable,
                         const char *const *words)
{
    struct text value = lookup(ranking, variable);
    for (int i = 0; value.at && words[i]; i++) {
        struct text rest = value;
        if (text_take(&rest, words[i]) && rest.at == rest.end)
            return i;
    }
    return value.at ? -1 : 0;
}

static int resolve_accounting(const struct ranking *ranking, struct hs_config *config,
                              struct hs_error *error)
{
    static const char *const paths[] = {"auto", "kernel", "api", NULL};
    static const char *const treatments[] = {"charge", "refuse", NULL};
    int path = lookup_choice(ranking, VAR_MEMORY_PATH, paths);
    int graphics = lookup_choice(ranking, VAR_GRAPHICS, treatments);
    if (path < 0)
        return hs_fail(error, "HAMIPY_MEMORY_PATH must be auto, kernel or api");
    if (graphics < 0)
        return hs_fail(error, "HAMIPY_GRAPHICS_MEMORY must be charge or refuse");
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
    if (!devices.at)
        resolve_devices(lookup(ranking, VAR_VISIBLE), config);
    else if (!resolve_devices(devices, config) && !text_take(&rest, "none"))
        return hs_fail(error, "HAMIPY_DEVICES must be \"none\", or GPU UUIDs joined by commas");
    if (resolve_accounting(ranking, config, error) ||
        resolve_limits(ranking, VAR_MEMORY, config->memory, error) ||
        resolve_limits(ranking, VAR_CORES, config->cores, error))
        return -1;
    return resolve_cache(ranking, root, config, error);
}

/* Pid 1 speaks for a process unless that process names another cache file. */
static bool same_slice(const struct source *own, const struct source *init)
{
    struct text ours = lookup(&(struct ranking){{own}}, VAR_CACHE);
    struct text theirs = lookup(&(struct ranking){{init}}, VAR_CACHE);
    return !ours.at || (theirs.at && text_length(ours) == text_length(theirs) &&
                        memcmp(ours.at, theirs.at, text_length(ours)) == 0);
}

static int resolve_container(const struct source *own, const char *root, struct hs_config *config,
                             struct hs_error *error)
{
    struct source operators;
    struct source override;
    struct source init;
    source_from_override(&override, root);
    source_from_init(&init, root);
    int result = source_from_operator(&operators, root, error);
    struct ranking ranking = {{&operators, &override, own, same_slice(own, &init) ? &init : NULL}};
    if (result == 0)
        result = resolve(&ranking, root, config, error);
    source_free(&operators);
    source_free(&override);
    source_free(&init);
    return result;
}

bool hs_config_names_slice(const struct hs_config *config)
{
    bool named = config->origin != HS_FROM_DEFAULT || config->exclusive;
    for (int n = 0; n < HS_CARDS; n++)
        named |= config->memory[n].value > 0 || config->cores[n].value > 0;
    return named;
}

/* `hamipy run` raises HAMIPY_DEPTH, and saves the variables that it replaces under the prefix
 * HAMIPY_OUTER<n>_. Level 0 is the container: it alone has an operator file and a pid 1. */
int hs_config_load(char **environment, const char *root, struct hs_chain *chain,
                   struct hs_error *error)
{
    struct source own;
    source_from_environment(&own, environment, "");
    int depth = lookup_number(&(struct ranking){{&own}}, VAR_DEPTH, 0);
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
        }
        if (level ? resolve(&(struct ranking){{[OWN] = &own}}, root, config, error)
                  : resolve_container(&own, root, config, error))
            return -1;
        bool counts = level == depth || hs_config_names_slice(config);
        for (int inner = 0; inner < chain->depth; inner++)
            counts &= strcmp(chain->level[inner].cache, config->cache) != 0;
        chain->depth += counts;
    }
    return 0;
}
