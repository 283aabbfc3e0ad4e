/* The kernel drops these locks when their holder dies, in any pid namespace, zombie or not. */
#include <errno.h>

#include "compat/locks.h"
#include "slice/slice.h"

static struct flock one_byte(short type, size_t offset)
{
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = 1};
}

int lock_take(int fd, size_t offset, bool *posix_locks)
{
    struct flock lock = one_byte(F_WRLCK, offset);
    int result = *posix_locks ? -1 : fcntl(fd, F_OFD_SETLK, &lock);
    if (result != 0 && (*posix_locks || errno == EINVAL)) {
        *posix_locks = true;
        result = fcntl(fd, F_SETLK, &lock);
    }
    if (result == 0)
        return 0;
    return errno == EACCES ? EAGAIN : errno;
}

void lock_drop(int fd, size_t offset, bool posix_locks)
{
    struct flock lock = one_byte(F_UNLCK, offset);
    fcntl(fd, posix_locks ? F_SETLK : F_OFD_SETLK, &lock);
}

bool lock_is_held(int fd, size_t offset)
{
    /* Asking about a read lock ignores readers, and works on a read-only descriptor. */
    struct flock lock = one_byte(F_RDLCK, offset);
    if (fcntl(fd, F_OFD_GETLK, &lock) != 0 && fcntl(fd, F_GETLK, &lock) != 0)
        return true;
    return lock.l_type != F_UNLCK;
}
