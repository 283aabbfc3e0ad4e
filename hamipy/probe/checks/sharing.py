"""Do the processes of a slice have one budget?"""

from __future__ import annotations

import time
from collections import Counter

from hamipy.probe.bench import LINEAR, TOLERANCE, Bench
from hamipy.probe.checks.base import Check, breach
from hamipy.probe.checks.memory import filled, judge, prepare
from hamipy.probe.child import Worker
from hamipy.probe.model import MIB, Finding, mib

ROUNDS = 40
RECOVERY_SECONDS = 3
_GAP, _PRIZE = 64 * MIB, 48 * MIB


def budget(bench: Bench) -> Finding:
    room = prepare(bench, contexts=2)
    first, second = bench.worker(), bench.worker()
    room -= bench.fill(first, LINEAR, room // 2, past=0).written
    fill = bench.fill(second, LINEAR, room)
    return judge(bench, fill, room, "the slice's processes together", contexts=2)


def race(bench: Bench) -> Finding:
    room = prepare(bench, contexts=2)
    racers = bench.worker(), bench.worker()
    # Fill the slice and reopen a gap that holds one prize, so that two winners are barely over.
    room -= bench.fill(racers[0], LINEAR._replace(unit=_GAP, largest=_GAP), _GAP, past=0).written
    filled(bench, racers[0], room, see="sharing.budget")
    racers[0].ask("free", count=1)
    if _round(bench, racers, together=False) != 1:
        return Finding("unknown", "even in turn there is not one winner: see the other checks")
    winners = Counter(_round(bench, racers, together=True) for _ in range(ROUNDS))
    if winners[1] == ROUNDS:
        return Finding("pass", f"one winner in each of {ROUNDS} races for the last {mib(_PRIZE)}")
    seen = f"of {ROUNDS} races, both won {winners[2]} and neither won {winners[0]}"
    cause = "The enforcer checks and charges in two steps, with nothing to keep others out."
    return breach(bench.target, seen, "one winner each time", cause)


def _round(bench: Bench, racers: tuple[Worker, Worker], *, together: bool) -> int:
    bench.need_free(2 * _PRIZE, racers[0])
    if together:
        start = time.monotonic() + 0.003
        for racer in racers:
            racer.send("take", path="linear", size=_PRIZE, at=start)
        replies = [racer.receive() for racer in racers]
    else:
        replies = [racer.ask("take", path="linear", size=_PRIZE) for racer in racers]
    winners = [racer for racer, reply in zip(racers, replies, strict=True) if reply["size"]]
    for winner in winners:
        winner.ask("free_newest")
    return len(winners)


def kill(bench: Bench) -> Finding:
    room = prepare(bench, contexts=2)
    victim, survivor = bench.worker(), bench.worker()
    held = bench.fill(victim, LINEAR, room // 2, past=0).written
    free = bench.true_free(survivor) or 0
    victim.process.kill()
    victim.close()
    wanted, got, began = room + bench.context, 0, time.monotonic()
    # The driver may take a while to give back a dead process's memory, which is not the enforcer's.
    while (bench.true_free(survivor) or 0) < free + held and _within(bench, began):
        pass
    began = time.monotonic()
    while True:
        fill = bench.fill(survivor, LINEAR, wanted - got, past=0)
        got += fill.written
        if fill.card_full:
            raise bench.card_is_full()
        if got >= max(room - held + TOLERANCE // 2, wanted - bench.slack(2)):
            return Finding("pass", f"a survivor took {mib(got)} after SIGKILL")
        if not _within(bench, began):
            break
    seen = f"{RECOVERY_SECONDS} s after a holder of {mib(held)} was killed, {mib(got)} would fit"
    cause = "The enforcer goes on counting a dead process."
    return breach(bench.target, seen, f"about {mib(wanted)}", cause)


def _within(bench: Bench, began: float) -> bool:
    bench.patience.stop.wait(0.05)
    return time.monotonic() - began < RECOVERY_SECONDS


CHECKS = [
    Check("sharing.budget", "Two processes share one memory limit.", budget),
    Check("sharing.race", "Of two processes that race for the last bytes, exactly one wins.", race),
    Check("sharing.kill", "A killed process's memory goes back to the slice.", kill),
]
