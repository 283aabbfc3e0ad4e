/* How much host memory this process may still take. */
#include <stdio.h>

#include "slice/config.h"

#define MOST_READ 65536

/* The number that follows `key` in the file. */
static uint64_t number_in(const char *folder, const char *file, const char *key, uint64_t otherwise)
{
    struct source source = {0};
    struct text text;
    int64_t number;
    bool found = source_load(&source, folder, file, MOST_READ, &text) == 0 &&
                 (text.at = memmem(text.at, text_length(text), key, strlen(key)));
    if (found) {
        text = text_trim((struct text){text.at + strlen(key), text.end});
        found = text_take_number(&text, &number);
    }
    source_free(&source);
    return found ? (uint64_t)number : otherwise;
}

/* The page cache counts as room, since the kernel drops it before it kills anybody. */
static uint64_t room_in(const char *group, bool v2)
{
    uint64_t limit = number_in(group, v2 ? "/memory.max" : "/memory.limit_in_bytes", "", INT64_MAX);
    uint64_t used = number_in(group, v2 ? "/memory.current" : "/memory.usage_in_bytes", "", 0);
    uint64_t cached =
        number_in(group, "/memory.stat", v2 ? "\nactive_file" : "total_active_file", 0) +
        number_in(group, "/memory.stat", v2 ? "\ninactive_file" : "total_inactive_file", 0);
    return excess(limit, excess(used, cached));
}

/* A container may have its own group mounted at the top, so every level of the path is tried. */
uint64_t hs_host_room(const char *root)
{
    uint64_t room = number_in(root, "/proc/meminfo", "MemAvailable:", INT64_MAX >> 10) << 10;
    struct source source = {0};
    struct text lines = {0};
    char group[HS_PATH];
    source_load(&source, root, "/proc/self/cgroup", MOST_READ, &lines);
    while (lines.at < lines.end) {
        struct text path = text_next(&lines, '\n');
        bool v2 = text_is(text_next(&path, ':'), "0");
        if (!text_is(text_next(&path, ':'), v2 ? "" : "memory"))
            continue;
        size_t top = snprintf(group, sizeof group, "%s/sys/fs/cgroup%s", root, v2 ? "" : "/memory");
        for (snprintf(group + top, sizeof group - top, "%.*s", (int)text_length(path), path.at);
             strlen(group) >= top; *strrchr(group, '/') = '\0')
            room = min64(room, room_in(group, v2));
    }
    source_free(&source);
    return room;
}
