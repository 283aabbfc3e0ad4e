/* A driver is there for every process, so a child keeps the mock and its machine, whatever
 * environment it is given. Without the mock, NVIDIA's programs would make nodes in /dev.
 * The exec functions may run after vfork(), and so use only the stack. */
#include "libc/libc.h"

#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define FOLDER "NVMOCK_DIR="

static const char *own_path = "";
static char folder_entry[sizeof FOLDER + PATH_MAX];
static __typeof__(execvpe) *real_execvpe;

/* Another library's constructor may need the mock before this has run. */
__attribute__((constructor)) static void find_self(void)
{
    Dl_info self;
    if (real_execvpe)
        return;
    if (dladdr(folder_entry, &self))
        own_path = self.dli_fname;
    const char *folder = getenv("NVMOCK_DIR");
    snprintf(folder_entry, sizeof folder_entry, FOLDER "%s", folder ? folder : "");
    real_execvpe = NEXT(execvpe, "2.11");
}

const char *machine_folder(void)
{
    find_self();
    if (!folder_entry[strlen(FOLDER)])
        die("NVMOCK_DIR is not set: start programs with `python -m tests.nvmock`");
    return folder_entry + strlen(FOLDER);
}

static const char *value_in(char *const environment[], const char *prefix)
{
    const char *value = "";
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, prefix, strlen(prefix)))
            value = *environment + strlen(prefix);
    return value;
}

static size_t list_room(char *const given[])
{
    size_t count = 0;
    while (given && given[count])
        count++;
    return count + 3;
}

static size_t preload_room(char *const given[])
{
    find_self();
    return sizeof PRELOAD + strlen(value_in(given, PRELOAD)) + 1 + strlen(own_path);
}

/* A child that is given another machine, or another driver's mock, keeps that one. */
static char **with_mock(char *const given[], char **list, char *preload)
{
    const char *others = value_in(given, PRELOAD);
    if (strstr(others, "/libnvmock-"))
        sprintf(preload, PRELOAD "%s", others);
    else
        sprintf(preload, PRELOAD "%s%s%s", others, *others ? ":" : "", own_path);
    char **end = list;
    *end++ = preload;
    if (!*value_in(given, FOLDER))
        *end++ = folder_entry;
    // NOLINTBEGIN(clang-analyzer-security.ArrayBound): list_room() counted the same list
    for (; given && *given; given++)
        if (strncmp(*given, PRELOAD, strlen(PRELOAD)) != 0)
            *end++ = *given;
    *end = NULL;
    // NOLINTEND(clang-analyzer-security.ArrayBound)
    return list;
}

/* The result lives until the calling function returns. */
#define WITH_MOCK(given)                                                                           \
    with_mock(given, alloca(list_room(given) * sizeof(char *)), alloca(preload_room(given)))

EXPORT int execve(const char *path, char *const arguments[], char *const given[])
{
    return (int)syscall(SYS_execve, path, arguments, WITH_MOCK(given));
}

EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const given[],
                    int flags)
{
    return (int)syscall(SYS_execveat, folder, path, arguments, WITH_MOCK(given), flags);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const given[])
{
    return NEXT(fexecve, "2.2.5")(fd, arguments, WITH_MOCK(given));
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const given[])
{
    char **environment = WITH_MOCK(given);
    return real_execvpe(name, arguments, environment);
}

EXPORT int execv(const char *path, char *const arguments[])
{
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *name, char *const arguments[])
{
    return execvpe(name, arguments, environ);
}

static int exec_list(__typeof__(execve) *exec, bool with_environment, const char *path,
                     const char *first, va_list rest)
{
    size_t count = 0;
    va_list ahead;
    va_copy(ahead, rest);
    for (const char *word = first; word; word = va_arg(ahead, char *))
        count++;
    va_end(ahead);
    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        arguments[i] = va_arg(rest, char *);
    return exec(path, arguments, with_environment ? va_arg(rest, char **) : environ);
}

#define DEFINE_LIST_FORM(name, exec, with_environment)                                             \
    EXPORT int name(const char *path, const char *first, ...)                                      \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = exec_list(exec, with_environment, path, first, rest);                         \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

DEFINE_LIST_FORM(execl, execve, false)
DEFINE_LIST_FORM(execle, execve, true)
DEFINE_LIST_FORM(execlp, execvpe, false)

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *options, char *const arguments[],
                       char *const given[])
{
    return NEXT(posix_spawn, "2.15")(pid, path, actions, options, arguments, WITH_MOCK(given));
}

EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *options, char *const arguments[],
                        char *const given[])
{
    return NEXT(posix_spawnp, "2.15")(pid, name, actions, options, arguments, WITH_MOCK(given));
}

/* system() and popen() pass on the caller's own environment, so the mock is put back there. */
static void restore_environment(void)
{
    char **environment = WITH_MOCK(environ);
    const char *preload = value_in(environment, PRELOAD);
    if (strcmp(preload, value_in(environ, PRELOAD)) != 0)
        setenv("LD_PRELOAD", preload, 1);
    setenv("NVMOCK_DIR", value_in(environment, FOLDER), 0);
}

EXPORT int system(const char *command)
{
    restore_environment();
    return NEXT(system, "2.2.5")(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    restore_environment();
    return NEXT(popen, "2.2.5")(command, mode);
}
