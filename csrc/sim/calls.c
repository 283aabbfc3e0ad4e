#include "sim/calls.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* Microseconds. These are orders of magnitude, not measurements. */
static const char realistic_costs[] =
    "cuLaunch*:4,cuGraphLaunch:8,cuStreamQuery:1,cuEventQuery:1,cuEventRecord*:1.5,"
    "cuStreamSynchronize:1.5,cuCtxSynchronize:1.5,cuEventSynchronize:1.5,cuMemAlloc:100,"
    "cuMemFree:100,cuMemCreate:50,cuMemRelease:50,cuMemAlloc*Async:1.5,cuMemFreeAsync:1.5,"
    "cuMemGetInfo:20,nvmlDeviceGet*Processes:500,nvmlDeviceGet*Utilization*:500";

static struct sim_rule own_rules[SIM_RULES];
static int own_count;

size_t sim_base_length(const char *symbol)
{
    return strcspn(symbol, "_");
}

static bool matches(const struct sim_rule *rule, const char *symbol)
{
    char base[SIM_NAME_SIZE];
    (void)snprintf(base, sizeof base, "%.*s", (int)sim_base_length(symbol), symbol);
    return fnmatch(rule->pattern, symbol, 0) == 0 || fnmatch(rule->pattern, base, 0) == 0;
}

static uint64_t matching(const struct sim_rule *rules, uint64_t candidates, const char *symbol)
{
    uint64_t found = 0;
    for (; candidates; candidates &= candidates - 1)
        if (matches(&rules[__builtin_ctzll(candidates)], symbol))
            found |= candidates & -candidates;
    return found;
}

static bool parse_field(const char **text, int64_t unit, int64_t *value)
{
    if (**text != ':')
        return false;
    ++*text;
    return sim_parse_number(text, unit, value);
}

/* NAME:CODE[:AFTER[:TIMES]] for a failure, NAME:MICROSECONDS[:AFTER[:TIMES]] for a delay. */
static bool parse_rules(const char *text, bool delay)
{
    while (text && *text) {
        size_t length = strcspn(text, ":");
        if (own_count == SIM_RULES - 1 || length >= SIM_NAME_SIZE)
            return false;
        struct sim_rule *rule = &own_rules[own_count++];
        int64_t value;
        *rule = (struct sim_rule){.times = SIM_NEVER};
        memcpy(rule->pattern, text, length);
        text += length;
        if (!parse_field(&text, delay ? MICROSECOND : 1, &value) ||
            (*text == ':' && !parse_field(&text, 1, &rule->after)) ||
            (*text == ':' && !parse_field(&text, 1, &rule->times)) || (*text && *text != ','))
            return false;
        text += *text == ',';
        rule->delay = delay ? value : 0;
        rule->code = delay ? 0 : (int32_t)value;
    }
    return true;
}

bool sim_start(struct sim *sim, enum sim_library library, char *error)
{
    own_count = 0;
    /* Variable HAMIPY_SIM_FAIL, HAMIPY_SIM_DELAY: Calls that fail or sleep in this process, as
     * `NAME:CODE[:AFTER[:TIMES]],...` and `NAME:MICROSECONDS[:AFTER[:TIMES]],...`. */
    if (!parse_rules(getenv("HAMIPY_SIM_FAIL"), false))
        return sim_error(error, "HAMIPY_SIM_FAIL must be NAME:CODE[:AFTER[:TIMES]],...");
    if (!parse_rules(getenv("HAMIPY_SIM_DELAY"), true) ||
        !parse_rules(sim->settings.realistic_costs ? realistic_costs : NULL, true))
        return sim_error(error, "HAMIPY_SIM_DELAY must be NAME:MICROSECONDS[:AFTER[:TIMES]],...");
    int counters = 0;
    for (struct sim_entry *entry = __start_sim_entries; entry < __stop_sim_entries; entry++) {
        entry->own_rules = matching(own_rules, ((uint64_t)1 << own_count) - 1, entry->name);
        if (entry->uncounted)
            continue;
        if (counters == SIM_FUNCTIONS)
            return sim_error(error, "the library counts more than SIM_FUNCTIONS entry points");
        entry->counter = counters++;
        char *name = sim->state->names[library][entry->counter];
        if (strncmp(name, entry->name, SIM_NAME_SIZE - 1) != 0)
            strncpy(name, entry->name, SIM_NAME_SIZE - 1);
    }
    return sim_join(sim, library, error);
}

void sim_log_unmodelled(const struct sim *sim, struct sim_entry *entry)
{
    if (sim->settings.log_unmodelled && !atomic_exchange(&entry->logged, true))
        (void)fprintf(stderr, "hamipy simulator: %s is not modelled, and returns NOT_SUPPORTED\n",
                      entry->name);
}

void sim_sleep_until(int64_t deadline, int64_t spin)
{
    int64_t wake = deadline - spin;
    if (wake > sim_now()) {
        /* The caller's slack is put back, so that its own sleeps stay as coarse as they were. */
        const struct timespec at = {wake / (1000 * MILLISECOND), wake % (1000 * MILLISECOND)};
        int slack = prctl(PR_GET_TIMERSLACK);
        prctl(PR_SET_TIMERSLACK, 1L);
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL) == EINTR) {
        }
        prctl(PR_SET_TIMERSLACK, (long)slack);
    }
    while (sim_now() < deadline) {
    }
}

static int apply(const struct sim *sim, struct sim_rule *rules, uint64_t chosen, bool late)
{
    int code = 0;
    for (; chosen; chosen &= chosen - 1) {
        struct sim_rule *rule = &rules[__builtin_ctzll(chosen)];
        if (rule->late != late || (rule->pid && rule->pid != sim->self->pid))
            continue;
        int64_t turn = atomic_fetch_add(&rule->seen, 1) - rule->after;
        if (turn < 0 || turn >= rule->times)
            continue;
        if (rule->delay)
            sim_sleep_until(sim_now() + rule->delay, sim->settings.spin);
        if (!code)
            code = rule->code;
    }
    return code;
}

int sim_obey(struct sim *sim, struct sim_entry *entry, bool late)
{
    struct sim_state *state = sim->state;
    uint64_t epoch = state->rules_epoch;
    if (entry->epoch != epoch) {
        entry->shared_rules = matching(state->rules, state->rules_active, entry->name);
        entry->epoch = epoch;
    }
    int own = apply(sim, own_rules, entry->own_rules, late);
    int shared = apply(sim, state->rules, entry->shared_rules & state->rules_active, late);
    return own ? own : shared;
}
