/* Atomics, errors, time and the few system calls whose libc wrappers are newer than glibc 2.17. */
#pragma once
#include <sys/stat.h>
#include <sys/types.h>

#include "slice/api.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_add_fetch(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)
#define CAS(place, expected, value)                                                                \
    __atomic_compare_exchange_n(&(place), &(expected), value, false, __ATOMIC_SEQ_CST,             \
                                __ATOMIC_SEQ_CST)
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The mode bit of a default file whose maker had no limit to share, so that a host's other users
 * keep to files of their own. They may still write it, as a limit from the operator needs. */
#define MADE_UNLIMITED S_ISVTX

#define MIB (UINT64_C(1) << 20)
#define US UINT64_C(1000)
#define MS UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t min64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 */
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline void raise_to(uint64_t *place, uint64_t value)
{
    uint64_t seen = LOAD(*place);
    while (seen < value && !CAS(*place, seen, value)) {
    }
}

__attribute__((format(printf, 2, 3))) int hs_fail(struct hs_error *error, const char *format, ...);
/* Copy at most size - 1 characters, and pad with zeros. */
void hs_copy_text(char *to, const char *from, size_t size);
/* Move a new descriptor clear of 0 to 2, which a daemon may have closed and will write to. */
int hs_above_streams(int fd);
int hs_fstat(int fd, struct stat *status);
/* Not the library's own close, which may sweep while our caller holds a slice's guard. */
void hs_close(int fd);
/* pread that gives false unless every byte came. */
bool hs_read_at(int fd, void *buffer, size_t size, size_t offset);
uint64_t hs_now(void);
uint64_t hs_wall_clock(void);
void hs_sleep(uint64_t ns);
/* Sleep while a word of shared memory holds `value`, for at most `ns`. */
void hs_futex_wait(uint32_t *word, uint32_t value, uint64_t ns);
void hs_futex_wake(uint32_t *word);
