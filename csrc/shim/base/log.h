/* One line to stderr, at the levels of LIBCUDA_LOG_LEVEL. Errors always print. */
#pragma once
#include <errno.h>

static inline void restore_errno(const int *saved)
{
    errno = *saved;
}

/* The program's errno is as it was once the block ends. */
#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) int errno_ = errno

enum log_level { LOG_ERROR = 0, LOG_WARNING = 2, LOG_INFO = 3, LOG_DEBUG = 4 };

extern int log_threshold;
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);

/* A line that is worth saying only once. */
#define LOG_ONCE(...)                                                                              \
    do {                                                                                           \
        static int said_;                                                                          \
        if (!__atomic_exchange_n(&said_, 1, __ATOMIC_RELAXED))                                     \
            log_line(__VA_ARGS__);                                                                 \
    } while (0)
