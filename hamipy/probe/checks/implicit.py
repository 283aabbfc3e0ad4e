"""Does the limit cover what libcuda takes or keeps with no call that says so?"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from hamipy.probe.bench import LINEAR, MARGIN, TOLERANCE, Bench, Path
from hamipy.probe.checks.base import Check, breach
from hamipy.probe.checks.memory import ASYNC, excused, judge, prepare
from hamipy.probe.model import MIB, Concluded, Finding, mib
from hamipy.probe.worker.driver import OUT_OF_MEMORY, CudaError, Lacking

KINDS = {
    "heap": "the device heap",
    "stack": "a stack grown at launch",
    "lazy-code": "lazily loaded code",
}
_GAP = 32 * MIB
"""Left free for the kernel's own code, whose refusal would pass for the one under test."""
_SIZE = _GAP + MARGIN


def _prepare(bench: Bench) -> int:
    if bench.card.simulated:
        raise Concluded(Finding("skip", "the simulator has no kernel driver"))
    return prepare(bench)


def at_launch(kind: str, bench: Bench) -> Finding:
    """A launch must be refused in a full slice, and then run and be counted in an empty one."""
    room, what = _prepare(bench), KINDS[kind]
    if room < _SIZE + _GAP:
        return Finding("skip", f"a context and {mib(_SIZE)} for {what} do not fit in the slice")
    worker = bench.worker(environment=bench.target.environment | {"CUDA_MODULE_LOADING": "LAZY"})
    launch = partial(bench.fill, worker, Path(kind, _SIZE, _SIZE), _SIZE, past=0)

    bench.need_free(room + MARGIN, worker)
    gap = bench.fill(worker, Path("linear", _GAP, _GAP), _GAP, past=0).written
    full = bench.fill(worker, LINEAR, room - gap, past=0)
    worker.ask("free", count=1)
    before = bench.true_free(worker) or 0
    first = launch()
    if full.card_full or first.card_full:
        raise bench.card_is_full()
    if first.written:
        if before - (bench.true_free(worker) or 0) < _GAP + TOLERANCE:
            return Finding("unknown", f"the kernel ran, but the card did not lose {mib(_SIZE)}")
        seen = f"a launch took {mib(_SIZE)} for {what}, with {mib(_GAP)} of the slice left"
        cause = f"The enforcer does not hold {what} to the limit."
        return _breach(bench, seen, "a refusal", cause)

    worker.ask("free")
    second = launch()
    if second.card_full:
        raise bench.card_is_full()
    if not second.written:
        ((code, call),) = second.errors.items()
        seen = f"{call} returned {code} for {what} of {mib(_SIZE)}, with {mib(room)} left"
        return _breach(bench, seen, "success", "The enforcer refuses memory that fits.")
    return judge(bench, bench.fill(worker, LINEAR, room - _SIZE), room - _SIZE, what)


def reset(bench: Bench) -> Finding:
    """VMM and pool memory belong to the process, and so outlive its context."""
    room = _prepare(bench)
    worker, held = bench.worker(), 0
    for path in (Path("vmm"), ASYNC):
        with suppress(Lacking):
            held += bench.fill(worker, path, room // 3, past=0).written
    if not held:
        return Finding("skip", "no VMM or pool memory could be allocated")
    worker.ask("reset_context")
    bench.need_free(room - held + bench.context)
    try:
        worker.ask("open_context")
    except CudaError as error:
        if error.code != OUT_OF_MEMORY:
            raise
        seen = f"{error} beside {mib(held)} that outlived a reset"
        cause = "The enforcer counts that memory again, as part of the new context."
        return _breach(bench, seen, "a new context", cause)
    fill = bench.fill(worker, LINEAR, room - held)
    return judge(bench, fill, room - held, "memory that outlives a reset")


def _breach(bench: Bench, seen: str, expected: str, cause: str) -> Finding:
    finding = breach(bench.target, seen, expected, cause)
    if any(enforcer.ours for enforcer in bench.target.survey.enforcers):
        hint = "See whether `hamipy doctor` names the fallback, which misses this."
        finding = replace(finding, mend=f"{hint} If not: {finding.mend}")
    return excused(bench) or finding


CHECKS = [
    *(
        Check(f"memory.{kind}", f"The memory limit holds for {what}.", partial(at_launch, kind))
        for kind, what in KINDS.items()
    ),
    Check("memory.reset", "Memory that outlives a context's reset counts exactly once.", reset),
]
