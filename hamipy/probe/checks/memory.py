"""Where is the out-of-memory boundary, on each allocation path and by each look-up route?"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from hamipy.probe.bench import LINEAR, TOLERANCE, Bench, Fill, Path
from hamipy.probe.checks.base import Check, breach
from hamipy.probe.child import Worker
from hamipy.probe.model import MIB, Concluded, Finding, mib
from hamipy.probe.schema import Boundary
from hamipy.probe.target import entry_of, snapshot_of
from hamipy.probe.worker.driver import OUT_OF_MEMORY, Lacking

ASYNC = Path("async", 32 * MIB)
PATHS = {
    LINEAR: "cuMemAlloc",
    Path("pitched", largest=1024 * MIB): "cuMemAllocPitch",
    Path("managed", largest=1024 * MIB): "cuMemAllocManaged",
    Path("array", largest=512 * MIB): "cuArrayCreate",
    Path("array-3d", largest=256 * MIB): "cuArray3DCreate",
    Path("mipmapped", 10 * MIB, 320 * MIB): "cuMipmappedArrayCreate",
    Path("vmm"): "cuMemCreate",
    Path("vmm-released"): "cuMemCreate, mapped and then released",
    ASYNC: "cuMemAllocAsync",
    Path("pool", 32 * MIB): "cuMemAllocFromPoolAsync",
    Path("graph", 32 * MIB, wasteful=True): "a graph's allocation nodes",
}
ROUTES = {
    "link": (LINEAR, "link", "cuMemAlloc as the dynamic linker binds it"),
    "dlsym": (LINEAR, "dlsym", "cuMemAlloc from dlsym"),
    "resolver-v1": (LINEAR, "resolver-v1", "cuMemAlloc from CUDA 11's cuGetProcAddress"),
    "per-thread": (ASYNC, "per-thread", "cuMemAllocAsync_ptsz"),
    "cuda-python": (Path("cuda-python"), "resolver", "cuMemAlloc through cuda-python"),
}
_ODD_ROOM = 256 * MIB


def prepare(bench: Bench, contexts: int = 1) -> int:
    """What every filling check needs. Gives the bytes that should fit beside the contexts."""
    bench.need_limit()
    bench.need_solitude()
    return bench.need_contexts(contexts)


def judge(bench: Bench, fill: Fill, room: int, uncounted: str, contexts: int = 1) -> Finding:
    """The verdict on a fill for which `room` bytes were left. `uncounted` names what it took."""
    limit = bench.card.memory
    boundary = Boundary(limit, limit - room, fill.written, fill.refused)
    held = f"{mib(fill.written)} beside {mib(limit - room)} already held"
    expected = f"a refusal at {mib(limit)}"
    if fill.written > room + TOLERANCE:
        end = "refused only" if fill.refused else "not refused"
        seen = f"{end} at {mib(boundary.other + fill.written)}: wrote {held}"
        finding = breach(bench.target, seen, expected, f"The enforcer does not count {uncounted}.")
    elif not fill.refused:
        raise bench.card_is_full()
    elif fill.written < room - bench.slack(contexts):
        cause = "The enforcer has another limit, or counts memory twice or after it has gone."
        finding = breach(bench.target, f"refused early: wrote {held}", expected, cause)
    else:
        finding = Finding(
            "pass", f"refused at {mib(boundary.other + fill.written)} of {mib(limit)}"
        )
    if finding.status == "fail":
        finding = excused(bench) or finding
    return replace(finding, boundary=boundary)


def excused(bench: Bench) -> Finding | None:
    """The room was not what the check took it for."""
    if bench.target.tenants(bench.card) != bench.tenants or 0 in bench.tenants.values():
        return Finding("unknown", "other processes of the slice used an unknown part of the limit")
    entries = (entry_of(snapshot_of(config), bench.card.uuid) for config in bench.target.configs)
    if grace := max((entry.grace for entry in entries if entry), default=0):
        return Finding("unknown", f"the node's coordinator has lent the slice {mib(grace)}")
    return None


def boundary(path: Path, route: str, call: str, bench: Bench) -> Finding:
    room = prepare(bench)
    worker = bench.worker(route)
    fill = bench.fill(worker, path, room)
    worker.ask("verify")
    finding = judge(bench, fill, room, f"memory from {call}")
    wrong = [
        f"{call} returned {code}" for code, call in fill.errors.items() if code != OUT_OF_MEMORY
    ]
    if wrong and fill.written <= room + TOLERANCE:
        cause = "The enforcer refuses with the wrong code, so frameworks crash and do not retry."
        failure = breach(bench.target, wrong[0], "CUDA_ERROR_OUT_OF_MEMORY (2)", cause)
        return replace(failure, boundary=finding.boundary)
    return finding


def odd_sizes(bench: Bench) -> Finding:
    room = prepare(bench)
    worker = bench.worker()
    # Only the end is filled with odd sizes: a whole large slice would take thousands of them.
    room -= bench.fill(worker, LINEAR, max(0, room - _ODD_ROOM), past=0).written
    fill = bench.fill(worker, Path("odd", largest=64 * MIB), room)
    return judge(bench, fill, room, "the whole pages that a request takes")


def contexts(bench: Bench) -> Finding:
    room = prepare(bench, contexts=2)
    if not bench.context:
        return Finding("skip", "NVML does not tell what a context takes")
    worker = bench.worker()
    bench.need_free(bench.context)
    before = bench.true_free() or 0
    bench.open(worker, "add_context")
    # A second context may be the cheaper one.
    room += min(bench.context, max(0, bench.context - before + (bench.true_free() or 0)))
    return judge(bench, bench.fill(worker, LINEAR, room), room, "every context", contexts=2)


def release(bench: Bench) -> Finding:
    room = prepare(bench)
    worker = bench.worker()
    whole = _obtainable(bench, worker, room)
    if whole < min(room // 2, room - bench.slack()):
        return Finding("unknown", "the slice did not fill in the first place: see memory.linear")
    tried = 0
    for path, call in PATHS.items():
        with suppress(Lacking):
            if path != LINEAR:  # which has just been taken and freed
                bench.fill(worker, path, min(whole * 3 // 4, 1024 * MIB), past=0)
                worker.ask("free")
            tried += 1
        if (again := _obtainable(bench, worker, whole)) < whole - TOLERANCE:
            seen = f"after freeing memory from {call}, only {mib(again)} could be allocated"
            cause = "The enforcer does not credit that free, so a long job runs out of memory."
            return excused(bench) or breach(bench.target, seen, f"{mib(whole)}, as before", cause)
    return Finding("pass", f"{mib(whole)} came back after each of {tried} paths")


def _obtainable(bench: Bench, worker: Worker, most: int) -> int:
    fill = bench.fill(worker, LINEAR, most, past=0)
    worker.ask("free")
    if fill.card_full:
        raise bench.card_is_full()
    return fill.written


def filled(bench: Bench, worker: Worker, room: int, see: str) -> Fill:
    """Fill to a refusal, for a check that is about something else."""
    fill = bench.fill(worker, LINEAR, room)
    if fill.card_full:
        raise bench.card_is_full()
    if not fill.refused:
        raise Concluded(
            Finding("unknown", f"the slice could not be filled to a refusal: see {see}")
        )
    return fill


CHECKS = [
    *(
        Check(
            f"memory.{path.name}",
            f"The memory limit holds for {call}.",
            partial(boundary, path, "resolver", call),
            quick=path == LINEAR,
            boundary=True,
        )
        for path, call in PATHS.items()
    ),
    *(
        Check(
            f"memory.via-{name}",
            f"The memory limit holds for {call}.",
            partial(boundary, path, route, call),
            boundary=True,
        )
        for name, (path, route, call) in ROUTES.items()
    ),
    Check(
        "memory.odd-sizes", "A request is charged for its whole pages.", odd_sizes, boundary=True
    ),
    Check("memory.contexts", "A second context counts against the limit.", contexts),
    Check("memory.release", "Freed memory can be allocated again, on every path.", release),
]
