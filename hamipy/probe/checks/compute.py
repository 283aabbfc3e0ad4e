"""How much work does a load that wants the whole card get done under the core cap?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from hamipy.probe.bench import LARGEST_CONTEXT, RESERVE, Bench
from hamipy.probe.checks.base import Check, breach
from hamipy.probe.child import Worker
from hamipy.probe.model import MIB, Concluded, Finding
from hamipy.probe.schema import Share
from hamipy.probe.target import entry_of, snapshot_of
from hamipy.probe.worker.driver import OUT_OF_MEMORY, CudaError

TOLERANCE = 5
"""Points over the cap that still pass."""
SETTLE_SECONDS = 0.5
"""Left out at the start, in which an enforcer may spend saved credit."""
WINDOWS = (2.0, 4.0)
"""The second is run only if the first misses, so that one stall or a slow start is no failure."""
CONTROL_SECONDS = 0.2
Progress = Sequence[Sequence[float]]
"""Pairs of seconds passed and seconds of work done."""
Work = Callable[..., Progress]
"""Runs a load for `seconds`; with `bare`, past the enforcer."""
MOST_PROCESSES = 8
LARGEST_BUFFER = 128 * MIB
SHORTEST_COPY_NS = 15_000
"""For a memset and a copy. The host could not keep the card busy with shorter ones."""


def merge(runs: Sequence[Progress]) -> Progress:
    """The progress of several processes as one, from the first start until the first end."""
    began, ended = min(run[0][0] for run in runs), min(run[-1][0] for run in runs)
    steps = [(at, done - before) for run in runs for (_, before), (at, done) in pairwise(run)]
    steps = sorted(step for step in [(began, 0.0), *steps] if step[0] <= ended)
    totals = accumulate(done for _, done in steps)
    return [(at - began, total) for (at, _), total in zip(steps, totals, strict=True)]


def share_of(progress: Progress, settle: float = 0) -> float:
    start = next((point for point in progress[:-2] if point[0] >= settle), progress[-3])
    return 100 * (progress[-1][1] - start[1]) / (progress[-1][0] - start[0])


def series_of(progress: Progress, offset: float) -> list[tuple[float, float]]:
    series, last = [], progress[0]
    for point in progress:
        if point[0] - last[0] >= 0.25:
            share = 100 * (point[1] - last[1]) / (point[0] - last[0])
            series.append((round(offset + point[0], 3), round(min(share, 100), 1)))
            last = point
    return series


def _not_in_force(bench: Bench) -> Finding | None:
    """The cap is off if every slice that has one has it off."""
    card, reasons = bench.card, []
    for config in bench.target.configs:
        snapshot = snapshot_of(config)
        entry = entry_of(snapshot, card.uuid)
        if snapshot and snapshot.blocked:
            return Finding("unknown", "launches are paused for a slice of higher priority")
        cores = (entry and entry.cores) or config.limits_for(card.uuid, card.index)[1]
        if not cores or cores > card.cores:
            continue
        if config.policy == "disable":
            reasons.append("GPU_CORE_UTILIZATION_POLICY is disable")
        elif config.policy == "default" and snapshot and not snapshot.switch_on:
            reasons.append("the node's monitor lifts it while the card is not contended")
        elif config.policy == "default" and entry and entry.cores_lent:
            reasons.append(f"the node's coordinator has lent the slice {entry.cores_lent}%")
        else:
            return None
    if not reasons:
        return None
    mend = "Set GPU_CORE_UTILIZATION_POLICY=force to hold the cap at all times."
    return Finding("off", f"the cap of {card.cores}% is off by policy: {reasons[0]}", mend=mend)


def _together(workers: Sequence[Worker], request: str, **arguments: Any) -> Progress:
    for worker in workers:
        worker.send(request, **arguments)
    return merge([worker.receive() for worker in workers])


def _kernels(kernel_ns: int, graph: int, bench: Bench) -> Work:
    return partial(_together, [bench.worker()], "work", kernel_ns=kernel_ns, graph=graph)


def _processes(bench: Bench) -> Work:
    """As many as fit in the slice and on the card, each with a little room for its kernel."""
    bench.need_contexts(2)
    each = (bench.context or LARGEST_CONTEXT) + 16 * MIB
    rooms = [bench.budget] if bench.card.memory else []
    if (free := bench.true_free()) is not None:
        rooms.append(free - RESERVE)
    count = max(2, min([MOST_PROCESSES, *(room // each for room in rooms)]))
    bench.patience.seconds += count  # each has to start
    workers = [bench.worker() for _ in range(count)]
    return partial(_together, workers, "work", kernel_ns=500_000, graph=0, processes=count)


def _streams(bench: Bench) -> Work:
    """Two kernels a second fill the cap, so a stream's debt must outlast the stream by far."""
    kernel_ns = bench.card.cores * 5_000_000
    return partial(_together, [bench.worker()], "work_in_streams", kernel_ns=kernel_ns)


