"""Placing the pods of one job: enough of them to reach its minimum, or none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hamipy.queues.model import LIVE, READY, Job
from hamipy.queues.scheduler.quota import Refusal
from hamipy.queues.scheduler.room import Room, Seat, choose_cards


class Attempt(NamedTuple):
    seats: list[Seat]
    """Found for its pods; of no use if there is a refusal."""
    refusal: Refusal | None = None
    refused: int = 0
    """The position of the pod that met the refusal."""


class Gang:
    """A job as one pass sees it."""

    __slots__ = ("is_ready", "job", "minimums", "pending", "queue", "ready", "releasing", "seats")

    def __init__(self, job: Job) -> None:
        self.job, self.queue = job, job.spec.queue
        self.minimums = job.spec.task_minimums()
        self.ready = [0] * len(self.minimums)
        self.pending: list[list[int]] = [[] for _ in self.minimums]
        self.seats: list[Seat] = []
        self.releasing: list[Seat] = []
        for position, pod in enumerate(job.pods):
            if pod.state == "Pending":
                self.pending[pod.task].append(position)
                continue
            self.ready[pod.task] += pod.state in READY
            if pod.state in LIVE or pod.state == "Releasing":
                seat = Seat(position, job.demand(position), pod.grants, pod.slice)
                (self.seats if pod.state in LIVE else self.releasing).append(seat)
        self.is_ready = self.suffices(self.ready)

    def suffices(self, ready: Sequence[int]) -> bool:
        return sum(ready) >= self.job.spec.min_available and all(
            map(int.__ge__, ready, self.minimums)
        )

    def seat(self, seats: Sequence[Seat]) -> None:
        for seat in seats:
            task = self.job.pods[seat.position].task
            self.pending[task].remove(seat.position)
            self.ready[task] += 1
        self.seats += seats
        self.is_ready = self.suffices(self.ready)

    def unseat(self, seat: Seat) -> None:
        self.seats.remove(seat)
        self.ready[self.job.pods[seat.position].task] -= 1
        self.is_ready = self.suffices(self.ready)

    def attempt(self, rooms: Sequence[Room]) -> Attempt:
        """Seat the pods that the minimum lacks or, if none, one more. Rooms are left as found."""
        seats: list[Seat] = []
        try:
            return self._fill(rooms, seats)
        finally:
            for room in rooms:
                for seat in seats:
                    room.remove(self.queue, seat)

    def _fill(self, rooms: Sequence[Room], seats: list[Seat]) -> Attempt:
        ready, placed = self.ready.copy(), [0] * len(self.ready)
        open_tasks = [task for task, pending in enumerate(self.pending) if pending]
        failure, spec = None, self.job.spec
        while open_tasks:
            # Task minimums first, so that spare replicas cannot crowd them out.
            task = open_tasks[0]
            if len(open_tasks) > 1 or spec.tasks[task].after:
                turns = [
                    (ready[n] >= self.minimums[n], -spec.tasks[n].priority, placed[n], n)
                    for n in open_tasks
                    if spec.may_start(n, ready)
                ]
                if not turns:
                    break
                task = min(turns)[-1]
            position = self.pending[task][placed[task]]
            found = self._find(rooms, position, seats)
            if isinstance(found, Refusal):
                failure = Attempt(seats, found, position)
                open_tasks.remove(task)
                continue
            seats.append(found)
            for room in rooms:
                room.add(self.queue, found)
            ready[task] += 1
            placed[task] += 1
            if self.suffices(ready):
                return Attempt(seats)
            if placed[task] == len(self.pending[task]):
                open_tasks.remove(task)
        return failure or Attempt(seats, Refusal("node", "pods"))

    def _find(self, rooms: Sequence[Room], position: int, found: list[Seat]) -> Seat | Refusal:
        job, demand = self.job, self.job.demand(position)
        for room in rooms:
            if refusal := room.refusal(self.queue, demand):
                return refusal
        if not demand.gpu:
            return Seat(position, demand, (), "")
        for room in rooms:
            if shared := room.claims.get(demand.claim):
                seat = shared._replace(position=position, demand=demand)
                fits = all(grant.uuid in room.index for grant in seat.grants)
                fits = fits and all(other.takes(seat) for other in rooms)
                return seat if fits else Refusal("node", demand.gpu.resource)
        siblings = self.seats + found if demand.gpu.apart else ()
        taken = [grant.uuid for seat in siblings for grant in seat.grants]
        grants = choose_cards(rooms, (demand.gpu, *demand.more), taken)
        if isinstance(grants, Refusal):
            return grants
        return Seat(position, demand, grants, f"{job.uid}-{job.status.bindings}-{position}")
