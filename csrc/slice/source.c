/* The places that settings come from. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "slice/config.h"

#define ENVIRONMENT_MAX (2 * MIB)

static const char *const names[VARIABLES] = {
    /* Variable CUDA_DEVICE_MEMORY_LIMIT, CUDA_DEVICE_MEMORY_LIMIT_N: The memory limit on every
     * card, or on card N, from 0 to 63. */
    [VAR_MEMORY] = "CUDA_DEVICE_MEMORY_LIMIT",
    /* Variable CUDA_DEVICE_SM_LIMIT, CUDA_DEVICE_SM_LIMIT_N: The percentage of the card's time. */
    [VAR_CORES] = "CUDA_DEVICE_SM_LIMIT",
    /* Variable CUDA_DEVICE_MEMORY_SHARED_CACHE: The slice's cache file. Missing folders are
     * made. */
    [VAR_CACHE] = "CUDA_DEVICE_MEMORY_SHARED_CACHE",
    /* Variable POD_UID, CONTAINER_NAME, CONTAINER_VGPU_MOUNT: If no cache file is named, these name
     * KAI's: MOUNT/containers/UID_NAME/usage.cache. */
    [VAR_POD] = "POD_UID",
    [VAR_CONTAINER] = "CONTAINER_NAME",
    [VAR_MOUNT] = "CONTAINER_VGPU_MOUNT",
    /* Variable GPU_CORE_UTILIZATION_POLICY: With `force` the core limit always applies, and with
     * `disable` never. Otherwise the node's monitor or coordinator decides. */
    [VAR_POLICY] = "GPU_CORE_UTILIZATION_POLICY",
    /* Variable CUDA_TASK_PRIORITY: Lower is more important. The default is 1. */
    [VAR_PRIORITY] = "CUDA_TASK_PRIORITY",
    /* Variable RECORD_KERNEL_INTERVAL: Seconds between updates of the time of the last launch,
     * which HAMi's monitor reads. The default is 1. */
    [VAR_KERNEL_INTERVAL] = "RECORD_KERNEL_INTERVAL",
    /* Variable LIBCUDA_LOG_LEVEL: Errors and refusals always print. 2, the default, adds warnings,
     * 3 the limits in force, and 4 detail. */
    [VAR_LOG_LEVEL] = "LIBCUDA_LOG_LEVEL",
    /* Variable NVIDIA_VISIBLE_DEVICES: If it lists UUIDs, card N is the Nth of them, and other
     * cards are refused. */
    [VAR_VISIBLE] = "NVIDIA_VISIBLE_DEVICES",
    /* Variable HAMIPY_DEVICES: The same for `hamipy run`: UUIDs, or `none`. */
    [VAR_DEVICES] = "HAMIPY_DEVICES",
    /* Variable HAMIPY_DEPTH, HAMIPY_OUTER: `hamipy run` counts nested slices in the first, and
     * keeps each outer one's variables as `HAMIPY_OUTER<n>_<NAME>`. */
    [VAR_DEPTH] = "HAMIPY_DEPTH",
    /* Variable HAMIPY_MEMORY_PATH: With `auto`, the default, a self-test chooses where memory is
     * charged. With `kernel`, CUDA fails if that test does. `api` is the fallback, with no test. */
    [VAR_MEMORY_PATH] = "HAMIPY_MEMORY_PATH",
    /* Variable HAMIPY_GRAPHICS_MEMORY: With `charge`, the default, Vulkan, OpenGL and video memory
     * counts but is never refused. With `refuse`, it is refused at the limit too. */
    [VAR_GRAPHICS] = "HAMIPY_GRAPHICS_MEMORY",
    /* Variable HAMIPY_PARK: With `on`, `true` or `1`, the process opts in to parking. */
    [VAR_PARK] = "HAMIPY_PARK",
};

