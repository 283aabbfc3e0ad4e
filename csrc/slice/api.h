/* What Python sees of csrc/slice. cffi reads this file as it is, less the lines that begin with
 * "#i", "#e" or "#p", so it holds only plain declarations and integer constants. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HS_CARDS 16
#define HS_INDICES 64
#define HS_SLOTS 1024
#define HS_DEPTH 4
#define HS_FAILURES 16
#define HS_HOLDERS 4
#define HS_UUID 96
#define HS_NAME 16
#define HS_REASON 256
#define HS_PATH 4096
#define HS_LEASE_MAX_MS 10000

enum { HS_UNSTATED = -1 };
enum hs_kind { HS_CONTEXT, HS_ALLOCATIONS, HS_POOLS, HS_GRAPHS, HS_UNANNOUNCED, HS_KINDS };
enum hs_policy { HS_POLICY_DEFAULT, HS_POLICY_FORCE, HS_POLICY_DISABLE };
/* Where memory is charged. A process that has yet to choose, or is of release 0.1.0, shows AUTO. */
enum hs_memory_path { HS_MEMORY_AUTO, HS_MEMORY_KERNEL, HS_MEMORY_API };
enum hs_cause { HS_SLICE_FULL, HS_CARD_FULL, HS_CARD_DENIED };
enum hs_format { HS_FORMAT_HAMIPY, HS_FORMAT_1_2, HS_FORMAT_1_1, HS_FORMAT_SHIFTED, HS_FORMAT_0 };
enum hs_origin { HS_FROM_VARIABLE, HS_FROM_KAI, HS_FROM_SEARCH, HS_FROM_DEFAULT };
enum hs_limit { HS_MEMORY, HS_CORES, HS_LIMITS };
enum hs_mode { HS_MODE_UNSET, HS_ENFORCE, HS_AUDIT, HS_OFF };
enum hs_lease { HS_LEASE_CORES, HS_LEASE_GRACE, HS_LEASE_FEEDBACK };
/* The stages of a process that has opted in to parking, in their order. */
enum hs_stage {
    HS_NOT_OPTED_IN,
    HS_AWAKE,
    HS_PREPARING,
    HS_READY,
    HS_LEAVING,
    HS_PARKED,
    HS_WAITING,
    HS_RETURNING,
    HS_LOST
};
/* An order to park or to wake is a serial number times HS_ROUND, plus one of these. */
enum hs_verb { HS_NO_ORDER, HS_PARK, HS_AGREED, HS_REFUSED, HS_WAKE, HS_ROUND = 16 };
enum hs_feedback {
    HS_FEEDBACK_SET = 1,
    HS_FEEDBACK_BLOCK = 2,
    HS_FEEDBACK_SWITCH = 4,
    HS_FEEDBACK_YIELD = 8, /* wait while a process with a smaller rank has work on the card */
    HS_FEEDBACK_RANK = 256 /* times the rank, from 1 to 255 */
};

/* Every function that can fail returns -1 and fills one of these with a single line. */
struct hs_error {
    char text[640];
};

/* ---- The limit grammar. `name` only labels the error; 0 means no limit. */

int hs_parse_size(const char *name, const char *text, int64_t *bytes, struct hs_error *error);
int hs_parse_cores(const char *name, const char *text, int64_t *percent, struct hs_error *error);

/* ---- What a process is told about its slice. */

struct hs_stated {
    int64_t value;  /* HS_UNSTATED, 0 for none, or the limit */
    bool operators; /* it comes from the operator file */
};

/* What the node's operator has set for a slice. Stored in the cache file as it stands here. */
struct hs_orders {
    uint32_t modes[HS_LIMITS];
    uint32_t grace_mib, grace_ppm; /* the two add up */
};

struct hs_config {
    char cache[HS_PATH];
    enum hs_origin origin;
    bool kai_unusable; /* KAI's folder cannot be made, so the default file stands in */
    /* By _N. The last entry is the plain variable's, and serves every higher index. */
    struct hs_stated memory[HS_INDICES + 1];
    struct hs_stated cores[HS_INDICES + 1];
    char devices[HS_CARDS][HS_UUID]; /* the UUID that each _N names, if known */
    int device_count;
    bool exclusive; /* cards that are not listed are refused */
    bool by_plugin; /* that list is NVIDIA_VISIBLE_DEVICES, not HAMIPY_DEVICES */
    enum hs_policy policy;
    int priority; /* or HS_UNSTATED */
    int kernel_interval;
    int log_level;
    enum hs_memory_path memory_path;
    bool refuse_graphics;    /* or else Vulkan, OpenGL and video memory is only charged */
    bool parks;              /* it has opted in to parking */
    struct hs_orders orders; /* all zeros if the node has none for this slice */
};

/* A slice and those that it was started in, innermost first. */
struct hs_chain {
    int depth;
    struct hs_config level[HS_DEPTH];
};

/* `root` prefixes the fixed paths (operator file, pid 1, cache folders); "" for the real ones. */
int hs_config_load(char **environment, const char *root, struct hs_chain *chain,
                   struct hs_error *error);
/* False for a process that nothing places in a slice: no limit, and the default cache file. */
bool hs_config_names_slice(const struct hs_config *config);
/* The node's orders for this container, or for the slice of this cache file; or all zeros. */
struct hs_orders hs_orders_find(const char *root, const char *cache);
/* Whether a device plugin, or `hamipy docker-args`, has mounted the library in this container. */
bool hs_is_injected(const char *root);
/* Whether this is a container with /etc/ld.so.preload, so that its users trust each other. */
bool hs_is_one_tenant(const char *root);
/* Which entry of `memory` and `cores` is for the card with this UUID and NVML index, or -1 if the
 * slice was not given that card. */
