/* Who is on the machine, and who is still alive. */
#include "sim/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLOTS_PROBED = 32 };

bool sim_alive(struct sim *sim, uint64_t serial)
{
    struct sim_record *record = sim_record(sim, serial);
    if (record && record == sim->self)
        return true;
    if (!serial || (record && record->dead == serial))
        return false;
    if (sim_locked(sim, serial))
        return true;
    if (record && record->serial == serial) {
        record->died_at = record->exited_at ? record->exited_at : sim_now();
        record->dead = serial;
    }
    return false;
}

bool sim_holds_memory(struct sim *sim, uint64_t serial)
{
    if (sim_alive(sim, serial))
        return true;
    const struct sim_record *record = sim_record(sim, serial);
    int64_t age = record ? sim_now() - record->died_at : -1;
    return age >= 0 && age < sim->state->machine.exit_delay;
}

/* A mapping keeps the lock through a close of every descriptor, and fork does not copy it. */
static bool keep_lock(struct sim *sim, int fd, uint64_t serial)
{
    void *pin = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (pin != MAP_FAILED && !sim->settings.fork_keeps_memory)
        madvise(pin, 1, MADV_DONTFORK);
    close(fd);
    if (sim_locked(sim, serial))
        return true;
    fd = sim_reopen(sim); /* this kernel's mappings hold no lock, so a descriptor stays open */
    return fd >= 0 && sim_lock(fd, serial, F_WRLCK);
}

static struct sim_record *claim_record(struct sim *sim, int fd)
{
    for (int tries = 0; tries < 4 * SIM_RECORDS; tries++) {
        uint64_t serial = sim_new_serial(sim);
        struct sim_record *record = &sim->state->records[serial % SIM_RECORDS];
        uint64_t previous = record->claim;
        if (sim_holds_memory(sim, previous))
            continue;
        if (!sim_lock(fd, serial, F_WRLCK))
            return NULL;
        if (atomic_compare_exchange_strong(&record->claim, &previous, serial))
            return record;
    }
    errno = EUSERS;
    return NULL;
}

static bool try_slot(struct sim *sim, uint32_t slot, uint64_t serial)
{
    uint64_t previous = sim->state->slots[slot];
    if (sim_holds_memory(sim, previous))
        return false;
    sim_reap_slot(sim, (int)slot);
    return atomic_compare_exchange_strong(&sim->state->slots[slot], &previous, serial);
}

/* Low slots keep the sum over a card short; a bounded search keeps a crowd's start quick. */
static int claim_slot(struct sim *sim, uint64_t serial)
{
    struct sim_state *state = sim->state;
    uint32_t used = state->slots_used;
    for (uint32_t i = 0; i < used && i < SLOTS_PROBED; i++) {
        uint32_t slot = (uint32_t)((serial * SLOTS_PROBED + i) % used);
        if (try_slot(sim, slot, serial))
            return (int)slot;
    }
    for (uint32_t i = 0; i < SIM_SLOTS; i++) {
        uint32_t slot = (used + i) % SIM_SLOTS;
        if (try_slot(sim, slot, serial)) {
            SIM_RAISE(state->slots_used, slot + 1);
            return (int)slot;
        }
    }
    return -1;
}

bool sim_join(struct sim *sim, enum sim_library library, char *error)
{
    int fd = sim_reopen(sim);
    struct sim_record *record = fd < 0 ? NULL : claim_record(sim, fd);
    if (!record && fd >= 0)
        close(fd);
    if (!record || !keep_lock(sim, fd, record->claim))
        return sim_error(error, "cannot join %s: %s", sim->path, strerror(errno));

    uint64_t serial = record->claim;
    record->serial = 0;
    memset((void *)&record->dead, 0, sizeof *record - offsetof(struct sim_record, dead));
    for (int card = SIM_FIRST_CARDS; card < sim->state->machine.cards; card++)
        memset((void *)sim_usage(sim, record, card), 0, sizeof(struct sim_usage));
    record->pid = getpid();
    record->tid = (int32_t)syscall(SYS_gettid);
    record->pid_namespace = sim_pid_namespace();
    record->container = (int32_t)sim->settings.container;
    record->host_pid = (int32_t)sim->settings.host_pid;
    if (!record->host_pid)
        record->host_pid = sim_made_up_pid(serial);
    record->library = library;
    record->slot = library == SIM_CUDA ? claim_slot(sim, serial) : 0;
    if (record->slot < 0)
        return sim_error(error, "more than %d processes use %s", SIM_SLOTS, sim->path);
    record->serial = serial;
    sim->self = record;
    return true;
}

static uint64_t namespace_of(const char *process)
{
    char path[300];
    struct stat status;
    (void)snprintf(path, sizeof path, "/proc/%s/ns/pid", process);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

uint64_t sim_pid_namespace(void)
{
    return namespace_of("self");
}

static long innermost_pid(const char *process)
{
    char line[300];
    long pid = 0;
    (void)snprintf(line, sizeof line, "/proc/%s/status", process);
    FILE *status = fopen(line, "re");
    if (!status)
        return 0;
    while (!pid && fgets(line, sizeof line, status))
        if (strncmp(line, "NSpid:\t", 7) == 0)
            pid = strtol(strrchr(line, '\t'), NULL, 10);
    (void)fclose(status);
    return pid;
}

/* The process's pid in the caller's namespace, or 0 if it cannot be seen from there. */
int sim_visible_pid(const struct sim_record *record)
{
    if (record->pid_namespace == sim_pid_namespace())
        return record->pid;
    char self[32] = "";
    if (readlink("/proc/self", self, sizeof self - 1) < 0 || strtol(self, NULL, 10) != getpid())
        return 0; /* this /proc belongs to another namespace */
    DIR *proc = opendir("/proc");
    if (!proc)
        return 0;
    long pid = 0;
    for (struct dirent *entry = readdir(proc); entry && !pid; entry = readdir(proc))
        if (namespace_of(entry->d_name) == record->pid_namespace &&
            innermost_pid(entry->d_name) == record->pid)
            pid = strtol(entry->d_name, NULL, 10);
    closedir(proc);
    return (int)pid;
}
