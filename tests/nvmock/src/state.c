/* What all processes share: open files, objects, and the ledger of video memory. */
#include "mock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BACKING_BYTES (1ull << 46)

struct card *card;
int log_level, refuse_video;
static int log_fd = 2, backing;
static const char *visited;
static dev_t folder_device;
static struct { char *host; uint64_t offset, size; } views[COUNT(card->memories)];

static int raw_open(const char *path, int flags) {
    return syscall(SYS_openat, AT_FDCWD, path, flags, 0666);
}

void say(const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    int length = snprintf(line, sizeof line, "[nvmock %d] ", getpid());
    length += vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    length = MIN(length, (int)sizeof line - 2);
    line[length++] = '\n';
    (void)!write(log_fd, line, length);
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

uint64_t now_ns(void) { return read_clock(CLOCK_MONOTONIC); }
uint64_t wall_ns(void) { return read_clock(CLOCK_REALTIME); }

const char *state_path(char *buffer, const char *name) {
    const char *folder = visited ?: getenv("NVMOCK_DIR");
    if (!folder) {
        say("NVMOCK_DIR is not set");
        abort();
    }
    snprintf(buffer, PATH_MAX, "%s/%s", folder, name);
    return buffer;
}

static void attach(void) {
    char path[PATH_MAX];
    struct stat status;
    if (getenv("NVMOCK_LOG")) log_level = atoi(getenv("NVMOCK_LOG"));
    if (!visited && getenv("NVMOCK_LOG_FILE"))
        log_fd = raw_open(getenv("NVMOCK_LOG_FILE"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC);
    backing = raw_open(state_path(path, "memory"), O_RDWR | O_CREAT | O_CLOEXEC);
    int fd = raw_open(state_path(path, "card"), O_RDWR | O_CREAT | O_CLOEXEC);
    if (flock(fd, LOCK_EX) || ftruncate(fd, sizeof *card) || ftruncate(backing, BACKING_BYTES)) {
        say("cannot use %s: %m", path);
        abort();
    }
    fstat(fd, &status);
    folder_device = status.st_dev;
    struct card *shared = (void *)syscall(SYS_mmap, 0, sizeof *card, 3, MAP_SHARED, fd, 0);
    if (!shared->ready) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&shared->lock, &kind);
        shared->ready = true;
    }
    flock(fd, LOCK_UN);
    close(fd);
    card = shared;
}

void card_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!visited) pthread_once(&once, attach);
    if (pthread_mutex_lock(&card->lock) == EOWNERDEAD) pthread_mutex_consistent(&card->lock);
}

void card_unlock(void) { pthread_mutex_unlock(&card->lock); }

/* Opens the slot's FIFO if no process has it, and drops what its last opener left. */
static int claim(uint32_t slot, int flags) {
    char name[32], path[PATH_MAX];
    snprintf(name, sizeof name, "file-%u", slot);
    state_path(path, name);
    if (!card->files[slot].inode) mkfifo(path, 0666);
    int fd = raw_open(path, O_RDWR | O_NONBLOCK | flags);
    if (fd < 0) return -1;
    if (flock(fd, LOCK_EX | LOCK_NB)) return close(fd), -1;
    if (card->files[slot].owns) EACH_OBJECT(object) if (object->file == slot) object_free(object);
    card->files[slot] = (struct file){.inode = card->files[slot].inode};
    return fd;
}

static void reap_files(bool all) {
    for (uint32_t slot = 1; slot < COUNT(card->files) && card->files[slot].inode; slot++) {
        int fd = card->files[slot].owns || (all && card->files[slot].node) ? claim(slot, O_CLOEXEC) : -1;
        if (fd >= 0) flock(fd, LOCK_UN), close(fd);
    }
}

void reap(void) { reap_files(false); }

int file_open(enum node node, int flags) {
    int fd = -1;
    card_lock();
    own_process();
    for (int pass = 0; pass < 2 && fd < 0; pass++) {
        if (pass) reap_files(true);
        for (uint32_t slot = 1; slot < COUNT(card->files) && fd < 0; slot++) {
            struct stat status;
            if (card->files[slot].node || (fd = claim(slot, flags & O_CLOEXEC)) < 0) continue;
            fstat(fd, &status);
            card->files[slot] = (struct file){.node = node, .inode = status.st_ino};
            LOG(2, "open node %d: fd %d", node, fd);
        }
    }
    card_unlock();
    return fd;
}

uint32_t file_of(int fd) {
    struct stat status;
    int saved = errno;
    bool ours = card && !syscall(SYS_fstat, fd, &status) && S_ISFIFO(status.st_mode) &&
                status.st_dev == folder_device;
    errno = saved;
    for (uint32_t slot = 1; ours && slot < COUNT(card->files); slot++)
        if (card->files[slot].inode == status.st_ino) return slot;
    return 0;
}