void variable_name(int variable, char *name, size_t size)
{
    int plain = variable < VAR_CORES ? VAR_MEMORY : VAR_CORES;
    if (names[variable])
        snprintf(name, size, "%s", names[variable]);
    else
        snprintf(name, size, "%s_%d", names[plain], variable - plain - 1);
}

static int find_variable(struct text name)
{
    for (int i = 0; i < VARIABLES && name.at < name.end; i += i < VAR_CACHE ? 1 + HS_INDICES : 1) {
        if (names[i][0] != *name.at) /* every process of a pod scans its environment as it starts */
            continue;
        size_t length = strlen(names[i]);
        if (text_length(name) < length || memcmp(name.at, names[i], length) != 0)
            continue;
        struct text rest = {name.at + length, name.end};
        int64_t number;
        if (rest.at == rest.end)
            return i;
        if (i < VAR_CACHE && text_take(&rest, "_") && text_take_number(&rest, &number) &&
            rest.at == rest.end && number < HS_INDICES)
            return i + 1 + (int)number;
    }
    return -1;
}

/* Split NAME=VALUE; gives the variable, or -1. */
static int split(struct text entry, struct text *value)
{
    const char *equals = memchr(entry.at, '=', text_length(entry));
    if (!equals)
        return -1;
    *value = (struct text){equals + 1, entry.end};
    return find_variable(text_trim((struct text){entry.at, equals}));
}

static void enter(struct source *source, struct text entry)
{
    struct text value;
    int variable = split(entry, &value);
    if (variable >= 0)
        source->values[variable] = value;
}

void source_from_environment(struct source *source, char **environment, const char *prefix)
{
    size_t length = strlen(prefix);
    *source = (struct source){.where = ""};
    for (char **entry = environment; entry && *entry; entry++)
        if (strncmp(*entry, prefix, length) == 0)
            enter(source, text_of(*entry + length));
}

int source_read(struct source *source, int fd, size_t most, struct text *content)
{
    size_t size = 0;
    ssize_t got = -1;
    source->storage = malloc(most + 1);
    while (source->storage && (got = read(fd, source->storage + size, most + 1 - size)) > 0)
        size += (size_t)got;
    *content = (struct text){source->storage, source->storage ? source->storage + size : NULL};
    return size > most ? EFBIG : got < 0 ? errno : 0;
}

int source_load(struct source *source, const char *root, const char *file, size_t most,
                struct text *content)
{
    char path[HS_PATH];
    snprintf(path, sizeof path, "%s%s", root, file);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno;
    int failure = source_read(source, fd, most, content);
    close(fd);
    return failure;
}

void source_enter_all(struct source *source, struct text content, char separator)
{
    while (content.at < content.end)
        enter(source, text_next(&content, separator));
}

bool source_sets_any(const struct source *source, enum variable first, enum variable last)
{
    for (int variable = (int)first; variable <= (int)last; variable++)
        if (source->values[variable].at)
            return true;
    return false;
}

bool file_mentions(const char *root, const char *file, const char *one, const char *other)
{
    struct source holder = {0};
    struct text content = {0};
    bool found = source_load(&holder, root, file, ENVIRONMENT_MAX, &content) == 0 && content.at &&
                 (memmem(content.at, text_length(content), one, strlen(one)) ||
                  memmem(content.at, text_length(content), other, strlen(other)));
    source_free(&holder);
    return found;
}

static void load_leniently(struct source *source, const char *root, const char *file,
                           char separator)
{
    struct text content = {0};
    if (source_load(source, root, file, ENVIRONMENT_MAX, &content) == 0)
        source_enter_all(source, content, separator);
}

void source_from_init(struct source *source, const char *root)
{
    *source = (struct source){.where = " in pid 1's environment"};
    load_leniently(source, root, "/proc/1/environ", '\0');
}

void source_from_override(struct source *source, const char *root)
{
    *source = (struct source){.where = " in /overrideEnv"};
    load_leniently(source, root, "/overrideEnv", '\n');
    for (struct text *value = source->values; value < source->values + VARIABLES; value++)
        if (value->at && !text_length(text_trim(*value))) /* it must not lift the pod's limit */
            value->at = NULL;
}

