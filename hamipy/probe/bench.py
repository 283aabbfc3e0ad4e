"""What a check works with: fresh workers on one card, and a fill that is safe on a shared card."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from hamipy.probe.child import Patience, Worker
from hamipy.probe.model import MIB, Concluded, Finding, mib
from hamipy.probe.schema import Card, Status
from hamipy.probe.target import Target
from hamipy.probe.worker.driver import NOT_SUPPORTED, OUT_OF_MEMORY, CudaError, Lacking

MARGIN = 128 * MIB
"""A fill stops this far past the limit."""
TOLERANCE = 64 * MIB
"""This far past the limit is a breach. The driver's own small costs are not seen from outside."""
RESERVE = 64 * MIB
"""So much of the card's free memory is never asked for."""
LARGEST_CONTEXT = 768 * MIB
"""What a context is taken to need where it has not been measured."""
_LEAST_ROOM = 96 * MIB


class Path(NamedTuple):
    """A way to allocate, in requests of `unit` times a power of two, up to `largest`."""

    name: str
    unit: int = 2 * MIB
    largest: int = 4096 * MIB
    wasteful: bool = False
    """libcuda keeps the part of a refused request that fitted, so only the smallest is risked."""


LINEAR = Path("linear")


@dataclass
class Fill:
    written: int = 0
    refused: bool = False
    """The smallest request was refused, while the card had room for it."""
    card_full: bool = False
    errors: dict[int, str] = field(default_factory=dict)
    """Each code that came back, with the call that gave it."""


