/* The device nodes and the files in /proc and /sys by which NVIDIA's libraries find the driver. */
#include "libc/libc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { NVIDIA_MAJOR = 195, UVM_MAJOR = 510 };

static const struct device {
    const char *path;
    enum node node;
    unsigned major, minor;
} devices[] = {
    {"/dev/nvidiactl", NODE_CONTROL, NVIDIA_MAJOR, 255},
    {"/dev/nvidia0", NODE_GPU, NVIDIA_MAJOR, 0},
    {"/dev/nvidia1", NODE_GPU, NVIDIA_MAJOR, 1},
    {"/dev/nvidia-uvm", NODE_UVM, UVM_MAJOR, 0},
    {"/dev/nvidia-uvm-tools", NODE_UVM, UVM_MAJOR, 1},
};

static const struct {
    const char *path, *text;
} texts[] = {
    {"/proc/modules", "nvidia_uvm 1 0 - Live 0x0\nnvidia 1 1 nvidia_uvm, Live 0x0\n"},
    {"/proc/devices",
     "Character devices:\n195 nvidia\n195 nvidiactl\n510 nvidia-uvm\n\nBlock devices:\n"},
    /* ModifyDeviceFiles: 0 tells the libraries to leave /dev alone. */
    {"/proc/driver/nvidia/params",
     "ModifyDeviceFiles: 0\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n"},
    {"/proc/driver/nvidia/version",
     "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " DRIVER_VERSION "  Mock\n"},
    {"/sys/module/nvidia/initstate", "live\n"},
    {"/sys/module/nvidia_uvm/initstate", "live\n"},
};

static const struct device *device_at(const char *path)
{
    for (size_t i = 0; path && i < COUNT(devices); i++)
        if (!strcmp(path, devices[i].path))
            return &devices[i];
    return NULL;
}

static const char *text_at(const char *path)
{
    for (size_t i = 0; path && i < COUNT(texts); i++)
        if (!strcmp(path, texts[i].path))
            return texts[i].text;
    return NULL;
}

static int open_text(const char *text)
{
    int fd = memfd_create("nvmock", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, text, strlen(text), 0) < 0)
        die("cannot make a memfd: %m");
    return fd;
}

static int open_at(int folder, const char *path, int flags, va_list rest)
{
    const struct device *device = device_at(path);
    if (device)
        return device_open(device->node, flags);
    const char *text = text_at(path);
    if (text)
        return open_text(text);
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    return (int)syscall(SYS_openat, folder, path, flags, creates ? va_arg(rest, mode_t) : 0);
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

EXPORT int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(folder, path, flags, rest);
    va_end(rest);
    return fd;
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    const char *text = text_at(path);
    return text ? fdopen(open_text(text), "r") : NEXT(fopen, "2.2.5")(path, mode);
}

EXPORT int access(const char *path, int mode)
{
    return device_at(path) || text_at(path) ? 0 : (int)syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

static int describe(const struct device *device, struct stat *status)
{
    *status = (struct stat){.st_mode = S_IFCHR | 0666,
                            .st_nlink = 1,
                            .st_ino = device - devices + 1,
                            .st_rdev = makedev(device->major, device->minor)};
    return 0;
}

/* JAX looks for a device node before it tries CUDA. */
EXPORT int stat(const char *path, struct stat *status)
{
    const struct device *device = device_at(path);
    return device ? describe(device, status)
                  : (int)syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);
}

EXPORT int stat64(const char *path, struct stat64 *status)
{
    return stat(path, (struct stat *)status);
}

/* NVIDIA builds against an old glibc, so its stat() calls have these names. */
EXPORT int __xstat(int version, const char *path, struct stat *status)
{
    (void)version;
    return stat(path, status);
}

EXPORT int __xstat64(int version, const char *path, struct stat *status)
    __attribute__((alias("__xstat")));

EXPORT int __fxstat(int version, int fd, struct stat *status)
{
    (void)version;
    uint32_t file = file_of(fd);
    for (size_t i = 0; file && i < COUNT(devices); i++)
        if (devices[i].node == state->files[file].node)
            return describe(&devices[i], status);
    return (int)syscall(SYS_fstat, fd, status);
}

static int fail(int error)
{
    errno = error;
    return -1;
}

/* As root the libraries would make real nodes and links in /dev. */
EXPORT int __xmknod(int version, const char *path, mode_t mode, const dev_t *device)
{
    (void)version;
    if (S_ISCHR(mode))
        return fail(EPERM);
    return (int)syscall(SYS_mknodat, AT_FDCWD, path, mode, *device);
}

EXPORT int symlink(const char *target, const char *path)
{
    if (!strncmp(path, "/dev/char/", strlen("/dev/char/")))
        return fail(EPERM);
    return (int)syscall(SYS_symlinkat, target, AT_FDCWD, path);
}

/* The mock machine has no MPS, persistence or fabric daemon. */
EXPORT int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t length)
{
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) &&
        (strstr(caller.dli_fname, "libcuda.so") || strstr(caller.dli_fname, "libnvidia-")))
        return fail(ENOENT);
    return NEXT(connect, "2.2.5")(fd, to, length);
}
