/* The node's orders tell a process its modes and its grace before its first CUDA call. They are the
 * extended attribute `user.hamipy.orders` of /etc/ld.so.preload. Without that, they are taken from
 * the nearest of the four folders above the cache file that no other user could have marked.
 *
 *     off off 0 100000 0f0e0d0c-1111-2222 9a8b7c6d-3333-4444
 *     # labels
 *     audit audit 0 100000 *
 *
 * A line has the modes of memory and of cores, the grace in MiB and in millionths of the limit, and
 * keys. The first line with a key that fits counts. `*` fits every pod, and the start of a UID fits
 * that pod. `# labels` says that labels have set some of the modes, so a restarted coordinator
 * leaves them as they are until the API server answers. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>

#include "slice/config.h"

#define ATTRIBUTE "user.hamipy.orders"
#define ORDERS_MAX 65536
/* From a slice's own folder up to a root, as in vgpu/containers/NAME. */
#define FOLDERS_UP 4

static bool contains(struct text text, struct text part)
{
    return memmem(text.at, text_length(text), part.at, text_length(part)) != NULL;
}

/* The device plugin's and the kubelet's folders on the node are named after the pod or its claim.
 */
static bool mounts_name(struct text mounts, struct text key)
{
    while (mounts.at < mounts.end) {
        struct text line = text_next(&mounts, '\n');
        for (int skipped = 0; skipped < 3; skipped++)
            text_next(&line, ' ');
        struct text source = text_next(&line, ' ');
        struct text target = text_next(&line, ' ');
        if (contains(source, key) &&
            (text_is(target, "/etc/hosts") || text_is(target, HAMI_FOLDER) ||
             text_is(target, VOLCANO_FOLDER) || text_take(&target, HAMI_FOLDER "/claims/")))
            return true;
    }
    return false;
}

/* Leaves the line's keys in `line`. */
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
    return true;
}

/* A key is looked for in the container's mounts or, without those, in the cache file's path. */
static struct hs_orders choose(struct text lines, const struct text *mounts, const char *cache)
{
    struct hs_orders orders;
    while (lines.at < lines.end) {
        struct text keys = text_next(&lines, '\n');
        for (bool is_rule = parse_line(&keys, &orders); is_rule && keys.at < keys.end;) {
            struct text key = text_next(&keys, ' ');
            if (text_is(key, "*") || (text_length(key) && (mounts ? mounts_name(*mounts, key)
                                                                  : contains(text_of(cache), key))))
                return orders;
        }
    }
    return (struct hs_orders){0};
}

struct hs_orders hs_orders_find(const char *root, const char *cache)
{
    char path[HS_PATH];
    char *text = malloc(ORDERS_MAX);
    struct source mountinfo = {0};
    struct text mounts = {0};
    snprintf(path, sizeof path, "%s" PRELOAD_FILE, root);
    ssize_t length = text ? getxattr(path, ATTRIBUTE, text, ORDERS_MAX) : 0;
    bool by_preload = length > 0;
    if (by_preload)
        source_load(&mountinfo, root, "/proc/self/mountinfo", 2 * MIB, &mounts);
    hs_copy_text(path, cache, sizeof path);
    for (int up = 0; length < 0 && up < FOLDERS_UP && strrchr(path, '/'); up++) {
        *strrchr(path, '/') = '\0';
        length = getxattr(path, ATTRIBUTE, text, ORDERS_MAX);
        length = length >= 0 && has_trusted_attributes(root, path) ? length : -1;
    }
    struct hs_orders orders = {0};
    if (length > 0)
        orders = choose((struct text){text, text + length}, by_preload ? &mounts : NULL, cache);
    source_free(&mountinfo);
    free(text);
    return orders;
}
