/* What hamipy.sim calls: make a machine, read its ground truth, and disturb it. */
#include "sim/schedule.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIND_NAME(name) #name,
static const char *const kind_names[] = {SIM_KINDS(KIND_NAME)};

#define PRINT(...) (void)fprintf(out, __VA_ARGS__)

SIM_EXPORT bool sim_control_check(char **env, char *error)
{
    struct sim_machine_settings machine;
    struct sim_process_settings own;
    sim_default_settings(&machine, &own);
    return sim_read_machine_settings(&machine, env, error) &&
           sim_read_process_settings(&own, env, error);
}

SIM_EXPORT struct sim *sim_control_open(const char *path, char **env, char *error)
{
    struct sim *sim = calloc(1, sizeof *sim);
    if (sim && sim_open(sim, path, env, error))
        return sim;
    free(sim);
    return NULL;
}

SIM_EXPORT void sim_control_close(struct sim *sim)
{
    sim_close(sim);
    free(sim);
}

static void print_usage(FILE *out, struct sim *sim, const struct sim_record *record, int card,
                        struct sim_plan *plan)
{
    const struct sim_usage *usage = sim_usage(sim, record, card);
    const struct sim_runner *runner = sim_find_runner(plan, record->serial);
    const struct sim_lane *lane = &sim->state->cards[card].lanes[record->slot];
    int64_t progress = runner ? runner->progress : usage->progress;
    int64_t launched = usage->launched;
    int64_t unfinished = usage->dropped;
    if (lane->owner == record->serial)
        unfinished = sim_unfinished(lane, progress);
    bool holds = sim_holds_memory(sim, record->serial);

    PRINT("{\"bytes\":{");
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        int64_t bytes = usage->bytes[kind];
        if (kind == KIND_GRAPHICS)
            bytes += sim_outside_graphics(sim, card, record->serial);
        PRINT("%s\"%s\":%" PRId64, kind ? "," : "", kind_names[kind], holds ? bytes : 0);
    }
    PRINT("},\"imported\":%" PRId64 ",\"peak\":%" PRId64 ",\"busy_ns\":%" PRId64
          ",\"launched\":%" PRId64 ",\"kernels\":%" PRId64 "}",
          holds ? usage->imported : 0, usage->peak,
          progress + (runner ? runner->waited : usage->waited), launched,
          sim_max(0, launched - unfinished));
}

static void print_record(FILE *out, struct sim *sim, const struct sim_record *record,
                         struct sim_plan *plans)
{
    bool alive = sim_alive(sim, record->serial);
    int pid = alive ? sim_visible_pid(record) : 0;
    PRINT("{\"serial\":%" PRIu64 ",\"cuda\":%s,\"alive\":%s,\"pid\":%d,\"inner_pid\":%d,"
          "\"host_pid\":%d,\"namespace\":%" PRIu64 ",\"stale_uses\":%" PRId64
          ",\"invalidated_captures\":%" PRId64 ",\"calls\":{",
          record->serial, record->library == SIM_CUDA ? "true" : "false", alive ? "true" : "false",
          pid ? pid : record->pid, record->pid, record->host_pid, record->pid_namespace,
          record->stale_uses, record->invalidated_captures);
    for (int i = 0, printed = 0; i < SIM_FUNCTIONS; i++)
        if (record->calls[i])
            PRINT("%s\"%s\":%" PRIu64, printed++ ? "," : "", sim->state->names[record->library][i],
                  record->calls[i]);
    PRINT("},\"cards\":[");
    for (int card = 0; record->library == SIM_CUDA && card < sim->state->machine.cards; card++) {
        PRINT("%s", card ? "," : "");
        print_usage(out, sim, record, card, &plans[card]);
    }
    PRINT("]}");
}

