/* Messages, settings and clocks. */
#include "state/state.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

int log_level;
static int log_fd = STDERR_FILENO;

double setting(const char *name, double usual)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return usual;
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value >= 0))
        die("%s must be a number from 0 up, not '%s'", name, text);
    return value;
}

void log_start(void)
{
    const char *path = getenv("NVMOCK_LOG_FILE");
    log_level = (int)setting("NVMOCK_LOG", 0);
    if (path && (log_fd = raw_open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC)) < 0)
        die("cannot open %s: %m", path);
}

static void write_line(int fd, const char *format, va_list arguments)
{
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    dprintf(fd, "[nvmock %d] %s\n", getpid(), text);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(log_fd, format, arguments);
    va_end(arguments);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(STDERR_FILENO, format, arguments);
    va_end(arguments);
    abort();
}

void die_full(const char *what, size_t room)
{
    die("the mock has room for only %zu %s: enlarge that table in tests/nvmock/src", room, what);
}

void *resize(void *block, size_t size)
{
    void *resized = realloc(block, size);
    if (!resized)
        die("the host is out of memory");
    return resized;
}

/* The first words of a request, less the zeros at their end. */
const char *hex(const void *data, size_t size)
{
    enum { WORDS = 32 };
    static char text[WORDS * sizeof " ffffffff"];
    const uint32_t *words = data;
    size_t count = data ? MIN(size / sizeof *words, WORDS) : 0;
    while (count && !words[count - 1])
        count--;
    text[0] = 0;
    for (size_t i = 0, used = 0; i < count; i++)
        used += sprintf(text + used, " %x", words[i]);
    return text;
}

/* Machine.unknown_requests() reads this file. */
void unknown_request(const char *kind, uint64_t number)
{
    char path[PATH_MAX];
    LOG(LOG_LEDGER, "UNKNOWN %s %#lx", kind, number);
    int fd = raw_open(state_path(path, "unknown"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0) {
        say("UNKNOWN %s %#lx cannot be noted in %s: %m", kind, number, path);
        return;
    }
    dprintf(fd, "%s %#lx %d\n", kind, number, getpid());
    close(fd);
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

uint64_t now_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t wall_ns(void)
{
    return read_clock(CLOCK_REALTIME);
}
