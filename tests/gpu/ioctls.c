/* A preload that appends each request to NVIDIA's resource manager to $IOCTLS_FILE, as a line of
 * JSON: the argument before and after, and the parameters that it points to, in hexadecimal. */
#include "../../csrc/shim/memory/kernel/interface.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

enum { LONGEST = 4096 };

static void put(FILE *file, const char *name, const unsigned char *data, size_t size)
{
    fprintf(file, ", \"%s\": \"", name);
    for (size_t i = 0; data && i < MIN(size, LONGEST); i++)
        fprintf(file, "%02x", data[i]);
    fputc('"', file);
}

/* The kernel takes the size of a new object's parameters from its class, and not from the call. */
static void put_parameters(FILE *file, unsigned number, const void *argument)
{
    const struct rm_alloc *alloc = argument;
    const struct rm_control *control = argument;
    if (number == RM_CONTROL)
        put(file, "parameters", control->parameters, control->size);
    else if (number == RM_ALLOC && alloc->class == CLASS_VIDEO_MEMORY)
        put(file, "parameters", alloc->parameters, sizeof(struct memory_start));
    else if (number == RM_ALLOC && alloc->class == CLASS_DEVICE)
        put(file, "parameters", alloc->parameters, sizeof(struct device_start));
}

int ioctl(int fd, unsigned long request, ...)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    int (*real)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    if (_IOC_TYPE(request) != RM_MAGIC || !argument)
        return real(fd, request, argument);

    unsigned char before[LONGEST];
    memcpy(before, argument, MIN(_IOC_SIZE(request), LONGEST));
    int result = real(fd, request, argument), saved = errno;
    pthread_mutex_lock(&lock);
    FILE *file = fopen(getenv("IOCTLS_FILE"), "ae");
    if (!file)
        abort();
    fprintf(file, "{\"request\": %u, \"fd\": %d, \"result\": %d", (unsigned)request, fd, result);
    put(file, "before", before, _IOC_SIZE(request));
    put(file, "after", argument, _IOC_SIZE(request));
    put_parameters(file, _IOC_NR(request), argument);
    fputs("}\n", file);
    fclose(file);
    pthread_mutex_unlock(&lock);
    errno = saved;
    return result;
}
