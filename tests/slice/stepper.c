/* Interrupts a process at each instruction of a ledger update, and checks what another then sees.
 * Usage: stepper kill|resume, with the slice's limit at 100 MiB. Prints the instructions tried. */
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
            fprintf(stderr, "after %d instructions: %s\n", steps, #condition);                     \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

enum { NO_PTRACE = 77 };

static int steps;
static struct hs_chain chain;
static struct slice slice;

static void join(void)
{
    static const char uuid[1][HS_UUID] = {"GPU-0"};
    struct hs_error error;
    int number = 0;
    CHECK(slice_claim_slot(&slice, &error) == 0);
    CHECK(slice_enter(&slice, 1, uuid, &number, &number, &error) == 0);
}

/* Holds 10 MiB, races for 60 more, and gives the 10 back. The exit status says if it won. */
static void victim(void)
{
    slice_forget(&slice);
    join();
    CHECK(ledger_charge(&slice, 0, HS_CONTEXT, 10 * MIB));
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) != 0)
        _exit(NO_PTRACE);
    kill(getpid(), SIGSTOP);
    bool won = ledger_charge(&slice, 0, HS_ALLOCATIONS, 60 * MIB);
    ledger_refund(&slice, 0, HS_CONTEXT, 10 * MIB);
    _exit(10 + won);
}

static uint64_t used(void)
{
    return ledger_used(&slice.cache->ours.cards[0]) / MIB;
}

/* False once the victim ends in fewer steps. */
static bool interrupt(bool kills)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        victim();
    waitpid(child, &status, 0);
    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));
    for (int i = 0; i < steps; i++) {
        CHECK(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0);
        waitpid(child, &status, 0);
        if (WIFEXITED(status))
            return false;
    }
    slice_sweep(&slice);
    bool won = ledger_charge(&slice, 0, HS_ALLOCATIONS, 50 * MIB);
    CHECK(ledger_charge(&slice, 0, HS_POOLS, 4 * MIB));
    CHECK(kills ? kill(child, SIGKILL) == 0 : ptrace(PTRACE_CONT, child, 0, 0) == 0);
    waitpid(child, &status, 0);
    if (!kills) {
        CHECK(WEXITSTATUS(status) == 10 + !won);
        CHECK(used() == (won ? 54 : 64));
    }
    slice_sweep(&slice);
    CHECK(used() == (won ? 54 : 4));
    ledger_refund(&slice, 0, HS_ALLOCATIONS, won ? 50 * MIB : 0);
    ledger_refund(&slice, 0, HS_POOLS, 4 * MIB);
    CHECK(used() == 0);
    return true;
}

int main(int count, char **arguments)
{
    struct hs_error error;
    CHECK(count == 2 && hs_config_load(environ, "", &chain, &error) == 0);
    CHECK(slice_attach(&slice, chain.level, &error) == 0);
    join();
    while (interrupt(strcmp(arguments[1], "kill") == 0))
        steps++;
    printf("%d\n", steps);
    return 0;
}
