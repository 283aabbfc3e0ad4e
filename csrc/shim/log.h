/* One line to stderr, at the levels of LIBCUDA_LOG_LEVEL. Errors always print. */
#pragma once

enum log_level { LOG_ERROR = 0, LOG_WARNING = 2, LOG_INFO = 3, LOG_DEBUG = 4 };

void log_set_level(int level);
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);
