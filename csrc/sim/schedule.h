/* Round-robin turns on a card, worked out after the fact by whoever asks.
 *
 * The current plan is never changed in place. A process copies it, brings the copy up to now,
 * adds its work, and publishes the copy with one compare-and-swap; an observer only copies.
 */
#ifndef SIM_SCHEDULE_H
#define SIM_SCHEDULE_H

#include "sim/state.h"

/* Copies the card's plan and brings it up to now. Returns the head that it was copied from. */
uint64_t sim_read_plan(const struct sim *sim, int card, struct sim_plan *plan);

/* The same, into the spare one of this process's two plans. */
struct sim_plan *sim_draft_plan(const struct sim *sim, int card, uint64_t *head);

/* False if somebody else published first. */
bool sim_publish_plan(const struct sim *sim, int card, const struct sim_plan *plan, uint64_t head);

struct sim_runner *sim_find_runner(struct sim_plan *plan, uint64_t serial);

/* Puts this process at the back of the run queue. Null if that is full. */
struct sim_runner *sim_add_runner(const struct sim *sim, int card, struct sim_plan *plan);

/* Whether this process will reach `progress` by `time` if nothing changes. Lowers `time` to when
 * it will, or to when it is worth asking again. */
bool sim_predict(const struct sim *sim, int card, int64_t progress, int64_t *time);

/* When this process reached `progress`, or 0 if that has been forgotten. */
int64_t sim_reached_at(const struct sim *sim, int card, const struct sim_plan *plan,
                       int64_t progress);

/* Notices runners that have died. It takes a system call for each. */
void sim_roll_call(struct sim *sim, const struct sim_plan *plan);

/* Kernels in a lane's recent launches that end after `progress`. */
int64_t sim_unfinished(const struct sim_lane *lane, int64_t progress);

#endif
