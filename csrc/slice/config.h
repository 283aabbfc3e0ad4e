/* Reading a process's settings: their grammar (parse.c), the places that they come from
 * (source.c, pod.c, orders.c), whose files count (trust.c), and which place wins (config.c). */
#pragma once
#include <string.h>

#include "slice/base.h"

/* Characters that need not end in a zero. `at` is NULL for a variable that is not set. */
struct text {
    const char *at, *end;
};

static inline struct text text_of(const char *string)
{
    return (struct text){string, string + strlen(string)};
}

static inline size_t text_length(struct text text)
{
    return (size_t)(text.end - text.at);
}

/* Strip blanks and matching quotes. */
struct text text_trim(struct text text);
/* Step over `word`, which is given in lower case, if the text begins with it in either case. */
bool text_take(struct text *text, const char *word);
/* Whether the text is that word and no more. */
bool text_is(struct text text, const char *word);
/* Take all up to the next separator, and step over that. */
struct text text_next(struct text *text, char separator);
/* Take the next entry of a list of cards, without the prefix of a CDI name. */
struct text text_next_card(struct text *list);
bool text_take_number(struct text *text, int64_t *number);
int parse_size(const char *name, struct text text, int64_t *bytes, struct hs_error *error);
int parse_cores(const char *name, struct text text, int64_t *percent, struct hs_error *error);

enum variable {
    VAR_MEMORY, /* followed by its HS_INDICES numbered forms */
    VAR_CORES = VAR_MEMORY + 1 + HS_INDICES,
    VAR_CACHE = VAR_CORES + 1 + HS_INDICES,
    VAR_POD,
    VAR_CONTAINER,
    VAR_MOUNT,
    VAR_POLICY,
    VAR_PRIORITY,
    VAR_KERNEL_INTERVAL,
    VAR_LOG_LEVEL,
    VAR_VISIBLE,
    VAR_DEVICES,
    VAR_DEPTH,
    VAR_MEMORY_PATH, /* from here on they are the process's, and hold in all of its slices */
    VAR_GRAPHICS,
    VAR_PARK,
    VARIABLES
};

/* The variables that one place sets. */
struct source {
    const char *where; /* for errors: "" or " in FILE" */
    struct text values[VARIABLES];
    char *storage;
};

#define HAMI_FOLDER "/usr/local/vgpu"
#define VOLCANO_FOLDER "/tmp/vgpu"
#define PRELOAD_FILE "/etc/ld.so.preload"
#define OPERATOR_FILE "/etc/hamipy/limits"
#define OPERATOR_FILE_MAX 65536

void variable_name(int variable, char *name, size_t size);
/* Read a file into the source's storage. Both give 0 or an errno. */
int source_read(struct source *source, int fd, size_t most, struct text *content);
int source_load(struct source *source, const char *root, const char *file, size_t most,
                struct text *content);
/* Take the variables whose names begin with `prefix`, which is dropped. */
void source_from_environment(struct source *source, char **environment, const char *prefix);
/* Pid 1's environment and /overrideEnv are best effort: what cannot be read sets nothing. */
void source_from_init(struct source *source, const char *root);
void source_from_override(struct source *source, const char *root);
int source_from_operator(struct source *source, const char *root, struct hs_error *error);
int source_parse_operator(struct source *source, struct text content, struct hs_error *error);
/* Take the NAME=VALUE entries of known variables, and skip the rest. */
void source_enter_all(struct source *source, struct text content, char separator);
bool source_sets_any(const struct source *source, enum variable first, enum variable last);
void source_free(struct source *source);
bool file_mentions(const char *root, const char *file, const char *one, const char *other);

bool examine(const char *root, const char *file, int flags, struct stat *status);
bool is_container(const char *root);
/* Root, this process's user and pid 1's; or anybody, where all are one tenant. */
bool is_trusted(const char *root, uid_t owner);
/* The paths of these three begin with `root` already. A link is judged by its own maker. */
enum finding { ABSENT, TRUSTED, FOREIGN } look_at(const char *root, const char *path);
bool has_trusted_attributes(const char *root, const char *folder);
/* Whether this is HAMi's or Volcano's folder, mounted in a container. */
bool is_plugins_mount(const char *root, const char *path);

/* Leave the container's variables where its other processes can read them, unless that is done
 * already or this process cannot speak for a container. It never fails, and keeps errno. */
void pod_publish(char **environment);
void source_from_note(struct source *source, const char *root);
