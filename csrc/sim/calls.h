/* What every entry point of both libraries does first: count the call, and obey injected rules. */
#ifndef SIM_CALLS_H
#define SIM_CALLS_H

#include "sim/state.h"

struct sim_entry {
    const char *name;
    size_t base_length;
    void *function;
    int since;
    int counter; /* its place in a process's `calls`, unless it is `uncounted` */
    bool uncounted;
    atomic_bool logged;
    _Atomic uint64_t epoch, shared_rules; /* which rules matched at that epoch */
    uint64_t own_rules;
};

/* The linker gathers the entries of a library into one array. */
#define SIM_ENTRY(symbol, ...)                                                                     \
    static struct sim_entry entry_##symbol                                                         \
        __attribute__((section("sim_entries"), used, aligned(8))) = {.name = #symbol, __VA_ARGS__}

/* Exports a function that is not modelled. It reads no argument, so any prototype suits it. */
#define SIM_STUB(symbol, ...)                                                                      \
    SIM_EXPORT int symbol(void);                                                                   \
    SIM_ENTRY(symbol, __VA_ARGS__);                                                                \
    int symbol(void)                                                                               \
    {                                                                                              \
        return sim_not_supported(&entry_##symbol);                                                 \
    }

/* Each library has its own, which gives its own code. */
int sim_not_supported(struct sim_entry *entry);
void sim_log_unmodelled(const struct sim *sim, struct sim_entry *entry);

extern struct sim_entry __start_sim_entries[] __attribute__((weak, visibility("hidden")));
extern struct sim_entry __stop_sim_entries[] __attribute__((weak, visibility("hidden")));

/* Joins the machine, publishes the entries' names, and reads this process's own rules. */
bool sim_start(struct sim *sim, enum sim_library library, char *error);

/* Delays as the rules say, and returns the code that the call must fail with, or 0. */
int sim_obey(struct sim *sim, struct sim_entry *entry, bool late);

/* The length of a symbol's name without its version and stream suffixes. */
size_t sim_base_length(const char *symbol);

/* Sleeps until `spin` before the deadline, and spins for the rest. */
void sim_sleep_until(int64_t deadline, int64_t spin);

static inline bool sim_has_rules(const struct sim *sim, const struct sim_entry *entry)
{
    return __builtin_expect(entry->own_rules || sim->state->rules_active, 0);
}

static inline int sim_enter(struct sim *sim, struct sim_entry *entry)
{
    if (!entry->uncounted)
        atomic_fetch_add_explicit(&sim->self->calls[entry->counter], 1, memory_order_relaxed);
    return sim_has_rules(sim, entry) ? sim_obey(sim, entry, false) : 0;
}

static inline void sim_leave(struct sim *sim, struct sim_entry *entry)
{
    if (sim_has_rules(sim, entry))
        sim_obey(sim, entry, true);
}

#endif