static struct text without_comment(struct text line)
{
    for (const char *c = line.at; c < line.end; c++)
        if (*c == '#' && (c == line.at || c[-1] == ' ' || c[-1] == '\t'))
            return (struct text){line.at, c};
    return line;
}

static bool names_cards(struct text list)
{
    bool known = true;
    while (known && list.at < list.end) {
        int64_t number;
        struct text entry = text_next_card(&list);
        if (text_take(&entry, "gpu-") || text_take(&entry, "mig-"))
            known = text_length(entry) == 36;
        else
            known = (text_take(&entry, "all") || text_take(&entry, "none") ||
                     text_take(&entry, "void") || text_take_number(&entry, &number)) &&
                    entry.at == entry.end;
    }
    return known;
}

/* What is wrong with the value, or NULL. Elsewhere these would count as none or as the default,
 * which in an operator's file would hide a slip. */
static const char *fault_of(int variable, struct text value)
{
    int64_t number;
    if (value.at == value.end)
        return "is empty: give it a value (0 is no limit), or delete the line";
    if (variable == VAR_POLICY &&
        !(text_is(value, "force") || text_is(value, "disable") || text_is(value, "default")))
        return "must be force, disable or default";
    if (variable == VAR_VISIBLE && !names_cards(value))
        return "must list whole UUIDs, joined by commas";
    if (variable == VAR_PRIORITY) {
        text_take(&value, "-");
        return text_take_number(&value, &number) && value.at == value.end ? NULL
                                                                          : "must be a number";
    }
    return NULL;
}

int source_parse_operator(struct source *source, struct text content, struct hs_error *error)
{
    if (memchr(content.at, '\0', text_length(content)))
        return hs_fail(error, OPERATOR_FILE " is not plain text: save it as UTF-8");
    char separator = memchr(content.at, '\n', text_length(content)) ? '\n' : '\r';
    text_take(&content, "\xef\xbb\xbf");
    for (int number = 1; content.at < content.end; number++) {
        struct text line = text_trim(without_comment(text_next(&content, separator)));
        if (line.at == line.end)
            continue;
        text_take(&line, "export ");
        struct text value;
        int variable = split(line, &value);
        if (variable < 0 || variable == VAR_DEPTH)
            return hs_fail(error,
                           OPERATOR_FILE " line %d, \"%.*s\", sets no known variable: write "
                                         "NAME=VALUE, like CUDA_DEVICE_MEMORY_LIMIT=2000m",
                           number, (int)min64(text_length(line), 60), line.at);
        char name[64];
        const char *fault = fault_of(variable, text_trim(value));
        variable_name(variable, name, sizeof name);
        if (fault)
            return hs_fail(error, OPERATOR_FILE " line %d: %s %s", number, name, fault);
        source->values[variable] = value;
    }
    return 0;
}

int source_from_operator(struct source *source, const char *root, struct hs_error *error)
{
    *source = (struct source){.where = " in " OPERATOR_FILE};
    struct text content = {0};
    int failure = source_load(source, root, OPERATOR_FILE, OPERATOR_FILE_MAX, &content);
    if (failure == ENOENT || failure == ENOTDIR)
        return 0;
    if (failure == EMFILE || failure == ENFILE) /* whether or not there is such a file */
        return hs_fail(error,
                       "cannot look for this process's limits (%s): free some descriptors, "
                       "or raise ulimit -n",
                       strerror(failure));
    if (failure || !content.at)
        return hs_fail(error,
                       "cannot read " OPERATOR_FILE " (%s): make it a file of at most 64 KiB that "
                       "every user can read",
                       strerror(failure));
    return source_parse_operator(source, content, error);
}

void source_free(struct source *source)
{
    free(source->storage);
    source->storage = NULL;
}
