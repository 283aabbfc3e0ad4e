/* libFuzzer's entry. The variable TARGET is the index of one of its targets. */
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slice/config.h"
#include "slice/slice.h"

static void check_error(const struct hs_error *error)
{
    assert(error->text[0] && !strchr(error->text, '\n'));
}

/* Whatever is accepted is in range, and means the same once it is written out in bytes. */
static void limits(const char *data, size_t size)
{
    struct text text = {data, data + size};
    struct hs_error error = {""};
    int64_t value, again;
    char plain[32];
    if (parse_size("LIMIT", text, &value, &error) == 0) {
        snprintf(plain, sizeof plain, "%lld", (long long)value);
        assert(hs_parse_size("LIMIT", plain, &again, &error) == 0 && again == value);
        for (size_t i = 0; i < size; i++) /* only a zero may mean "no limit" */
            assert(value || data[i] < '1' || data[i] > '9');
    } else {
        check_error(&error);
    }
    if (parse_cores("CORES", text, &value, &error) == 0)
        assert(value >= 0 && value <= 100);
}

/* The working directory stands in for the root, and has an etc/hamipy. */
static void operator_file(const char *data, size_t size)
{
    static struct hs_chain chain;
    struct hs_error error = {""};
    int fd = open("." OPERATOR_FILE, O_WRONLY | O_CREAT, 0600);
    assert(write(fd, data, size) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
    close(fd);
    if (hs_config_load((char *[]){NULL}, ".", &chain, &error) != 0) {
        check_error(&error);
        return;
    }
    assert(chain.depth >= 1 && chain.depth <= HS_DEPTH);
    assert(chain.level[0].device_count <= HS_CARDS && strlen(chain.level[0].cache) < HS_PATH);
    for (int i = 0; i < HS_CARDS; i++)
        assert(chain.level[0].memory[i].value >= HS_UNSTATED &&
               chain.level[0].cores[i].value <= 100);
}

/* A file is megabytes long, so the input is a length and then patches near its landmarks. */
static void forge(int fd, const unsigned char *data, size_t size)
{
    const size_t lengths[] = {sizeof(struct cache), HAMI_FILE_SIZE, 2008985, 1197897, 2032000, 99};
    const size_t landmarks[] = {0,
                                offsetof(struct cache, head.limit),
                                offsetof(struct cache, mirrors),
                                1197880,
                                offsetof(struct cache, tail),
                                offsetof(struct cache, ours),
                                offsetof(struct cache, ours.cards),
                                offsetof(struct cache, ours.failures) + sizeof(struct hs_failure),
                                offsetof(struct cache, slots)};
    assert(ftruncate(fd, 0) == 0);
    pwrite(fd, (uint32_t[]){HAMI_MAGIC, 1, 2}, 12, 0);
    pwrite(fd, "\1", 1, offsetof(struct cache, kept_by_us));
    pwrite(fd, (uint64_t[]){EXTENSION_STAMP, 1}, 16, EXTENSION_OFFSET);
    for (const unsigned char *at = data + 1; at + 6 <= data + size; at += 6)
        pwrite(fd, at + 2, 4, (off_t)(landmarks[at[0] % COUNT(landmarks)] + at[1] * 4U));
    assert(ftruncate(fd, (off_t)lengths[size ? data[0] % COUNT(lengths) : 0]) == 0);
}

static void cache_reader(const char *data, size_t size)
{
    static struct hs_snapshot snapshot;
    static int fd;
    struct hs_error error = {""};
    if (!fd) { /* the second descriptor's lock makes the slots look alive */
        char path[32];
        fd = memfd_create("cache", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        assert(fcntl(open(path, O_RDWR), F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    }
    forge(fd, (const unsigned char *)data, size);
    if (hs_read(fd, &snapshot, &error) != 0) {
        check_error(&error);
        return;
    }
    assert((unsigned)snapshot.card_count <= HS_CARDS && snapshot.process_count <= HS_SLOTS);
    for (int i = 0; i < HS_CARDS; i++)
        assert(strlen(snapshot.cards[i].uuid) < HS_UUID && snapshot.cards[i].utilization <= 100);
    for (int i = 0; i < snapshot.failure_count; i++)
        assert(snapshot.failures[i].card < HS_CARDS && strlen(snapshot.failures[i].name) < HS_NAME);
    for (int i = 0; i < snapshot.process_count; i++)
        assert(strlen(snapshot.processes[i].name) < HS_NAME);
    assert(hs_read_head(fd, &snapshot, &error) == 0);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    void (*const targets[])(const char *, size_t) = {limits, operator_file, cache_reader};
    static int chosen = -1;
    if (chosen < 0)
        chosen = atoi(getenv("TARGET"));
    targets[chosen](data, size);
    return 0;
}