def _copies(bench: Bench) -> Work:
    room, worker = bench.need_contexts(1), bench.worker()
    size = LARGEST_BUFFER // (2 if bench.card.memory and room < LARGEST_BUFFER + 32 * MIB else 1)
    bench.need_free(size, worker)
    try:
        each = worker.ask("time_copies", size=size)
    except CudaError as error:
        if error.code != OUT_OF_MEMORY:
            raise
        raise Concluded(Finding("skip", f"the check does not fit: {error}")) from error
    if each < SHORTEST_COPY_NS:
        raise Concluded(Finding("skip", "copies end too quickly here to keep the card busy"))
    return partial(_together, [worker], "copy", each=each)


def measure(start: Callable[[Bench], Work], what: str, bench: Bench) -> Finding:
    cap = bench.card.cores
    if not cap:
        return Finding("skip", "there is no core cap")
    if cap > 100 - 2 * TOLERANCE:
        return Finding("skip", f"a cap of {cap}% cannot be told from none")
    if reason := _not_in_force(bench):
        return reason
    bench.need_solitude()
    bench.need_contexts(1)
    work = start(bench)
    series: list[tuple[float, float]] = []
    for seconds in WINDOWS:
        bench.patience.seconds += SETTLE_SECONDS + seconds + 12 / cap
        progress = work(seconds=SETTLE_SECONDS + seconds)
        series += series_of(progress, series[-1][0] if series else 0)
        measured, available = share_of(progress, SETTLE_SECONDS), None
        if measured <= cap + TOLERANCE:
            # A low share proves a cap only if the card and this CPU had more to give.
            available = round(min(100, share_of(work(seconds=CONTROL_SECONDS, bare=True))), 1)
        share = Share(cap, round(measured, 1), available, tuple(series))
        finding = judge(bench, share, what)
        if finding.status == "pass":
            break
        if reason := _not_in_force(bench):
            return reason
    return replace(finding, share=share)


def judge(bench: Bench, share: Share, what: str) -> Finding:
    cap = share.cap
    seen = f"{share.measured:.1f}% of the card's time under a cap of {cap}%"
    if share.available is None:
        cause = f"The enforcer does not throttle {what} by the time that they take."
        return breach(bench.target, seen, f"at most {cap + TOLERANCE}%", cause)
    if share.available <= cap + 1.5 * TOLERANCE:
        seen = f"even past the enforcer the load got only {share.available:.0f}% of the card"
        return Finding("unknown", seen, mend="Run again when the card and the CPUs are less busy.")
    if share.measured < cap / 4 and share.available >= 80 and not bench.tenants:
        cause = f"The enforcer bills {what} for far more than they take."
        return breach(bench.target, f"only {seen}, on an idle card", f"about {cap}%", cause)
    return Finding("pass", seen + ", which is short of it" * (share.measured < cap - TOLERANCE))


CHECKS = [
    Check(f"compute.{name}", f"The core cap holds for {what}.", partial(measure, start, what))
    for name, start, what in (
        ("short", partial(_kernels, 100_000, 0), "kernels of 0.1 ms"),
        ("long", partial(_kernels, 20_000_000, 0), "kernels of 20 ms"),
        ("graphs", partial(_kernels, 1_000_000, 10), "graph replays"),
        ("processes", _processes, "the kernels of many processes"),
        ("streams", _streams, "kernels in short-lived streams"),
        ("copies", _copies, "copies and memsets within the card"),
    )
]