static void print_truth(FILE *out, struct sim *sim, struct sim_plan *plans)
{
    const struct sim_machine_settings *machine = &sim->state->machine;
    for (uint32_t slot = 0; slot < sim->state->slots_used; slot++)
        sim_alive(sim, sim->state->slots[slot]);
    for (int card = 0; card < machine->cards; card++)
        sim_read_plan(sim, card, &plans[card]);
    PRINT("{\"now_ns\":%" PRId64 ",\"cards\":[", plans[0].now);
    for (int card = 0; card < machine->cards; card++) {
        unsigned char bytes[16];
        char uuid[41];
        sim_uuid(card, false, bytes, uuid);
        PRINT("%s{\"uuid\":\"%s\",\"total\":%" PRId64 ",\"reserved\":%" PRId64 ",\"used\":%" PRId64
              ",\"busy_ns\":%" PRId64 "}",
              card ? "," : "", uuid, sim_total(machine, card), machine->reserved,
              sim_used(sim, card), plans[card].busy);
    }
    PRINT("],\"records\":[");
    for (uint64_t i = 0, printed = 0; i < SIM_RECORDS && i <= sim->state->serials; i++)
        if (sim->state->records[i].serial) {
            PRINT("%s", printed++ ? "," : "");
            print_record(out, sim, &sim->state->records[i], plans);
        }
    PRINT("]}");
}

/* JSON, to be given to sim_control_free. */
SIM_EXPORT char *sim_control_truth(struct sim *sim)
{
    char *text = NULL;
    size_t size;
    struct sim_plan *plans = calloc(SIM_CARDS, sizeof *plans);
    FILE *out = plans ? open_memstream(&text, &size) : NULL;
    if (out) {
        print_truth(out, sim, plans);
        (void)fclose(out);
    }
    free(plans);
    return text;
}

SIM_EXPORT void sim_control_free(char *text)
{
    free(text);
}

/* Returns the rule's index, or -1 if there is no room. */
SIM_EXPORT int sim_control_add_rule(struct sim *sim, const char *pattern, int pid, int code,
                                    int64_t delay, bool late, int64_t after, int64_t times)
{
    struct sim_state *state = sim->state;
    for (int i = 0; i < SIM_RULES; i++) {
        uint64_t bit = (uint64_t)1 << i;
        if (atomic_fetch_or(&state->rules_claimed, bit) & bit)
            continue;
        state->rules[i] = (struct sim_rule){"", pid, code, late, delay, after, times, 0};
        strncpy(state->rules[i].pattern, pattern, SIM_NAME_SIZE - 1);
        state->rules_active |= bit;
        state->rules_epoch++;
        return i;
    }
    return -1;
}

SIM_EXPORT int64_t sim_control_rule_hits(const struct sim *sim, int index)
{
    const struct sim_rule *rule = &sim->state->rules[index];
    return sim_max(0, sim_min(rule->seen - rule->after, rule->times));
}

SIM_EXPORT void sim_control_drop_rule(struct sim *sim, int index)
{
    sim->state->rules_active &= ~((uint64_t)1 << index);
    sim->state->rules_epoch++;
    sim->state->rules_claimed &= ~((uint64_t)1 << index);
}

static uint64_t serial_of(struct sim *sim, int pid)
{
    for (uint32_t slot = 0; pid && slot < sim->state->slots_used; slot++) {
        const struct sim_record *record = sim_record(sim, sim->state->slots[slot]);
        if (record && sim_alive(sim, record->serial) && sim_visible_pid(record) == pid)
            return record->serial;
    }
    return 0;
}

SIM_EXPORT void sim_control_release(struct sim *sim, int index, uint64_t id)
{
    struct sim_card *card = &sim->state->cards[index];
    for (uint32_t i = 0; i < card->objects_used; i++)
        if (card->objects[i].id == id)
            sim_drop_object(sim, &card->objects[i], id);
}

/* Takes memory on behalf of something that is not a CUDA call. Returns its id, or 0 if full. */
SIM_EXPORT uint64_t sim_control_hold(struct sim *sim, int card, int64_t bytes, int pid,
                                     bool graphics)
{
    const struct sim_machine_settings *machine = &sim->state->machine;
    const struct sim_object object = {.held = (uint64_t)bytes,
                                      .creator = graphics ? serial_of(sim, pid) : 0,
                                      .type = graphics ? OBJECT_GRAPHICS : OBJECT_NEIGHBOUR,
                                      .pid = pid};
    int64_t room = sim_total(machine, card) - machine->reserved;
    uint64_t id = sim_new_serial(sim);
    int fd = sim_reopen(sim);
    if (fd < 0)
        return 0;
    bool added = bytes <= room - sim_used(sim, card) && sim_lock(fd, id, F_RDLCK) &&
                 sim_add_object(sim, card, id, &object) >= 0;
    close(fd);
    sim->state->cards[card].ticket++;
    if (added && sim_used(sim, card) <= room)
        return id;
    sim_control_release(sim, card, id);
    return 0;
}
