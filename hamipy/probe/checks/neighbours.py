"""Does filling one slice leave another whole?"""

from __future__ import annotations

from hamipy.probe.bench import LARGEST_CONTEXT, LINEAR, MARGIN, TOLERANCE, Bench
from hamipy.probe.checks.base import Check, breach
from hamipy.probe.checks.memory import filled, prepare
from hamipy.probe.model import MIB, Finding, mib
from hamipy.probe.target import entry_of, snapshot_of


def whole(bench: Bench) -> Finding:
    target = bench.target
    if not target.options.own_slice:
        return Finding("skip", "needs slices that the probe starts itself: pass --memory")
    prepare(bench)
    # Small slices show it as well as large ones, and two of them fit on more cards.
    size = min(bench.card.memory, (bench.context or LARGEST_CONTEXT) + 512 * MIB) // MIB * MIB
    for config in target.configs[1:]:
        outer = entry_of(snapshot_of(config), bench.card.uuid)
        limit = outer.limit if outer else config.limits_for(bench.card.uuid, bench.card.index)[0]
        if limit and limit - (outer.used if outer else 0) < 2 * size + MARGIN:
            return Finding("skip", f"two slices of {mib(size)} do not fit in the enclosing one")
    one, other = (bench.stack.enter_context(target.new_slice(size)).env for _ in range(2))
    room = size - bench.context
    quiet = bench.worker(environment=other)
    alone = filled(bench, quiet, room, see="memory.linear").written
    quiet.close()
    quiet = bench.worker(environment=other)
    filled(bench, bench.worker(environment=one), room, see="memory.linear")
    fill = bench.fill(quiet, LINEAR, alone, past=0)
    if fill.card_full:
        raise bench.card_is_full()
    seen = f"beside a full slice of {mib(size)}, another took {mib(fill.written)}"
    if fill.written < alone - TOLERANCE:
        cause = "The enforcer charges a slice for its neighbour's memory."
        return breach(target, seen, f"{mib(alone)}, as when alone", cause)
    return Finding("pass", f"{seen}, as when alone")


CHECKS = [Check("neighbours.whole", "A slice gets all its memory beside a full one.", whole)]
