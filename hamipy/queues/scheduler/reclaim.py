"""Choosing whom to evict: for a queue that lacks what it deserves, or a more important job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hamipy.queues.model import Job
from hamipy.queues.resources import family
from hamipy.queues.scheduler.gang import Gang
from hamipy.queues.scheduler.quota import Refusal
from hamipy.queues.scheduler.room import Room, Seat

Rule = Callable[[Gang, list[Seat]], bool]


class Victim(NamedTuple):
    """A pod above its job's minimum, or all the pods that a job has left."""

    gang: Gang
    seats: list[Seat]
    whole: bool = False


class Reclaimer:
    """Answers for one state of `future`, the machine without the pods that are on their way out."""

    def __init__(self, future: Room, running: Sequence[Gang], now: float) -> None:
        self.future, self.quotas, self.now = future, future.quotas, now
        self.running = [gang for gang in running if gang.seats]
        self.running.sort(key=lambda gang: (gang.job.spec.priority, -gang.job.number))
        self.yielding = [g for g in self.running if any(t.yields for t in g.job.spec.tasks)]
        self._lesser: dict[tuple[str, int], tuple[list[Victim], Room]] = {}
        self._offers: dict[tuple[str, frozenset[str]], tuple[list[Victim], Room]] = {}

    def may_help(self, queue: str, refusal: Refusal) -> bool:
        """A quick test, which spares most waiting jobs a second attempt."""
        scarce = frozenset([family(refusal.resource)])
        return refusal.by != "capability" and bool(self._offer(queue, scarce)[0])

    def victims_for(self, gang: Gang, others: Sequence[Room]) -> list[Victim] | None:
        """The fewest that make room for the gang, which must fit `others` too; None if none do."""
        scarce: frozenset[str] = frozenset()
        victims: list[Victim] = []
        emptied = self.future
        while (attempt := gang.attempt([emptied, *others])).refusal:
            wanted = family(attempt.refusal.resource)
            if attempt.refusal.by == "capability" or wanted in scarce:
                return None
            scarce |= {wanted}
            victims, emptied = self._offer(gang.queue, scarce)
            if not victims:
                return None
        if not self._entitled(gang.queue, attempt.seats, scarce):
            return None
        return self._spare_most(gang, victims, emptied.copy(), others)

    def lesser_than(self, gang: Gang, others: Sequence[Room]) -> list[Victim] | None:
        """As `victims_for`, among its own queue's pods that have a lower priority and yield."""
        queue, priority = key = gang.queue, gang.job.spec.priority
        if key not in self._lesser:
            room = self.future.copy()
            own = (other for other in self.yielding if other.queue == queue)
            gangs = [other for other in own if other.job.spec.priority < priority]
            self._lesser[key] = list(self._take(gangs, room, _yield)), room
        victims, emptied = self._lesser[key]
        if not victims or gang.attempt([emptied, *others]).refusal:
            return None
        return self._spare_most(gang, victims, emptied.copy(), others)

    def _entitled(self, queue: str, seats: Sequence[Seat], scarce: frozenset[str]) -> bool:
        """Staying within `deserved` on all that is scarce means that nobody can take it back."""
        deserved, held = self.quotas.deserved[queue], self.future.allocated[queue]
        asked = {name: amount for name, amount in _charge(seats).items() if name in deserved}
        within = {name: held.get(name, 0) + asked[name] <= deserved[name] for name in asked}
        contested = [fits for name, fits in within.items() if family(name) in scarce]
        return any(within.values()) and all(contested) and scarce <= set(map(family, asked))

    def _offer(self, claimant: str, scarce: frozenset[str]) -> tuple[list[Victim], Room]:
        """All that may be evicted together, first choice first, and the room without them."""
        if (claimant, scarce) not in self._offers:
            room = self.future.copy()
            victims: list[Victim] = []
            lenders = [q.name for q in self.quotas.queues.values() if q.reclaimable]
            lenders = [name for name in lenders if name != claimant]
            lenders.sort(key=lambda name: self.quotas.rank(name, room.allocated), reverse=True)
            for lender in lenders:
                gangs = [gang for gang in self.running if gang.queue == lender]
                victims += self._take(gangs, room, partial(self._is_borrowed, room, scarce))
            self._offers[claimant, scarce] = victims, room
        return self._offers[claimant, scarce]

    def _take(self, gangs: list[Gang], room: Room, may_go: Rule) -> Iterator[Victim]:
        def evict(gang: Gang, seats: list[Seat]) -> bool:
            job = gang.job
            for n in (seat.position for seat in seats):
                if not job.task(n).preemptable or job.cooled(n, self.now) > self.now:
                    return False
            if not may_go(gang, seats):
                return False
            for seat in seats:
                room.remove(gang.queue, seat)
            return True

        left = {gang: list(gang.seats) for gang in gangs}
        for gang in gangs:
            ready = gang.ready.copy()
            for seat in reversed(gang.seats) if _can_shrink(gang.job) else ():
                task = gang.job.pods[seat.position].task
                ready[task] -= 1
                if gang.suffices(ready) and evict(gang, [seat]):
                    left[gang].remove(seat)
                    yield Victim(gang, [seat])
                else:
                    ready[task] += 1
        for gang, seats in left.items():
            if seats and evict(gang, seats):
                yield Victim(gang, seats, whole=True)

    def _is_borrowed(
        self, room: Room, scarce: frozenset[str], gang: Gang, seats: list[Seat]
    ) -> bool:
        held, charge = room.allocated[gang.queue], _charge(seats)
        deserved = self.quotas.deserved[gang.queue]
        guarantee = self.quotas.queues[gang.queue].guarantee
        for name, amount in charge.items():
            after = held[name] - amount
            if after < guarantee.get(name, 0) or after < deserved.get(name, 0) <= held[name]:
                return False
        contested = [name for name in charge if family(name) in scarce]
        borrowed = [held[name] > deserved[name] for name in contested if name in deserved]
        return bool(contested) and (not borrowed or any(borrowed))

    def _spare_most(
        self, gang: Gang, victims: list[Victim], room: Room, others: Sequence[Room]
    ) -> list[Victim]:
        """Put back, last choice first, every victim that the gang can do without."""
        needed: list[Victim] = []
        doomed: set[Gang] = set()
        for victim in reversed(victims):
            if victim.gang not in doomed:
                for seat in victim.seats:
                    room.add(victim.gang.queue, seat)
                if not gang.attempt([room, *others]).refusal:
                    continue
                for seat in victim.seats:
                    room.remove(victim.gang.queue, seat)
                if victim.whole:  # Its spare pods must go with it.
                    doomed.add(victim.gang)
            needed.append(victim)
        return needed


def _yield(gang: Gang, seats: list[Seat]) -> bool:
    return all(gang.job.task(seat.position).yields for seat in seats)


def _charge(seats: Sequence[Seat]) -> Counter[str]:
    total: Counter[str] = Counter()
    for seat in seats:
        total.update(dict(seat.demand.charge))
    return total


def _can_shrink(job: Job) -> bool:
    """False if a policy would answer the loss of one pod by stopping others."""
    policies = [*job.spec.policies, *(p for task in job.spec.tasks for p in task.policies)]
    return all(p.action == "RestartPod" for p in policies if {"PodEvicted", "*"} & set(p.events))
