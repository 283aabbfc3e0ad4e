/* Whose files count. On a host, no user may choose the limits, the modes or the cache file of
 * another by leaving something in a shared folder. In a pod, all users are one tenant. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "slice/config.h"

bool examine(const char *root, const char *file, int flags, struct stat *status)
{
    char path[HS_PATH];
    snprintf(path, sizeof path, "%s%s", root, file);
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, flags) == 0;
}

bool hs_is_injected(const char *root)
{
    return file_mentions(root, PRELOAD_FILE, "/vgpu/libvgpu.so", "/opt/hamipy/libhamipy.so") &&
           file_mentions(root, "/proc/self/mountinfo", " " PRELOAD_FILE " ", " " HAMI_FOLDER " ");
}

/* Docker, Podman and the kubelet all mount this file. */
bool is_container(const char *root)
{
    return file_mentions(root, "/proc/self/mountinfo", " /etc/hosts ", " /etc/hosts ");
}

/* A container that preloads nothing may be a CI runner or a login node, and counts as a host. */
bool hs_is_one_tenant(const char *root)
{
    struct stat status;
    return examine(root, PRELOAD_FILE, 0, &status) && (is_container(root) || hs_is_injected(root));
}

bool is_plugins_mount(const char *root, const char *path)
{
    const char *folder = strncmp(path, root, strlen(root)) == 0 ? path + strlen(root) : "";
    char field[32];
    if (strcmp(folder, HAMI_FOLDER) != 0 && strcmp(folder, VOLCANO_FOLDER) != 0)
        return false;
    snprintf(field, sizeof field, " %s ", folder);
    return file_mentions(root, "/proc/self/mountinfo", field, field);
}

/* In a user namespace every unmapped user shows as one, who then seems to own /proc too. */
static bool runs_init(const char *root, uid_t user)
{
    struct stat init;
    struct stat proc;
    return examine(root, "/proc/1", 0, &init) && user == init.st_uid &&
           examine(root, "/proc", 0, &proc) && user != proc.st_uid;
}

bool is_trusted(const char *root, uid_t owner)
{
    return owner == 0 || owner == geteuid() || runs_init(root, owner) || hs_is_one_tenant(root);
}

enum finding look_at(const char *root, const char *path)
{
    struct stat status;
    if (!examine("", path, AT_SYMLINK_NOFOLLOW, &status))
        return ABSENT;
    return is_trusted(root, status.st_uid) ? TRUSTED : FOREIGN;
}

/* Whoever may write a folder may set its attributes, unless it is sticky. */
bool has_trusted_attributes(const char *root, const char *folder)
{
    struct stat status;
    return (examine("", folder, 0, &status) && is_trusted(root, status.st_uid) &&
            (status.st_mode & S_ISVTX || !(status.st_mode & (S_IWGRP | S_IWOTH)))) ||
           is_plugins_mount(root, folder) || hs_is_one_tenant(root);
}
