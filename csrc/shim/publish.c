/* The library's only work at load time. The process that has the pod's variables may never use the
 * GPU, and may overwrite them as soon as its main function starts. */
#include <unistd.h>

#include "slice/config.h"

__attribute__((constructor)) static void publish(void)
{
    pod_publish(environ);
}
