/* The node's orders: a file in the folder that all pods share, from which a process learns its
 * modes and its grace before its first CUDA call. docs/modes.md gives the format. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "slice/config.h"

#define FOLDER_VARIABLE "HAMIPY_BUSY_DIR="
#define ORDERS_MAX (2 * MIB)

/* Where the environment decides whether the library is loaded, it may also name the folder. */
static bool load_orders(char **environment, const char *root, bool injected, struct source *holder,
                        struct text *content)
{
    char path[HS_PATH];
    struct stat status;
    snprintf(path, sizeof path, "%s/tmp/vgpulock/hamipy.modes", root);
    for (char **entry = environment; !injected && entry && *entry; entry++)
        if (strncmp(*entry, FOLDER_VARIABLE, strlen(FOLDER_VARIABLE)) == 0 &&
            (*entry)[strlen(FOLDER_VARIABLE)])
            snprintf(path, sizeof path, "%s/hamipy.modes", *entry + strlen(FOLDER_VARIABLE));
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return false;
    bool trusted = hs_fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                   !(status.st_mode & (S_IWGRP | S_IWOTH)) &&
                   (status.st_uid == 0 || (!injected && status.st_uid == geteuid()));
    bool loaded = trusted && source_read(holder, fd, ORDERS_MAX, content) == 0;
    close(fd);
    return loaded;
}

static bool contains(struct text text, struct text part)
{
    return memmem(text.at, text_length(text), part.at, text_length(part)) != NULL;
}

/* A pod cannot choose what the device plugin and the kubelet mount in it, and their folders are
 * named after its UID. */
static bool mounts_name(struct text mounts, struct text key)
{
    while (mounts.at < mounts.end) {
        struct text line = text_next(&mounts, '\n');
        if (contains(line, key) &&
            (contains(line, text_of("/vgpu")) || contains(line, text_of(" /etc/hosts "))))
            return true;
    }
    return false;
}

/* Leaves the line's key in `line`. */
static bool parse_line(struct text *line, struct hs_orders *orders)
{
    static const char *const words[] = {"", "enforce ", "audit ", "off "};
    int64_t mib;
    int64_t ppm;
    *orders = (struct hs_orders){0};
    for (int limit = 0; limit < HS_LIMITS; limit++)
        for (uint32_t mode = HS_ENFORCE; mode <= HS_OFF && !orders->modes[limit]; mode++)
            orders->modes[limit] = text_take(line, words[mode]) ? mode : HS_MODE_UNSET;
    if (!orders->modes[HS_CORES] || !text_take_number(line, &mib) || !text_take(line, " ") ||
        !text_take_number(line, &ppm) || !text_take(line, " "))
        return false;
    orders->grace_mib = (uint32_t)mib;
    orders->grace_ppm = (uint32_t)ppm;
    return line->at < line->end;
}

struct hs_orders orders_find(char **environment, const char *root, const char *cache)
{
    struct source file = {0};
    struct source mountinfo = {0};
    struct text lines = {0};
    struct text mounts = {0};
    struct hs_orders orders;
    bool injected = hs_is_injected(root);
    bool loaded = load_orders(environment, root, injected, &file, &lines);
    bool found = false;
    if (loaded && injected)
        source_load(&mountinfo, root, "/proc/self/mountinfo", ORDERS_MAX, &mounts);
    while (loaded && !found && lines.at < lines.end) {
        struct text key = text_next(&lines, '\n');
        found = parse_line(&key, &orders) && (injected ? *key.at == '*' || mounts_name(mounts, key)
                                                       : contains(text_of(cache), key));
    }
    source_free(&file);
    source_free(&mountinfo);
    return found ? orders : (struct hs_orders){0};
}
