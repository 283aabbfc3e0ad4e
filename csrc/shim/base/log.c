#include "shim/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "slice/base.h"

int log_threshold = HS_UNSTATED;

static int threshold(void)
{
    if (LOAD(log_threshold) != HS_UNSTATED)
        return LOAD(log_threshold);
    const char *early = getenv("LIBCUDA_LOG_LEVEL"); /* the loader can speak before cuInit */
    return early && *early >= '0' && *early <= '9' ? *early - '0' : LOG_WARNING;
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"error", "", "warning", "info", "debug"};
    if ((int)level > threshold())
        return;
    KEEP_ERRNO;
    char line[1024];
    size_t length =
        (size_t)snprintf(line, sizeof line, "[hamipy %s, pid %d] ", names[level], getpid());
    va_list arguments;
    va_start(arguments, format);
    length += (size_t)vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    length = min64(length, sizeof line - 1);
    line[length] = '\n';
    syscall(SYS_write, STDERR_FILENO, line, length + 1); /* one write, and no lock of stdio's */
}
