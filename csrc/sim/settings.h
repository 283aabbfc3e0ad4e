/* The simulator's settings. Each is read from HAMIPY_SIM_<NAME>. The manual's table of them is made
 * from this file, so the comment above each one is written for users, in whole sentences. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define MICROSECOND ((int64_t)1000)
#define MILLISECOND ((int64_t)1000000)

/* The header and the records of a state file have room for SIM_FIRST_CARDS, as in release 0.1.0. */
enum { SIM_FIRST_CARDS = 16, SIM_CARDS = 48, SIM_ERROR_SIZE = 512 };
enum { SIM_COPY_GBPS = 500 };
enum { PIDS_CONTAINER, PIDS_HOST, PIDS_MIXED };
enum { NVML_FULL, NVML_GB10, NVML_MIG, NVML_UNSUPPORTED, NVML_ABSENT };

// clang-format off
/* NUMBER(field, name, unit, default, least, most), with the last three in `unit`s.
 * CHOICE(name, words) stores the index of a word. The first is the default.
 * FLAG(name, default) stores 0 or 1.
 * CARDS_SETTING(name, default) has its own code in settings.c, and is listed only for the manual.
 * RETIRED(name, default) is never read. It keeps its place, so that a release's state file opens.
 * `copy_speed`, in bytes a microsecond, and `log_unmodelled` have such places: a file of release
 * 0.1.0 has 0 or 1 there. */
#define CARDS_SETTING(name, initial)

#define SIM_MACHINE_SETTINGS(NUMBER, CHOICE, FLAG) \
    /* The size of each card in MiB, as a list of up to 16 with commas between them. The order is
     * that of NVML and of the PCI bus. */ \
    CARDS_SETTING("cards", "8192") \
    /* The number of cards in all, up to 48. The added cards have the last size in `cards`, and
     * follow the listed cards in CUDA's order. */ \
    CARDS_SETTING("card_count", "as many as `cards` lists") \
    /* The index in `cards` of the card behind each CUDA ordinal. `CUDA_DEVICE_ORDER=PCI_BUS_ID`
     * overrides it, and `CUDA_VISIBLE_DEVICES` applies after it. */ \
    CARDS_SETTING("cuda_order", "0,1,...") \
    /* The size of a page of GPU memory. It must be a power of two. */ \
    NUMBER(page, "page_kib", KIB, 2048, 64, 32768) \
    /* The memory that the driver keeps on each card. It is missing from the total that CUDA
     * reports. */ \
    NUMBER(reserved, "reserved_mib", MIB, 0, 0, 1 << 20) \
    /* The number of multiprocessors on a card. It sets how much memory a larger stack takes. */ \
    NUMBER(sms, "sms", 1, 82, 1, 1024) \
    /* The number of threads that one multiprocessor holds. Each of them gets a stack. */ \
    NUMBER(threads_per_sm, "threads_per_sm", 1, 1536, 1024, 4096) \
    /* How long the memory of a dead process stays on the card. */ \
    NUMBER(exit_delay, "exit_delay_ms", MILLISECOND, 0, 0, 600000) \
    /* How long a process keeps the card while another one is waiting for it. */ \
    NUMBER(turn, "turn_us", MICROSECOND, 2000, 10, 1000000) \
    /* The time that is lost when the card passes from one process to another. */ \
    NUMBER(switch_cost, "switch_us", MICROSECOND, 0, 0, 1000000) \
    /* The period at which NVML samples utilization. */ \
    NUMBER(sample, "sample_ms", MILLISECOND, 167, 1, 10000)

