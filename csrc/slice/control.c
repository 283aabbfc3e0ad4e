/* Changing a slice from outside. The file is a tenant's, so no mapping of it is ever used. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slice/slice.h"

static int put(int fd, const void *value, size_t size, size_t offset, struct hs_error *error)
{
    if (pwrite(fd, value, size, (off_t)offset) == (ssize_t)size)
        return 0;
    return hs_fail(error, "it cannot be written (%s)", strerror(errno));
}

static int put_word(int fd, uint64_t value, size_t offset, struct hs_error *error)
{
    return put(fd, &value, sizeof value, offset, error);
}

static size_t card_field(int card, size_t field)
{
    return offsetof(struct cache, ours.cards) + (size_t)card * sizeof(struct card_state) + field;
}

static int check_ours(int fd, int card, struct hs_error *error)
{
    const struct format *format = format_of(fd, error);
    if (!format)
        return -1;
    if (format->name != HS_FORMAT_HAMIPY)
        return hs_fail(error, "it is HAMi-core's, which cannot be changed while it runs");
    return card < 0 || card >= HS_CARDS ? hs_fail(error, "it has no card %d", card) : 0;
}

static bool passes_ceiling(int64_t value, const struct term *term)
{
    return value != HS_UNSTATED && term->ceiling && (!value || (uint64_t)value > term->ceiling);
}

int hs_resize(int fd, int card, int64_t memory, int64_t cores, struct hs_error *error)
{
    struct card_state state;
    if (check_ours(fd, card, error))
        return -1;
    if (memory < HS_UNSTATED || cores < HS_UNSTATED || cores > 100)
        return hs_fail(error, "a limit is out of range");
    if (!hs_read_at(fd, &state, sizeof state, card_field(card, 0)))
        return hs_fail(error, "it is cut short");
    cores = cores == 100 ? 0 : cores;
    if (passes_ceiling(memory, &state.memory))
        return hs_fail(error, "its operator file allows at most %llu MiB",
                       (unsigned long long)(state.memory.ceiling / MIB));
    if (passes_ceiling(cores, &state.cores))
        return hs_fail(error, "its operator file allows at most %llu cores",
                       (unsigned long long)state.cores.ceiling);
    size_t entry = (size_t)card * sizeof(uint64_t);
    if (memory != HS_UNSTATED &&
        (put_word(fd, (uint64_t)memory + 1,
                  card_field(card, offsetof(struct card_state, memory.resized)), error) ||
         put_word(fd, (uint64_t)memory, offsetof(struct cache, head.limit) + entry, error)))
        return -1;
    if (cores != HS_UNSTATED &&
        (put_word(fd, (uint64_t)cores + 1,
                  card_field(card, offsetof(struct card_state, cores.resized)), error) ||
         put_word(fd, cores ? (uint64_t)cores : 100, offsetof(struct cache, head.sm_limit) + entry,
                  error)))
        return -1;
    return 0;
}

int hs_choose_mode(int fd, enum hs_limit limit, enum hs_mode mode, struct hs_error *error)
{
    const uint32_t word = mode;
    size_t offset = offsetof(struct cache, ours.chosen) + (limit == HS_CORES) * sizeof word;
    return check_ours(fd, 0, error) ? -1 : put(fd, &word, sizeof word, offset, error);
}

int hs_give_orders(int fd, const struct hs_orders *orders, struct hs_error *error)
{
    size_t offset = offsetof(struct cache, ours.orders);
    return check_ours(fd, 0, error) ? -1 : put(fd, orders, sizeof *orders, offset, error);
}

int hs_lease(int fd, enum hs_lease what, int card, uint32_t value, uint32_t duration_ms,
             struct hs_error *error)
{
    if (check_ours(fd, card, error))
        return -1;
    if (duration_ms > HS_LEASE_MAX_MS || value >> LEASE_SHIFT)
        return hs_fail(error, "a lease is out of range");
    const size_t offsets[] = {
        [HS_LEASE_CORES] = card_field(card, offsetof(struct card_state, cores_lease)),
        [HS_LEASE_GRACE] = card_field(card, offsetof(struct card_state, grace_lease)),
        [HS_LEASE_FEEDBACK] = offsetof(struct cache, ours.feedback_lease),
    };
    return put_word(fd, lease_of(value, duration_ms * MS), offsets[what], error);
}

/* Only the kernel touches the mapping, so a file that is cut cannot hurt us. */
int hs_order_parking(int fd, uint32_t order, struct hs_error *error)
{
    if (check_ours(fd, 0, error) ||
        put(fd, "", 1, offsetof(struct cache, notes.park_refusal), error) ||
        put(fd, &order, sizeof order, offsetof(struct cache, ours.park_order), error))
        return -1;
    struct cache *cache = mmap(NULL, sizeof *cache, PROT_READ, MAP_SHARED, fd, 0);
    if (cache != MAP_FAILED) {
        hs_futex_wake(&cache->ours.park_order);
        munmap(cache, sizeof *cache);
    }
    return 0;
}

int hs_offer_help(int fd, uint32_t duration_ms, struct hs_error *error)
{
    size_t offset = offsetof(struct cache, ours.parking.help_until);
    return check_ours(fd, 0, error) ? -1 : put_word(fd, hs_now() + duration_ms * MS, offset, error);
}

int hs_write_feedback(int fd, const int32_t *recent_kernel, const int32_t *utilization_switch,
                      struct hs_error *error)
{
    const struct format *format = format_of(fd, error);
    if (!format)
        return -1;
    if (recent_kernel && put(fd, recent_kernel, sizeof *recent_kernel,
                             format->tail + offsetof(struct hami_tail, recent_kernel), error))
        return -1;
    if (!utilization_switch)
        return 0;
    return put(fd, utilization_switch, sizeof *utilization_switch,
               format->tail + offsetof(struct hami_tail, utilization_switch), error);
}
