/* The pod's note: a copy of the container's variables, for processes that have lost them and
 * cannot read pid 1's. docs/limits.md gives the rules.
 *
 * The note is the text of a symbolic link. One system call makes a link whole and readable by every
 * user, whatever the umask, and the first maker wins. It is not put beside the cache file, because
 * HAMi's monitor ignores a folder with a further entry. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "slice/config.h"

#define NOTE_MAX 4096

/* The second serves a container whose root file system is read-only. */
static const char *const folders[] = {"/tmp", "/dev/shm"};

/* Both folders can be shared by several containers, and can outlast a restart. The name therefore
 * has the identity of the root folder, and the time at which /proc was mounted. */
static bool name_note(const char *root, char *name, size_t size)
{
    struct stat top;
    struct stat proc;
    if (!examine(root, "/", 0, &top) || !examine(root, "/proc", 0, &proc))
        return false;
    snprintf(name, size, ".hamipy-pod-%llx-%llx-%llx-%lx", (unsigned long long)top.st_dev,
             (unsigned long long)top.st_ino, (unsigned long long)proc.st_ctim.tv_sec,
             proc.st_ctim.tv_nsec);
    return true;
}

/* Gives the path and the owner of this container's note, if it has one. */
static bool find_note(const char *root, const char *name, char *path, uid_t *owner)
{
    for (size_t i = 0; i < COUNT(folders); i++) {
        struct stat status;
        snprintf(path, HS_PATH, "%s%s/%s", root, folders[i], name);
        if (examine("", path, AT_SYMLINK_NOFOLLOW, &status) && S_ISLNK(status.st_mode)) {
            *owner = status.st_uid;
            return true;
        }
    }
    return false;
}

void source_from_note(struct source *source, const char *root)
{
    char name[96];
    char path[HS_PATH];
    uid_t owner;
    *source = (struct source){.where = " in the container's environment"};
    if (!name_note(root, name, sizeof name) || !find_note(root, name, path, &owner) ||
        !is_trusted(root, owner) || !(source->storage = malloc(NOTE_MAX)))
        return;
    ssize_t length = readlink(path, source->storage, NOTE_MAX);
    if (length > 0)
        source_enter_all(source, (struct text){source->storage, source->storage + length}, '\n');
}

static bool write_out(const struct source *source, char *text)
{
    size_t used = 0;
    for (int variable = 0; variable < VARIABLES && used < NOTE_MAX; variable++) {
        char name[64];
        struct text value = source->values[variable];
        if (!value.at)
            continue;
        variable_name(variable, name, sizeof name);
        used += (size_t)snprintf(text + used, NOTE_MAX - used, "%s=%.*s\n", name,
                                 (int)text_length(value), value.at);
    }
    return used < NOTE_MAX;
}

static void publish(char **environment)
{
    struct source own;
    source_from_environment(&own, environment, "");
    bool has_slice = source_sets_any(&own, VAR_MEMORY, VAR_CACHE);
    /* Pid 1 also reports that its pod has a card and no limit, so that logins are not refused. */
    bool is_init = (has_slice || own.values[VAR_VISIBLE].at) && getpid() == 1;
    if (!(has_slice || is_init) || own.values[VAR_DEPTH].at || getauxval(AT_SECURE) ||
        access(PRELOAD_FILE, F_OK) != 0)
        return;
    char name[96];
    char path[HS_PATH];
    char text[NOTE_MAX];
    uid_t owner;
    if (!name_note("", name, sizeof name) || find_note("", name, path, &owner) ||
        !((is_init && has_slice) || hs_is_injected("")) || !write_out(&own, text))
        return;
    for (size_t i = 0; i < COUNT(folders); i++) {
        snprintf(path, sizeof path, "%s/%s", folders[i], name);
        if (symlink(text, path) == 0 || errno == EEXIST)
            return;
    }
}

void pod_publish(char **environment)
{
    int saved = errno;
    publish(environment);
    errno = saved;
}
