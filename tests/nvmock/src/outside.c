/* With state/, this is a library of its own, which hooks nothing. It serves one call at a time. */
#include "state/state.h"

EXPORT void nvmock_create(const char *folder, unsigned cards)
{
    state_attach(folder);
    state_format(cards);
    state_detach();
}

static void report(FILE *out)
{
    for (uint32_t gpu = 0; gpu < state->gpus; gpu++)
        fprintf(out, "card " UUID_FORMAT " %lu %lu %lu\n", gpu + 1, CARD_HEAP,
                state->video[gpu].used, state->video[gpu].peak);
    for (uint32_t index = 1; index <= state->last_process; index++) {
        const struct process *process = &state->processes[index];
        fprintf(out, "process %d %d", process->pid, process_alive(process));
        for (uint32_t gpu = 0; gpu < state->gpus; gpu++)
            fprintf(out, " %lu %lu %lu", process->video[gpu].used, process->video[gpu].peak,
                    process->gpu_ns[gpu]);
        fprintf(out, "\n");
    }
}

/* The ledger as text, valid until the next call; NULL if the lock is not had in that time. */
EXPORT const char *nvmock_report(const char *folder, unsigned seconds)
{
    static char *text;
    static size_t size;
    state_attach(folder);
    bool locked = state_lock(seconds);
    if (locked) {
        free(text);
        FILE *out = open_memstream(&text, &size);
        if (!out)
            die("the host is out of memory");
        reap();
        report(out);
        state_unlock();
        fclose(out);
    }
    state_detach();
    return locked ? text : NULL;
}
