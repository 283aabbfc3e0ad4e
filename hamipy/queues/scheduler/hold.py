"""Keeping room for a gang that small jobs would starve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hamipy.queues.scheduler.gang import Gang
from hamipy.queues.scheduler.room import Room, Seat

# Once this many younger jobs have started ahead of a job, room is kept for it.
OVERTAKES = 10


class Hold(NamedTuple):
    gang: Gang
    seats: list[Seat]
    room: Room
    """The gang on an empty machine, with only the pods that were started beside it. Whatever
    fits here cannot delay it beyond the end of the pods that were running before."""
    own_queue_only: bool
    """While its own queue is what stops it, other queues need not stand back."""

    def fits(self, room: Room) -> bool:
        """Whether the very seats that were kept are free."""
        room, queue = room.copy(), self.gang.queue
        for seat in self.seats:
            elsewhere = room.claims.get(seat.demand.claim, seat).slice != seat.slice
            if elsewhere or room.refusal(queue, seat.demand) or not room.takes(seat):
                return False
            room.add(queue, seat)
        return True


def keep_room(
    waiting: Sequence[Gang], running: Sequence[Gang], empty: Room, now: Room
) -> Hold | None:
    """For the oldest starving gang that could fit the empty machine and its queue."""
    for gang in waiting:
        if gang.job.wait.overtaken < OVERTAKES or gang.is_ready:
            continue
        room = empty.copy()
        for seat in gang.seats:
            room.add(gang.queue, seat)
        attempt = gang.attempt([room])
        if attempt.refusal:
            continue
        for seat in attempt.seats:
            room.add(gang.queue, seat)
        for other in running:
            for seat in other.seats:
                if other.job.pods[seat.position].beside == gang.job.number:
                    room.add(other.queue, seat)
        return Hold(gang, attempt.seats, room, _over_capability(gang, attempt.seats, now.copy()))
    return None


def _over_capability(gang: Gang, seats: Sequence[Seat], room: Room) -> bool:
    for seat in seats:
        if (refusal := room.refusal(gang.queue, seat.demand)) and refusal.by == "capability":
            return True
        room.add(gang.queue, seat)
    return False
