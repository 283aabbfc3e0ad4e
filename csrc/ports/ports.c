/* libhamipy-ports.so gives each pod of a queued job its own TCP ports, as a cluster does.
 *
 * TensorFlow and PyTorch listen on every address, so two pods with one port would collide, and a
 * network namespace would cut them off from the world. Instead such a listener is moved to the
 * pod's own loopback address, HAMIPY_POD_ADDRESS. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* From here on, ports are the kernel's to pick, and programs announce them under the host's name.
 */
enum { FIRST_FREE_PORT = 32768 };

typedef int call(int, const struct sockaddr *, socklen_t);
union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static struct in_addr pod;
static long chosen_port; /* a plugin's, which is moved however high it is */

__attribute__((constructor)) static void read_address(void)
{
    const char *text = getenv("HAMIPY_POD_ADDRESS");
    if (text)
        (void)inet_pton(AF_INET, text, &pod);
    if ((text = getenv("HAMIPY_POD_PORT")))
        chosen_port = strtol(text, NULL, 10);
}

/* Whether `given` is a TCP port on every address or, with `or_local`, on localhost. */
static bool move(int fd, const struct sockaddr *given, socklen_t size, bool or_local,
                 union address *moved)
{
    int type = 0;
    bool matches = false;
    if (!pod.s_addr || !given || size < sizeof moved->v4 || size > sizeof(struct sockaddr_storage))
        return false;
    memcpy(moved, given, size < sizeof *moved ? size : sizeof *moved);
    if (given->sa_family == AF_INET) {
        in_addr_t host = ntohl(moved->v4.sin_addr.s_addr);
        matches = host == INADDR_ANY || (or_local && host == INADDR_LOOPBACK);
        moved->v4.sin_addr = pod;
    } else if (given->sa_family == AF_INET6 && size >= sizeof moved->v6) {
        struct in6_addr *host = &moved->v6.sin6_addr;
        const struct in6_addr mapped = {.s6_addr32 = {0, 0, htonl(0xffff), htonl(INADDR_LOOPBACK)}};
        matches = IN6_IS_ADDR_UNSPECIFIED(host) ||
                  (or_local && (IN6_IS_ADDR_LOOPBACK(host) || IN6_ARE_ADDR_EQUAL(host, &mapped)));
        *host = mapped;
        host->s6_addr32[3] = pod.s_addr;
        int only_v6 = 0; /* which cannot take a mapped address */
        getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &only_v6, &(socklen_t){sizeof only_v6});
        matches &= !only_v6;
    }
    int port = ntohs(moved->v4.sin_port);
    return matches && port && (port < FIRST_FREE_PORT || port == chosen_port) &&
           !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) &&
           type == SOCK_STREAM;
}

__attribute__((visibility("default"))) int bind(int fd, __CONST_SOCKADDR_ARG given, socklen_t size)
{
    call *real = (call *)dlsym(RTLD_NEXT, "bind");
    union address moved;
    if (move(fd, given.__sockaddr__, size, false, &moved))
        return real(fd, &moved.any, sizeof moved);
    return real(fd, given.__sockaddr__, size);
}

/* localhost is the pod if it listens on that port, and otherwise the machine. */
__attribute__((visibility("default"))) int connect(int fd, __CONST_SOCKADDR_ARG given,
                                                   socklen_t size)
{
    call *real = (call *)dlsym(RTLD_NEXT, "connect");
    union address moved;
    if (move(fd, given.__sockaddr__, size, true, &moved)) {
        int result = real(fd, &moved.any, sizeof moved);
        /* A loopback address answers at once, so asking again gives the outcome. */
        if (result && errno == EINPROGRESS && (result = real(fd, &moved.any, sizeof moved)) &&
            errno == EALREADY)
            errno = EINPROGRESS;
        if (!result || errno != ECONNREFUSED)
            return result;
    }
    return real(fd, given.__sockaddr__, size);
}
