/* A process that calls whatever function a test names. See worker.py for the other end. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define ARGUMENTS 12

typedef uint64_t word;
typedef word any_function(word, word, word, word, word, word, word, word, word, word, word, word);

/* An argument with a size is a pointer to that many bytes, which travel both ways. */
struct request {
    word function, value[ARGUMENTS], size[ARGUMENTS];
};

static char *program, *address;

static void receive(int link, void *data, size_t size)
{
    for (char *at = data; size;) {
        ssize_t got = read(link, at, size);
        if (got == 0 || (got < 0 && errno != EINTR))
            _exit(0); /* the test is over */
        at += got > 0 ? got : 0;
        size -= got > 0 ? (size_t)got : 0;
    }
}

static void transmit(int link, const void *data, size_t size)
{
    if (send(link, data, size, MSG_NOSIGNAL) != (ssize_t)size)
        _exit(0);
}

static size_t padded(size_t size)
{
    return (size + 7) / 8 * 8;
}

static void answer(int link)
{
    struct request request;
    receive(link, &request, sizeof request);
    size_t size = 0;
    for (int i = 0; i < ARGUMENTS; i++)
        size += padded(request.size[i]);
    word *reply = malloc(2 * sizeof(word) + size);
    char *at = (char *)&reply[2];
    receive(link, at, size);
    word *a = request.value;
    for (int i = 0; i < ARGUMENTS; at += padded(request.size[i++]))
        if (request.size[i])
            a[i] = (word)at;
    errno = EDOM; /* so that a test can tell whether the call changed it */
    reply[0] = ((any_function *)request.function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7],
                                                  a[8], a[9], a[10], a[11]);
    reply[1] = (word)errno;
    transmit(link, reply, 2 * sizeof(word) + size);
    free(reply);
}

static void *serve(void *unused)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    strcpy(name.sun_path + 1, address);
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(link, (void *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address)))
        _exit(1);
    word greeting[] = {getpid(), (word)dlsym, (word)dlerror, (word)strlen, (word)memcpy};
    transmit(link, greeting, sizeof greeting);
    for (;;)
        answer(link);
    return unused;
}

int worker_thread(void)
{
    pthread_t thread;
    return pthread_create(&thread, NULL, serve, NULL);
}

int worker_fork(void)
{
    pid_t child = fork();
    if (child == 0)
        serve(NULL);
    return child;
}

int worker_exec(void)
{
    return execl(program, program, address, NULL);
}

/* Allocate and free 2 to 16 MiB at a time, counting the rounds, until *stop is set. */
int worker_churn(int (*allocate)(word *, size_t), int (*release)(word), word *rounds,
                 const int *stop)
{
    while (!__atomic_load_n(stop, __ATOMIC_RELAXED)) {
        word pointer;
        int status =
            allocate(&pointer, (__atomic_fetch_add(rounds, 1, __ATOMIC_RELAXED) % 8 + 1) << 21);
        if (status == 0)
            status = release(pointer);
        if (status != 0 && status != 2)
            return status;
    }
    return 0;
}

/* Allocate `count` blocks, or as many as are granted, and say how many. */
int worker_fill(int (*allocate)(word *, size_t), size_t size, word *pointers, int count)
{
    int made = 0;
    while (made < count && allocate(&pointers[made], size) == 0)
        made++;
    return made;
}

/* Gives the number of frees that failed. */
int worker_drain(int (*release)(word), const word *pointers, int count)
{
    int failures = 0;
    for (int i = 0; i < count; i++)
        failures += release(pointers[i]) != 0;
    return failures;
}

int main(int count, char **arguments)
{
    if (count != 2)
        return 2;
    program = arguments[0];
    address = arguments[1];
    serve(NULL);
}
