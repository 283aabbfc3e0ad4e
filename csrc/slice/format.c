/* Telling the layouts of the cache file apart. */
#include "slice/slice.h"

#define FORMAT_0_SIZE 1197897
#define SHIFTED_SIZE 2008985

#define CURRENT(format_name)                                                                       \
    {                                                                                              \
        .name = (format_name),                                                                     \
        .devices = offsetof(struct cache, head.device_count),                                      \
        .slots = offsetof(struct cache, mirrors),                                                  \
        .slot_size = sizeof(struct hami_slot),                                                     \
        .memory = offsetof(struct hami_slot, memory),                                              \
        .memory_size = sizeof(struct hami_memory),                                                 \
        .utilization = offsetof(struct hami_slot, utilization),                                    \
        .utilization_size = sizeof(struct hami_utilization),                                       \
        .status = offsetof(struct hami_slot, status),                                              \
        .tail = offsetof(struct cache, tail),                                                      \
    }

static const struct format formats[] = {
    CURRENT(HS_FORMAT_HAMIPY),
    CURRENT(HS_FORMAT_1_2),
    CURRENT(HS_FORMAT_1_1),
    {HS_FORMAT_SHIFTED, 88, 1888, 1960, 16, 64, 1168, 48, 1936, 2008928},
    {HS_FORMAT_0, 48, 1848, 1168, 8, 40, 776, 24, 1160, 1197880},
};

/* After a swap back to HAMi-core our extension is still there, but nobody keeps it. Its pids and
 * slots may equal ours, but each of its processes clears the byte that each of ours sets. */
static bool taken_over(int fd)
{
    char kept;
    return hs_read_at(fd, &kept, sizeof kept, offsetof(struct cache, kept_by_us)) && !kept &&
           !lock_is_held(fd, slot_offset(0));
}

static const struct format *refuse(struct hs_error *error, const char *reason)
{
    hs_fail(error, "%s", reason);
    return NULL;
}

const struct format *format_of(int fd, struct hs_error *error)
{
    struct stat status;
    uint32_t start[3]; /* magic, major, minor */
    uint64_t stamp;
    if (hs_fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return refuse(error, "it is not a regular file");
    if (!hs_read_at(fd, start, sizeof start, 0) || start[0] != HAMI_MAGIC)
        return refuse(error, "it is empty, or lacks the magic number of a cache file");
    if (status.st_size == FORMAT_0_SIZE)
        return &formats[HS_FORMAT_0];
    if (status.st_size < HAMI_FILE_SIZE - 1)
        return refuse(error, "it is cut short");
    if (start[1] != 1)
        return refuse(error, "its major version is not 1");
    if (status.st_size == SHIFTED_SIZE)
        return &formats[HS_FORMAT_SHIFTED];
    if (hs_read_at(fd, &stamp, sizeof stamp, EXTENSION_OFFSET) && stamp == EXTENSION_STAMP) {
        if ((size_t)status.st_size < sizeof(struct cache))
            return refuse(error, "it is cut short");
        if (!taken_over(fd))
            return &formats[HS_FORMAT_HAMIPY];
    }
    return &formats[start[2] == 1 ? HS_FORMAT_1_1 : HS_FORMAT_1_2];
}