int hs_config_position(const struct hs_config *config, const char *uuid, int number);
/* The host memory that this process's cgroups, and the machine, have left. */
uint64_t hs_host_room(const char *root);
/* Create the cache file and enter the limits of these cards, given in NVML's order. */
int hs_prepare(const struct hs_config *config, char **uuids, int count, struct hs_error *error);

/* ---- A copy of a cache file, in any format. The file is treated as hostile. */

struct hs_holder {
    int32_t pid;
    char name[HS_NAME];
    uint32_t spare;
    uint64_t bytes;
};

/* Stored in the cache file as it stands here. */
struct hs_failure {
    uint64_t number; /* from 1; 0 while it is being written */
    uint64_t time_ns;
    int32_t pid;
    char name[HS_NAME];
    char call[44];
    uint32_t card;
    uint32_t cause;
    uint64_t request; /* what the caller asked for */
    uint64_t cost;    /* what the card would have lost */
    uint64_t limit;
    uint64_t used;
    uint64_t by_kind[HS_KINDS];
    struct hs_holder holders[HS_HOLDERS];
};

/* Stored in the cache file as it stands here. Times are of CLOCK_MONOTONIC. */
struct hs_parking {
    uint64_t called_at;      /* the latest CUDA call of a process that has opted in */
    uint64_t help_until;     /* the coordinator tries until then to make the room that is wanted */
    uint64_t wakes, wake_ns; /* how many there have been, and how long the latest took */
};

struct hs_card_view {
    char uuid[HS_UUID];
    uint64_t limit, limit_ceiling, grace;
    uint64_t limit_stated; /* before any resize */
    uint64_t used, peak, wanted, refusals, queries, free_queries;
    uint64_t parked, room_awaited;
    uint64_t refused_at; /* the wall clock at the latest refusal that is kept */
    uint64_t waived, waived_ns;
    uint64_t busy_ns, throttled_ns, active_ns;
    uint64_t active_at, throttled_at; /* CLOCK_MONOTONIC */
    uint64_t busy_page; /* names the page through which it acts on a rank; 0 if it cannot */
    uint64_t by_kind[HS_KINDS];
    uint32_t cores, cores_ceiling, cores_stated, cores_lent, utilization;
    bool denied, estimated;
};

struct hs_use_view {
    uint64_t total, parked;
    uint64_t by_kind[HS_KINDS];
    uint64_t busy_ns;
    uint32_t utilization;
    bool estimated;
};

struct hs_process_view {
    int32_t pid, host_pid;
    uint64_t pid_namespace;
    char name[HS_NAME];
    enum hs_policy policy;
    bool meter_failed;
    bool started_off; /* so it is not counted, and no later mode reaches it */
    enum hs_memory_path memory_path;
    enum hs_stage stage;
    struct hs_use_view on[HS_CARDS];
};

struct hs_snapshot {
    enum hs_format format;
    enum hs_policy policy;
    int32_t priority, recent_kernel, utilization_switch;
    uint32_t feedback; /* the coordinator's lease, or 0 */
    uint64_t last_kernel_time;
    struct hs_orders orders;
    enum hs_mode modes[HS_LIMITS], chosen[HS_LIMITS]; /* in force, and from hs_choose_mode */
    char library[HS_NAME];                            /* its version, once a process has joined */
    struct hs_failure waived; /* what `enforce` would have refused at the highest use, if any */
    struct hs_parking parking;
    uint32_t park_order;
    char park_refusal[HS_REASON];
    int card_count, failure_count, process_count;
    struct hs_card_view cards[HS_CARDS];
    struct hs_failure failures[HS_FAILURES]; /* oldest first */
    struct hs_process_view processes[HS_SLOTS];
};

int hs_read(int fd, struct hs_snapshot *snapshot, struct hs_error *error);
/* The same without the failures, the processes and their sums, so at a fixed cost. */
int hs_read_head(int fd, struct hs_snapshot *snapshot, struct hs_error *error);

/* ---- Changes from outside the slice. These write in place and never map the file. */

/* Either limit may be HS_UNSTATED, to leave it as it is. */
int hs_resize(int fd, int card, int64_t memory, int64_t cores, struct hs_error *error);
/* The slice's own mode, which outranks the node's orders unless it is HS_MODE_UNSET. */
int hs_choose_mode(int fd, enum hs_limit limit, enum hs_mode mode, struct hs_error *error);
int hs_give_orders(int fd, const struct hs_orders *orders, struct hs_error *error);
/* Tell the slice's processes to park or to wake. They carry it out among themselves. */
int hs_order_parking(int fd, uint32_t order, struct hs_error *error);
/* Tell those that wait for room on a full card for how long to hope. */
int hs_offer_help(int fd, uint32_t duration_ms, struct hs_error *error);
/* Give back the disk blocks of a finished pod's slots. False if a process lives in the slice. One
 * that tries to join meanwhile is refused. */
bool hs_trim(int fd);
/* `value` is a percentage, MiB of grace, or hs_feedback bits; 0 ends the lease. */
int hs_lease(int fd, enum hs_lease what, int card, uint32_t value, uint32_t duration_ms,
             struct hs_error *error);
/* Store the two fields that HAMi's monitor stores. NULL leaves one as it is. */
int hs_write_feedback(int fd, const int32_t *recent_kernel, const int32_t *utilization_switch,
                      struct hs_error *error);
