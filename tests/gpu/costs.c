/* What a call costs beside a launching thread, and what it costs that thread. In Python the
 * interpreter's lock would be measured instead. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#define BURSTS 100
#define LAUNCHES 200 /* too few to fill the queue, which would set the pace */

struct driver {
    int (*set_context)(void *);
    int (*launch)(void *, int, int, int, int, int, int, int, void *, void **, void **);
    int (*wait)(void *);
    int (*query)(void *);
    int (*record)(void *, void *);
    int (*query_event)(void *);
    void *context, *kernel, *stream, *event;
};

static const struct driver *driver;
static atomic_bool done;
static double call_time, calls;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void *poll_each_millisecond(void *which)
{
    driver->set_context(driver->context);
    for (call_time = calls = 0; !done || !calls; calls++) {
        usleep(1000);
        double began = now();
        if ((intptr_t)which == 1)
            driver->query(driver->stream);
        else if ((intptr_t)which == 2)
            driver->record(driver->event, driver->stream);
        else if ((intptr_t)which == 3)
            driver->query_event(driver->event);
        call_time += now() - began;
    }
    return NULL;
}

/* Gives a failed launch's code, or 0 and the mean nanoseconds of a launch and of the other call. */
int measure(const struct driver *given, int which, double found[2])
{
    uint64_t nanoseconds = 1000;
    void *parameters[] = {&nanoseconds};
    double launch_time = 0;
    int code = 0;
    pthread_t poller;
    driver = given, done = 0;
    pthread_create(&poller, NULL, poll_each_millisecond, (void *)(intptr_t)which);
    for (int burst = -1; burst < BURSTS && !code; burst++) {
        double began = now();
        for (int i = 0; i < LAUNCHES && !code; i++)
            code = driver->launch(driver->kernel, 1, 1, 1, 32, 1, 1, 0, driver->stream, parameters,
                                  NULL);
        launch_time += burst < 0 ? 0 : now() - began;
        driver->wait(driver->stream);
    }
    done = 1;
    pthread_join(poller, NULL);
    found[0] = launch_time / (BURSTS * LAUNCHES);
    found[1] = call_time / calls;
    return code;
}
