/* Two processes start in a slice that has no cache file yet. The first is interrupted after each of
 * its system calls, and the second after each of its own. Both must then be in the slice.
 * Usage: joiners attach|join, for how far to interrupt them. Prints the pairs of places tried. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "slice/slice.h"

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "after %d and %d calls: %s %s\n", calls[0], calls[1], #condition,      \
                    error.text);                                                                   \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

enum { NO_PTRACE = 77, ATTACHED = SIGUSR1, JOINED = SIGUSR2 };

static int calls[2];
static int last_stage;
static struct hs_chain chain;
static struct hs_error error;

static void newcomer(void)
{
    static const char uuid[1][HS_UUID] = {"GPU-0"};
    struct slice slice;
    int number = 0;
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) != 0)
        _exit(NO_PTRACE);
    kill(getpid(), SIGSTOP);
    CHECK(slice_attach(&slice, chain.level, &error) == 0);
    kill(getpid(), ATTACHED);
    CHECK(slice_claim_slot(&slice, &error) == 0);
    CHECK(slice_enter(&slice, 1, uuid, &number, &number, &error) == 0);
    CHECK(ledger_charge(&slice, 0, HS_CONTEXT, 10 * MIB));
    kill(getpid(), JOINED);
    _exit(0);
}

struct child {
    pid_t pid;
    int signal; /* the latest that stopped it */
};

static void await(struct child *child)
{
    int status;
    CHECK(waitpid(child->pid, &status, 0) == child->pid && !WIFSIGNALED(status));
    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));
    child->signal = WSTOPSIG(status);
}

static struct child start(int count)
{
    struct child child = {fork(), 0};
    if (child.pid == 0)
        newcomer();
    await(&child);
    CHECK(ptrace(PTRACE_SETOPTIONS, child.pid, 0, PTRACE_O_EXITKILL) == 0);
    for (int i = 0; i < 2 * count && child.signal != last_stage; i++) { /* in, and out again */
        CHECK(ptrace(PTRACE_SYSCALL, child.pid, 0, 0) == 0);
        await(&child);
    }
    return child;
}

static void finish(struct child child)
{
    while (child.signal != JOINED) {
        CHECK(ptrace(PTRACE_CONT, child.pid, 0, 0) == 0);
        await(&child);
    }
}

static void check_both_count(void)
{
    static struct hs_snapshot snapshot;
    struct slice slice;
    CHECK(slice_attach(&slice, chain.level, &error) == 0);
    CHECK(hs_read(slice.fd, &snapshot, &error) == 0);
    CHECK(snapshot.process_count == 2 && snapshot.cards[0].limit == 100 * MIB);
    CHECK(snapshot.cards[0].used == 20 * MIB);
    CHECK(ledger_used(&slice.cache->ours.cards[0]) == 20 * MIB);
    slice_detach(&slice);
}

int main(int count, char **arguments)
{
    int pairs = 0;
    CHECK(count == 2 && hs_config_load(environ, "", &chain, &error) == 0);
    last_stage = strcmp(arguments[1], "join") == 0 ? JOINED : ATTACHED;
    for (bool done = false; !done; pairs++) {
        struct child first = start(calls[0]);
        struct child second = start(calls[1]);
        finish(first);
        finish(second);
        check_both_count();
        CHECK(kill(first.pid, SIGKILL) == 0 && kill(second.pid, SIGKILL) == 0);
        CHECK(wait(NULL) > 0 && wait(NULL) > 0 && unlink(chain.level->cache) == 0);
        done = first.signal == last_stage && second.signal == last_stage;
        calls[0] += second.signal == last_stage;
        calls[1] = second.signal == last_stage ? 0 : calls[1] + 1;
    }
    printf("%d\n", pairs);
    return 0;
}