class Bench:
    def __init__(self, target: Target, card: Card, stack: ExitStack, *, boundary: bool) -> None:
        self.target, self.card, self.stack = target, card, stack
        self.patience = Patience(target.options.timeout, target.stop)
        self.tenants = target.tenants(card) if card.memory or card.cores else {}
        self.budget = card.memory - sum(self.tenants.values())
        self._unfit: Status = "unknown" if boundary else "skip"

    @property
    def context(self) -> int:
        """What one context takes from the card, or 0 if that could not be measured."""
        if self.card.uuid not in self.target.contexts:
            self.target.contexts[self.card.uuid] = self._measure_context()
        return self.target.contexts[self.card.uuid]

    def slack(self, contexts: int = 1) -> int:
        """How far short of the limit a refusal may come without being a false one."""
        return (
            MARGIN + self.card.memory // 100 + (0 if self.context else contexts * LARGEST_CONTEXT)
        )

    def need_limit(self) -> None:
        card = self.card
        if not card.memory:
            raise Concluded(Finding("skip", "there is no memory limit"))
        if self.target.options.expect_exclusive and self.whole_card:
            raise Concluded(Finding("skip", "the whole card is the pod's"))

    @property
    def whole_card(self) -> bool:
        return self.card.total is not None and self.card.memory >= self.card.total * 0.98

    def need_solitude(self) -> None:
        if self.tenants and not self.target.options.force:
            pids = ", ".join(map(str, list(self.tenants)[:5]))
            seen = f"other processes live in the slice (pid {pids})"
            mend = "Stop them, or pass --force, which may slow them or run them out of memory."
            raise Concluded(Finding("unknown", seen, mend=mend))

    def need_contexts(self, count: int) -> int:
        """Gives the bytes that the slice has left beside that many contexts."""
        room = self.budget - count * self.context
        if self.card.memory and room < _LEAST_ROOM:
            raise self._too_small(count, self.context)
        return room

    def need_free(self, size: int, worker: Worker | None = None) -> None:
        free = self.true_free(worker)
        if free is not None and free < size + RESERVE:
            raise self.card_is_full(free, size + RESERVE)

    def card_is_full(self, free: int | None = None, needed: int = 0) -> Concluded:
        if self.whole_card:
            seen = "the limit is the whole card, so nothing can be asked for beyond it"
            mend = "If the pod has the card to itself, pass --expect-exclusive."
            return Concluded(Finding("unknown", seen, mend=mend))
        seen = "the card filled up before the limit was reached"
        if free is not None:
            seen = f"the card has {mib(free)} free, and the check needs {mib(needed)}"
        mend = "Run again when the card has more free."
        if not self.target.true_memory(self.card):
            mend += " NVML gives no figure here, and libcuda's may be the slice's: provide NVML."
        return Concluded(Finding("unknown", seen, mend=mend))

    def true_free(self, worker: Worker | None = None) -> int | None:
        """Past the enforcer: from NVML, or else from the driver in a worker that has a context."""
        memory = self.target.true_memory(self.card)
        if not memory and worker:
            memory = worker.ask("cuda_view", bare=True)
        return memory["free"] if memory else None

    def worker(
        self, route: str = "resolver", environment: Mapping[str, str] | None = None
    ) -> Worker:
        """A new process with a context on the card. It ends with the check."""
        self.need_free(self.context or LARGEST_CONTEXT)
        worker = self.stack.enter_context(self._started(route, environment))
        self.open(worker, "open_context")
        return worker

    def open(self, worker: Worker, request: str) -> None:
        try:
            worker.ask(request)
        except CudaError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            seen = f"a context does not fit: {error}{worker.last_words()}"
            raise Concluded(Finding(self._unfit, seen, mend="Raise the limit.")) from error

    def fill(self, worker: Worker, path: Path, room: int, *, past: int = MARGIN) -> Fill:
        """Allocate and write until refused, or until `past` bytes beyond `room`."""
        self.need_free(room + min(past, path.unit), worker)
        fill, step = Fill(), path.unit
        while step * 2 <= min(path.largest, room // 2):
            step *= 2
        while step >= path.unit:
            fill.refused = fill.card_full = False
            end = room - self.slack() if path.wasteful and step > path.unit else room + past
            if fill.written + step > end or not self._ask(worker, path, step, fill):
                step //= 2
        return fill

    def _ask(self, worker: Worker, path: Path, size: int, fill: Fill) -> bool:
        fill.card_full = not self._has_room(worker, size)
        if fill.card_full:
            return False
        reply = worker.ask("take", path=path.name, size=size)
        fill.written += reply["size"]
        if reply["code"] == NOT_SUPPORTED and not fill.written:
            raise Lacking(f"{reply['call']} is not supported here")
        if reply["code"]:
            fill.errors[reply["code"]] = reply["call"]
            fill.refused = self._has_room(worker, size - reply["size"])
            fill.card_full = not fill.refused
        return not reply["code"]

    def _has_room(self, worker: Worker, size: int) -> bool:
        return (self.true_free(worker) or 0) >= size + RESERVE

    def _started(self, route: str, environment: Mapping[str, str] | None = None) -> Worker:
        worker = Worker(environment or self.target.environment, self.patience)
        self.target.pids.add(worker.process.pid)
        try:
            worker.ask("start", ordinal=self.card.ordinal, route=route)
        except BaseException:
            worker.close()
            raise
        return worker

    def _too_small(self, count: int, size: int) -> Concluded:
        contexts = "a context" if count == 1 else f"{count} contexts"
        seen = f"{contexts} of {mib(size)} and the check do not fit in {mib(max(0, self.budget))}"
        return Concluded(Finding(self._unfit, seen))

    def _measure_context(self) -> int:
        """Neighbours move the card's figure too, so the rise must equal the fall that follows."""
        if self.tenants and self.card.memory and self.budget < LARGEST_CONTEXT:
            raise self._too_small(1, LARGEST_CONTEXT)
        self.need_free(LARGEST_CONTEXT)
        with self._started("resolver") as worker:
            for _ in range(3):
                before = self.true_free()
                self.open(worker, "open_context")
                during = self.true_free()
                worker.ask("close_context")
                after = self.true_free()
                if before is None or during is None or after is None:
                    break
                size = min(before, after) - during
                if abs(before - after) <= 16 * MIB and 0 < size <= 2 * LARGEST_CONTEXT:
                    return size
        return 0