uint32_t memory_new(uint64_t size, bool video, int gpu) {
    if (video && card->video_used[gpu] + size > card->video_peak[gpu]) reap();
    if (video && (refuse_video || card->video_used[gpu] + size > CARD_HEAP)) return 0;
    for (uint32_t id = 1; id < COUNT(card->memories); id++) {
        if (card->memories[id].size) continue;
        card->memories[id] = (struct memory){.video = video, .gpu = gpu, .size = size, .offset = card->next_offset};
        card->next_offset += ROUND_UP(size, 4 * KIB);
        card->video_used[gpu] += video ? size : 0;
        card->video_peak[gpu] = MAX(card->video_peak[gpu], card->video_used[gpu]);
        struct process *owner = &card->processes[card->memories[id].owner = own_process()];
        owner->used[gpu] += video ? size : 0;
        owner->peak[gpu] = MAX(owner->peak[gpu], owner->used[gpu]);
        return id;
    }
    return 0;
}

static void drop_view(uint32_t id) {
    if (views[id].host) munmap(views[id].host, views[id].size);
    views[id].host = NULL;
}

static void memory_release(uint32_t id) {
    struct memory *memory = &card->memories[id];
    if (--memory->references) return;
    if (memory->video) {
        card->video_used[memory->gpu] -= memory->size;
        card->processes[memory->owner].used[memory->gpu] -= memory->size;
        LOG(1, "video -%.3f MiB = %.3f", (double)memory->size / MIB, (double)card->video_used[memory->gpu] / MIB);
    }
    drop_view(id);
    fallocate(backing, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, memory->offset, memory->size);
    memory->size = 0;
}

void *memory_map(uint32_t id, uint64_t offset, void *at, size_t length, int prot, int flags) {
    offset = (card->memories[id].offset + offset) & ~(4 * KIB - 1);
    return (void *)syscall(SYS_mmap, at, length, prot, flags, backing, offset);
}

/* Where the mock itself reads and writes that memory, in this process. */
char *memory_view(uint32_t id) {
    struct memory *memory = &card->memories[id];
    if (memory->host_address) return (char *)memory->host_address;
    if (!views[id].host || views[id].offset != memory->offset) {
        drop_view(id);
        views[id].host = memory_map(id, 0, NULL, memory->size, 3, MAP_SHARED | MAP_NORESERVE);
        views[id].offset = memory->offset;
        views[id].size = memory->size;
    }
    return views[id].host;
}

struct object *object_new(struct object model) {
    struct object *object = card->objects;
    while (object->in_use) object++;
    card->object_top = MAX(card->object_top, object - card->objects + 1);
    *object = model;
    object->in_use = true;
    card->files[model.file].owns = true;
    if (model.memory) card->memories[model.memory].references++;
    return object;
}

struct object *object_find(uint32_t client, uint32_t handle) {
    if (client) EACH_OBJECT(object) if (object->client == client && object->handle == handle) return object;
    return NULL;
}

void object_free(struct object *object) {
    object->in_use = false;
    if (object->client)
        EACH_OBJECT(child)
            if (child->client == object->client && child->parent == object->handle) object_free(child);
    engine_forget(object);
    if (object->memory) memory_release(object->memory);
}

/* When the process started, or 0 if it has ended. */
static uint64_t start_of(pid_t pid) {
    char text[1024] = "", state = 'X';
    uint64_t started = 0;
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = raw_open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    (void)!read(fd, text, sizeof text - 1);
    close(fd);
    sscanf(strrchr(text, ')') ?: "", ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lu", &state, &started);
    return state == 'Z' || state == 'X' ? 0 : started;
}

uint32_t own_process(void) {
    static uint32_t index;
    static pid_t pid;
    if (pid == getpid()) return index;
    uint64_t started = start_of(pid = getpid());
    for (index = 0; index < card->process_count; index++)
        if (card->processes[index].pid == pid && card->processes[index].started == started) return index;
    if (index == COUNT(card->processes)) say("too many processes"), abort();
    card->processes[index] = (struct process){.pid = pid, .started = started};
    return card->process_count++;
}

void unknown(const char *kind, uint64_t number) {
    char path[PATH_MAX];
    int fd = raw_open(state_path(path, "unknown"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC);
    dprintf(fd, "%s %#lx %d\n", kind, number, getpid());
    close(fd);
}

#ifdef OUTSIDE
static void visit(const char *folder) {
    visited = folder;
    attach();
    card_lock();
}

static void leave(void) {
    card_unlock();
    munmap(card, sizeof *card);
    close(backing);
}

void engine_forget(struct object *object) {}

EXPORT void nvmock_create(const char *folder, unsigned cards) {
    visit(folder);
    card->gpus = cards;
    leave();
}

EXPORT const char *nvmock_report(const char *folder) {
    static char *text;
    size_t size;
    free(text);
    FILE *out = open_memstream(&text, &size);
    visit(folder);
    reap();
    for (uint32_t gpu = 0; gpu < card->gpus; gpu++)
        fprintf(out, "card GPU-6d0c4b00-1122-4344-8566-00000000000%d %llu %lu %lu\n", gpu + 1, CARD_HEAP, card->video_used[gpu], card->video_peak[gpu]);
    for (struct process *p = card->processes; p < card->processes + card->process_count; p++) {
        fprintf(out, "process %d %d", p->pid, start_of(p->pid) == p->started);
        for (uint32_t gpu = 0; gpu < card->gpus; gpu++) fprintf(out, " %lu %lu %lu", p->used[gpu], p->peak[gpu], p->gpu_ns[gpu]);
        fprintf(out, "\n");
    }
    leave();
    fclose(out);
    return text;
}
#else
EXPORT void nvmock_refuse_video(int refuse) { refuse_video = refuse; }
#endif