#define SIM_PROCESS_SETTINGS(NUMBER, CHOICE, FLAG, RETIRED) \
    /* The CUDA version of the driver, such as 12020 for 12.2. `cuGetProcAddress` lacks newer
     * functions, although `dlsym` still finds them, and stream capture follows that version's
     * rules. At 99000 the driver offers an invented `cuMemAlloc_v3(size, flags, &pointer)`. */ \
    NUMBER(driver_version, "driver_version", 1, 13050, 11000, 99000) \
    RETIRED(resolver_differs, 0) \
    /* The value of a destroyed handle is given out again, as the real libcuda does. Turn it off to
     * have every use of a destroyed handle counted in `stale_uses`. */ \
    FLAG(reuse_handles, 1) \
    /* The 32-bit allocation functions work. Otherwise they return `INVALID_CONTEXT`, as the real
     * libcuda's do in a primary context. They may work in a context from the first `cuCtxCreate`,
     * which the mock cannot make. */ \
    FLAG(legacy_abi_works, 0) \
    /* A forked child keeps the memory of its dead parent on the card. */ \
    FLAG(fork_keeps_memory, 0) \
    /* The memory that each context takes. */ \
    NUMBER(context, "context_mib", MIB, 256, 0, 1 << 20) \
    /* The memory that each green context takes. */ \
    NUMBER(green_context, "green_context_mib", MIB, 0, 0, 1 << 20) \
    /* The memory that each created stream takes. */ \
    NUMBER(stream, "stream_mib", MIB, 0, 0, 1 << 20) \
    /* The memory that each loaded module takes. */ \
    NUMBER(module, "module_mib", MIB, 0, 0, 1 << 20) \
    /* The memory that each kernel function takes when it is looked up, or else when it is first
     * launched. */ \
    NUMBER(lazy_load, "lazy_load_mib", MIB, 0, 0, 1 << 20) \
    RETIRED(loads_at_launch, 1) \
    /* The stack that every kernel needs for each thread. The first KiB is part of the context. */ \
    NUMBER(stack, "stack_kib", KIB, 1, 0, 512) \
    /* The graphics memory that comes with each context. */ \
    NUMBER(graphics, "graphics_mib", MIB, 0, 0, 1 << 20) \
    RETIRED(limits_shrink, 1) \
    RETIRED(reset_revives_on_use, 0) \
    RETIRED(primary_handle_changes, 0) \
    RETIRED(small_share, 1) \
    RETIRED(small_arrays_share, 1) \
    /* The pitch of a pitched allocation is a multiple of this. */ \
    NUMBER(pitch, "pitch_bytes", 1, 512, 16, 65536) \
    /* Managed memory is on the card as soon as it is allocated. Otherwise it moves there when it is
     * prefetched, copied to or set. */ \
    FLAG(managed_eager, 0) \
    /* Memory pools grow and shrink in steps of this size. */ \
    NUMBER(pool_step, "pool_step_mib", MIB, 32, 1, 4096) \
    /* The speed of copies and memsets within a card, in GB/s. */ \
    NUMBER(copy_speed, "device_copy_gbps", 1000, SIM_COPY_GBPS, 1, 100000) \
    RETIRED(pool_trim_needs_sync, 0) \
    /* The first call of each function that the simulator does not model prints the function's name
     * to standard error. */ \
    FLAG(log_unmodelled, 0) \
    RETIRED(reclaim_pools, 1) \
    RETIRED(async_free, 0) \
    /* Multicast bindings and array mappings keep their memory alive after it is released. */ \
    FLAG(binding_holds_memory, 1) \
    RETIRED(graph_memory_at_instantiate, 0) \
    /* What NVML can tell. With `full` it tells everything, and with `gb10` it has no memory
     * figures. With `mig` each card has one instance, there is no utilization, and the parent card
     * tells nothing. With `unsupported` there are no memory figures, processes or utilization. With
     * `absent`, `nvmlInit` fails. */ \
    CHOICE(nvml, "full|gb10|mig|unsupported|absent") \
    /* How NVML names processes. With `container` it uses the caller's pids and leaves out other
     * containers. With `host` it lists every process under its `host_pid`. With `mixed` it lists
     * the caller's pids with 0 bytes, and uses `host_pid` in utilization samples. */ \
    CHOICE(nvml_pids, "container|host|mixed") \
    /* NVML lists the id of the thread that called `cuInit` in place of the process's. */ \
    FLAG(nvml_lists_thread, 0) \
    /* NVML counts managed memory in a process's figure. */ \
    FLAG(nvml_counts_managed, 0) \
    /* NVML counts memory that a process has imported from another in its figure. */ \
    FLAG(nvml_counts_imported, 0) \
    /* Every third utilization sample has an impossible value. */ \
    FLAG(nvml_bad_samples, 0) \
    /* A number that stands in for a pid namespace. Unless it is 0, NVML shows a process only those
     * with the same number. */ \
    NUMBER(container, "container", 1, 0, 0, 1 << 30) \
    /* The pid of this process on the host. With 0, one is made up, from 3000001 upward. */ \
    NUMBER(host_pid, "host_pid", 1, 0, 0, 1 << 30) \
    /* The GPU time that an ordinary kernel takes. */ \
    NUMBER(kernel, "kernel_us", MICROSECOND, 4, 0, 60000000) \
    /* The number of launches that a stream holds before the next launch has to wait. */ \
    NUMBER(queue_depth, "queue_depth", 1, 1024, 1, 1024) \
    /* A wait for the card sleeps until this long before its end, and spins for the rest. */ \
    NUMBER(spin, "spin_us", MICROSECOND, 60, 0, 1000000) \
    RETIRED(legacy_query_covers_blocking, 1) \
    RETIRED(free_waits, 1) \
    RETIRED(capture_unsafe, 0) \
    /* Calls take time, such as 4 microseconds for a launch and 100 for `cuMemAlloc`. These times
     * are guesses. */ \
    FLAG(realistic_costs, 0)
// clang-format on

#define SIM_NUMBER_FIELD(field, ...) int64_t field;
#define SIM_RETIRED_FIELD(field, ...) int64_t retired_##field;

/* Fixed when the state file is made. */
struct sim_machine_settings {
    int64_t cards;
    int64_t total[SIM_FIRST_CARDS];
    int64_t cuda_order[SIM_FIRST_CARDS];
    SIM_MACHINE_SETTINGS(SIM_NUMBER_FIELD, SIM_NUMBER_FIELD, SIM_NUMBER_FIELD)
};

/* Later cards are of the same size as the last of the first ones. */
static inline int64_t sim_total(const struct sim_machine_settings *machine, int card)
{
    return machine->total[card < SIM_FIRST_CARDS ? card : SIM_FIRST_CARDS - 1];
}

/* The state file holds their defaults, and a process's environment overrides those. */
struct sim_process_settings {
    SIM_PROCESS_SETTINGS(SIM_NUMBER_FIELD, SIM_NUMBER_FIELD, SIM_NUMBER_FIELD, SIM_RETIRED_FIELD)
};

void sim_default_settings(struct sim_machine_settings *machine, struct sim_process_settings *own);

/* These read "NAME=value" strings. On failure they write the reason to `error`. */
bool sim_read_machine_settings(struct sim_machine_settings *settings, char **env, char *error);
bool sim_read_process_settings(struct sim_process_settings *settings, char **env, char *error);

/* Reads a decimal number of `unit`s, whatever the locale, and moves `text` past it. */
bool sim_parse_number(const char **text, int64_t unit, int64_t *value);

/* Formats into an error buffer of SIM_ERROR_SIZE bytes, and returns false. */
bool sim_error(char *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
