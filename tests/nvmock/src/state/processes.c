/* The processes that have used the machine. A pid and a start time name one, across exec too. */
#include "state/state.h"

#include <fcntl.h>
#include <unistd.h>

/* When the process started, or 0 if it has ended. The fields are numbered as in proc(5). */
static uint64_t start_of(pid_t pid)
{
    enum { STATE = 3, START_TIME = 22 };
    char path[32], text[1024] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = raw_open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    const char *field = length > 0 ? strrchr(text, ')') : NULL;
    for (int number = STATE; field && (field = strchr(field + 1, ' ')); number++) {
        if (number == STATE && (field[1] == 'Z' || field[1] == 'X'))
            return 0;
        if (number == START_TIME)
            return strtoul(field, NULL, 10);
    }
    return 0;
}

bool process_alive(const struct process *process)
{
    return start_of(process->pid) == process->started;
}

static uint32_t enrol(pid_t pid)
{
    uint64_t started = start_of(pid);
    uint32_t index = 1;
    for (; index <= state->last_process; index++)
        if (state->processes[index].pid == pid && state->processes[index].started == started)
            return index;
    if (index == COUNT(state->processes))
        die_full("processes, the dead included", index - 1);
    state->processes[index].pid = pid;
    state->processes[index].started = started;
    IN_ORDER();
    state->last_process = index;
    return index;
}

uint32_t process_self(void)
{
    static uint32_t index;
    if (state->processes[index].pid != getpid())
        index = enrol(getpid());
    return index;
}
