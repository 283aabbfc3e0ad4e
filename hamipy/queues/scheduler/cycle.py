"""One pass: enqueue, allocate, reclaim, preempt."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from hamipy.queues.model import Job, Node, Queue, Wait, new_pods
from hamipy.queues.scheduler import messages
from hamipy.queues.scheduler.gang import Attempt, Gang
from hamipy.queues.scheduler.hold import OVERTAKES, Hold, keep_room
from hamipy.queues.scheduler.quota import Quotas, Refusal, capability
from hamipy.queues.scheduler.reclaim import Reclaimer
from hamipy.queues.scheduler.room import Room, Seat


class Binding(NamedTuple):
    job: str
    seat: Seat
    beside: int


class Eviction(NamedTuple):
    job: str
    positions: tuple[int, ...]
    claimant: str


@dataclass(slots=True)
class Plan:
    """Jobs are named by their uid."""

    bindings: list[Binding] = field(default_factory=list)
    evictions: list[Eviction] = field(default_factory=list)
    waits: dict[str, Wait] = field(default_factory=dict)


def schedule(node: Node, queues: Mapping[str, Queue], jobs: Iterable[Job], now: float = 0) -> Plan:
    """Decide what starts and what is evicted. Queues come oldest first. Changes nothing."""
    return Cycle(node, queues, jobs).run(now)


def never_fits(node: Node, queues: Mapping[str, Queue], job: Job) -> str:
    """Why the job could not start even with the machine to itself, or nothing."""
    bare = replace(node, cards=tuple(card.emptied() for card in node.cards))
    fresh = Job(job.uid, 0, job.kind, "", job.name, 0, 0, job.spec, new_pods(job.spec))
    refusal = Gang(fresh).attempt([Room(bare, Quotas(bare, queues))]).refusal
    return messages.cause(queues[job.spec.queue], refusal) if refusal else ""


class Cycle:
    def __init__(self, node: Node, queues: Mapping[str, Queue], jobs: Iterable[Job]) -> None:
        self.plan, self.quotas = Plan(), Quotas(node, queues)
        self.gangs = [Gang(job) for job in sorted(jobs, key=lambda job: job.number)]
        self.running = [gang for gang in self.gangs if gang.seats]
        self.empty = Room(node, self.quotas)
        # The machine once evicted pods have gone and those that wait for their room have come.
        self.future = self.empty.copy()
        for gang in self.running:
            for seat in gang.seats:
                self.future.add(gang.queue, seat)
        self.now = self.future.copy()
        for gang in self.gangs:
            for seat in gang.releasing:
                self.now.add(gang.queue, seat)
        self.diverged = any(gang.releasing for gang in self.gangs)
        self.hold: Hold | None = None
        self.started: set[Gang] = set()
        self.left_out: list[tuple[Gang, Refusal | None]] = []

    def run(self, now: float) -> Plan:
        waiting = [gang for gang in self.gangs if self._may_start(gang)]
        self.hold = keep_room(waiting, self.running, self.empty, self.now)
        served = {gang for gang in waiting if gang.job.wait.nominated and self._resume(gang)}
        if self.hold and self.hold.gang not in served:
            self._start_starving(self.hold)
        pipelined = served - self.started
        admitted = self._enqueue([gang for gang in waiting if gang not in pipelined])
        self._evict([*self._allocate(admitted), *self.left_out], now)
        self._count_overtakes(waiting)
        return self.plan

    def _may_start(self, gang: Gang) -> bool:
        job = gang.job
        if not any(gang.pending) or job.status.phase not in ("Pending", "Running"):
            return False
        if not self.quotas.queues[gang.queue].open:
            self._note(gang, job.wait.enqueued, cause=f"queue {gang.queue} is closed")
            return False
        return not gang.releasing or gang.is_ready

    def _note(
        self, gang: Gang, enqueued: bool, message: str = "", cause: str = "", nominate: bool = False
    ) -> None:
        overtaken = 0 if gang in self.started else gang.job.wait.overtaken
        self.plan.waits[gang.job.uid] = Wait(enqueued, message, cause, nominate, overtaken)

    # Starving gangs

    def _kept(self, gang: Gang) -> list[Room]:
        """The room kept for another, which this gang must fit too."""
        hold = self.hold
        if not hold or hold.gang is gang or (hold.own_queue_only and hold.gang.queue != gang.queue):
            return []
        return [hold.room]

    def _start_starving(self, hold: Hold) -> None:
        attempt = hold.gang.attempt(self._rooms(hold.gang))
        if not attempt.refusal:
            self._bind(hold.gang, attempt.seats)
        # Placing pod by pod can miss the arrangement that was kept.
        elif hold.fits(self.now) and hold.fits(self.future):
            self._bind(hold.gang, hold.seats)

    def _count_overtakes(self, waiting: Sequence[Gang]) -> None:
        numbers = [gang.job.number for gang in self.started]
        for gang in waiting if numbers else ():
            wait = self.plan.waits[gang.job.uid]
            if wait.overtaken < OVERTAKES and not gang.is_ready:
                count = wait.overtaken + sum(number > gang.job.number for number in numbers)
                self.plan.waits[gang.job.uid] = replace(wait, overtaken=min(count, OVERTAKES))

    # Enqueue

    def _enqueue(self, waiting: Sequence[Gang]) -> list[Gang]:
        """Admit the jobs whose `minResources` fit beside those of the jobs admitted before."""
        promised: dict[str, Counter[str]] = {name: Counter() for name in self.quotas.queues}
        admitted = {gang for gang in self.gangs if gang.job.wait.enqueued} | self.started
        if self.hold:
            admitted.add(self.hold.gang)
        for gang in admitted:
            promised[gang.queue].update(self._promise(gang))
        new = [gang for gang in waiting if gang not in admitted]
        for gang in sorted(new, key=lambda gang: -gang.job.spec.priority):
            queue, needs = self.quotas.queues[gang.queue], gang.job.spec.min_resources
            after = {name: promised[gang.queue][name] + amount for name, amount in needs}
            short = [name for name in after if after[name] > self.quotas.real_cap(queue, name)]
            if short:
                cause = messages.cause(queue, self._cap_refusal(queue, short[0], after[short[0]]))
                self._note(gang, False, messages.not_enqueued(short), cause)
                self.left_out.append((gang, None))
                continue
            admitted.add(gang)
            promised[gang.queue].update(self._promise(gang))
        return [gang for gang in waiting if gang in admitted and any(gang.pending)]

    def _promise(self, gang: Gang) -> dict[str, int] | None:
        """Nothing for a job that cannot fit the cards, or it would shut others out for good."""
        needs = gang.job.spec.min_resources
        if not needs or (not gang.job.is_holding and gang.attempt([self.empty]).refusal):
            return None
        return dict(needs)

    def _cap_refusal(self, queue: Queue, name: str, amount: int) -> Refusal:
        if amount > capability(queue, name):
            return Refusal("capability", name)
        return Refusal("total" if amount > self.quotas.totals[name] else "guarantee", name)

    # Allocate

    def _rooms(self, gang: Gang) -> list[Room]:
        return [self.now, *[self.future] * self.diverged, *self._kept(gang)]

    def _allocate(self, admitted: Sequence[Gang]) -> list[tuple[Gang, Refusal]]:
        """Start all that fit, and return the gangs that did not, in the order of service."""
        lines: dict[str, list[tuple[int, bool, float, int, Gang]]] = {}
        for gang in admitted:
            heapq.heappush(lines.setdefault(gang.queue, []), self._turn(gang))
        refused = []
        while lines:
            queue = min(lines, key=lambda name: self.quotas.rank(name, self.future.allocated))
            line = lines[queue]
            while line:
                gang = heapq.heappop(line)[-1]
                attempt = gang.attempt(self._rooms(gang))
                if not attempt.refusal:
                    self._bind(gang, attempt.seats)
                    if any(gang.pending):
                        heapq.heappush(line, self._turn(gang))
                    break  # The queue's share has grown, so another may come first now.
                self._refuse(gang, attempt, attempt.refusal)
                refused.append((gang, attempt.refusal))
            if not line:
                del lines[queue]
        return refused

    def _turn(self, gang: Gang) -> tuple[int, bool, float, int, Gang]:
        held: dict[str, float] = {}
        for seat in gang.seats:
            for name, amount in seat.demand.charge:
                held[name] = held.get(name, 0) + amount / (self.quotas.totals.get(name) or 1e18)
        dominant = max(held.values(), default=0.0)
        return -gang.job.spec.priority, gang.is_ready, dominant, gang.job.number, gang

    def _bind(self, gang: Gang, seats: Sequence[Seat]) -> None:
        kept = self._kept(gang)
        beside = self.hold.gang.job.number if self.hold and kept else 0
        for seat in seats:
            self.plan.bindings.append(Binding(gang.job.uid, seat, beside))
            for room in (self.now, self.future, *kept):
                room.add(gang.queue, seat)
        gang.seat(seats)
        self.started.add(gang)
        self._note(gang, True)
        if self.hold and self.hold.gang is gang:
            self.hold = None

    def _refuse(self, gang: Gang, attempt: Attempt, refusal: Refusal) -> None:
        cause = messages.cause(self.quotas.queues[gang.queue], refusal)
        if self.hold and self._kept(gang) and not gang.attempt(self._rooms(gang)[:-1]).refusal:
            cause = messages.held_for(self.hold.gang.job)
        message = "" if gang.is_ready else messages.unschedulable(gang, attempt)
        self._note(gang, True, message, cause)

    # Reclaim and preempt

    def _resume(self, gang: Gang) -> bool:
        """Start a nominated gang, or keep its room while the evicted leave.

        No hold may stop it now: its victims would come back, only to be evicted again.
        """
        if gang.is_ready:
            return False
        attempt = gang.attempt([self.now, self.future])
        if attempt.refusal:
            return self._pipeline(gang, messages.unschedulable(gang, attempt), [self.future])
        self._bind(gang, attempt.seats)
        return True

    def _pipeline(self, gang: Gang, message: str, rooms: Sequence[Room]) -> bool:
        attempt = gang.attempt(rooms)
        if attempt.refusal:
            return False
        for room in (self.future, *self._kept(gang)):
            for seat in attempt.seats:
                room.add(gang.queue, seat)
        self.diverged = True
        self._note(gang, True, message, "evicted workers are leaving", nominate=True)
        return True

    def _evict(self, refused: Sequence[tuple[Gang, Refusal | None]], now: float) -> None:
        # What this pass has started is left alone until the next.
        running = [gang for gang in self.running if gang not in self.started]
        reclaimer = Reclaimer(self.future, running, now)
        for gang, refusal in refused:
            if gang.is_ready or not all(task.may_reclaim for task in gang.job.spec.tasks):
                continue
            victims = None
            deserves = self.quotas.deserved[gang.queue]
            if refusal and deserves and (self.diverged or reclaimer.may_help(gang.queue, refusal)):
                victims = reclaimer.victims_for(gang, self._kept(gang))
            if victims is None and reclaimer.yielding:
                victims = reclaimer.lesser_than(gang, self._kept(gang))
            if victims is None:
                continue
            for victim, seats, _ in victims:
                for seat in seats:
                    self.future.remove(victim.queue, seat)
                    victim.unseat(seat)
                positions = tuple(seat.position for seat in seats)
                self.plan.evictions.append(Eviction(victim.job.uid, positions, gang.job.uid))
            rooms = [self.future, *self._kept(gang)]
            self._pipeline(gang, self.plan.waits[gang.job.uid].message, rooms)
            reclaimer = Reclaimer(self.future, running, now)
