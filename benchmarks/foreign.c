/* Times an ioctl that is not NVIDIA's, and is driven like calls.c. It prints the nanoseconds by
 * which ioctl() is slower than the same system call made directly. Two processes differ by more
 * than a hook costs, so the comparison is made within one. */
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "program.h"

enum { TURNS = 30, ROUNDS = 32 };

static int64_t timed(bool by_libc)
{
    int waiting;
    int64_t start = now();
    for (int i = 0; i < ROUNDS; i++)
        if (by_libc ? ioctl(STDIN_FILENO, FIONREAD, &waiting)
                    : syscall(SYS_ioctl, STDIN_FILENO, FIONREAD, &waiting))
            exit(1);
    return now() - start;
}

static int by_size(const void *one, const void *other)
{
    return (*(const int64_t *)one > *(const int64_t *)other) -
           (*(const int64_t *)one < *(const int64_t *)other);
}

int main(void)
{
    puts("ready");
    for (fflush(stdout); getchar() != EOF; fflush(stdout)) {
        int64_t slower[TURNS];
        for (int turn = 0; turn < TURNS; turn++) {
            slower[turn] = timed(true);
            slower[turn] -= timed(false);
        }
        qsort(slower, TURNS, sizeof *slower, by_size);
        printf("%f\n", (double)slower[TURNS / 2] / ROUNDS);
    }
    return 0;
}
