"""Explaining out-of-memory errors from the evidence in a cache file."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from hamipy.slice import CacheError, Failure, Snapshot, load_config, read_cache
from hamipy.slice.environment import home_of
from hamipy.slice.registry import kept_cache, list_slices
from hamipy.views.gather import card_numbers
from hamipy.views.terms import mode_note
from hamipy.views.text import MIB, count, duration, printable, size, wrap

Reason = Literal["slice", "context", "too large", "rounding", "enclosing slice", "card", "denied"]

_SUMMARIES = {
    "slice": "slice full",
    "context": "no room for a context",
    "enclosing slice": "outer slice full",
    "card": "card full",
    "denied": "not its card",
}
_KIND_NAMES = ("contexts", "allocations", "pools", "graphs", "code, stacks, heap and graphics")
_AUDIT_KIND_NAMES = (*_KIND_NAMES[:-1], "what HAMi-core missed (such as code, stacks and arrays)")


@dataclass(frozen=True, slots=True)
class Explanation:
    failure: Failure
    reason: Reason
    cause: str
    mend: str
    times: int = 1

    @property
    def summary(self) -> str:
        return _SUMMARIES.get(self.reason, self.reason)

    def render(self) -> str:
        failure = self.failure
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(failure.time))
        age = duration(max(time.time() - failure.time, 0))
        repeats = f", {self.times} times in a row" if self.times > 1 else ""
        holders = (f"{size(h.bytes)} by {h.name} (pid {h.pid})" for h in failure.holders)
        parts = {
            "Call": f"{failure.call} of {size(failure.request)}, by {failure.name} "
            f"(pid {failure.pid})",
            "Cause": self.cause,
            "In use": _by_kind(failure),
            "Held": ", ".join(holders),
            "Mend": self.mend,
        }
        lines = [wrap(text, " " * 10, f"  {label:<8}") for label, text in parts.items() if text]
        head = f"Out of memory on card {failure.card} at {when} ({age} ago){repeats}"
        return "\n".join([head, *lines])


def _other_ways(failure: Failure) -> str:
    kinds, holders = failure.by_kind, failure.holders
    if holders and holders[0].pid != failure.pid:
        return f"Or stop {holders[0].name} (pid {holders[0].pid}), which held the most."
    if len(holders) > 1 and 2 * kinds.context >= failure.used:
        return "Or run fewer processes: each pays for a context."
    if 2 * (kinds.pools + kinds.graphs) > failure.used:
        return "Or trim the pools and graphs: they count by what they have reserved."
    return "Or use less at once, as with a smaller batch."


def _diagnose(failure: Failure) -> tuple[Reason, str, str]:
    needed = failure.used + failure.cost
    left = size(max(failure.limit - failure.used, 0))
    standing = f"{size(failure.used)} of its {size(failure.limit)}"
    more = f"Ask for at least {-(-needed // MIB)}m."
    if failure.cause == "denied":
        mend = "Leave CUDA_VISIBLE_DEVICES as it was set, or ask for this card too."
        return "denied", "This card is not one of the slice's.", mend
    if failure.cause == "card":
        held = f"only {standing}" if failure.limit else f"{size(failure.used)}, with no limit"
        mend = (
            "A higher limit would not help. Either the card's limits add up to more than it has, "
            "or something on it is not limited: see `hamipy smi --node` on the host."
        )
        return "card", f"The card itself was full. The slice held {held}.", mend
    if not failure.limit or needed <= failure.limit:
        cause = (
            "This slice had room, so the slice around it was full, or another process had just "
            "freed its memory."
        )
        return "enclosing slice", cause, "Run `hamipy why` in the enclosing slice."
    if "Ctx" in failure.call and failure.limit < MIB:
        # The context was never made, so its recorded cost is only a token.
        cause = f"No CUDA context fits in a limit of {size(failure.limit)}."
        return "context", cause, "Give the limit a unit, as in 2000m."
    if "Ctx" in failure.call:
        cause = f"A CUDA context takes {size(failure.cost)}, and the slice had {left} left."
        return "context", cause, f"{more} Each process pays for a context of its own."
    if failure.used + failure.request <= failure.limit:
        cause = (
            f"Rounding. The request fitted in the {left} left, but the card hands memory out in "
            f"whole pages and blocks, and would have lost {size(failure.cost)}."
        )
        return "rounding", cause, f"{more} Or leave that much of the free memory unused."
    if failure.request > failure.limit:
        cause = f"This one request is larger than the whole limit of {size(failure.limit)}."
        return "too large", cause, f"{more} Or make the request smaller."
    cause = f"The slice was full: {standing} were in use, which left {left}."
    return "slice", cause, f"{more} {_other_ways(failure)}"


def explain(failure: Failure, times: int = 1) -> Explanation:
    return Explanation(failure, *_diagnose(failure), times)


def explain_audit(snapshot: Snapshot) -> str:
    """What `enforce` would have done to the slice's memory, or nothing."""
    if not (worst := snapshot.waived):
        return ""
    total = count(sum(card.audit_refusals for card in snapshot.cards), "request")
    head = f"The mode audit let {total} pass that enforce would have refused"
    if worst.cause == "denied":
        return f"{head}: {worst.name} uses card {worst.card}, which the slice was not given."
    peak = max(
        [worst.used + worst.cost, *(c.peak for c in snapshot.cards if c.index == worst.card)]
    )
    return (
        f"{head}. The last to raise its use was {worst.call}, by {worst.name}: then it had "
        f"{_by_kind(worst, _AUDIT_KIND_NAMES)}, against a limit of {size(worst.limit)}. "
        f"Ask for at least {-(-peak // MIB)}m."
    )


def _by_kind(failure: Failure, names: Sequence[str] = _KIND_NAMES) -> str:
    kinds = sorted(zip(failure.by_kind, names, strict=True), reverse=True)
    return ", ".join(f"{size(amount)} in {name}" for amount, name in kinds if amount)


def explain_all(failures: Sequence[Failure]) -> list[Explanation]:
    """Newest first. A process's retries of one call are one entry."""
    runs = groupby(reversed(failures), lambda f: (f.pid, f.call, f.card, _diagnose(f)[0]))
    return [explain(run[0], len(run)) for run in (list(run) for _, run in runs)]


class Evidence(NamedTuple):
    where: str
    failures: tuple[Failure, ...] = ()
    simulated: bool = False
    snapshot: Snapshot | None = None
    cache: Path | None = None


def _evidence(where: str, cache: Path, simulated: bool) -> Evidence:
    return evidence_in(where, read_cache(cache), simulated)._replace(cache=cache)


def evidence_in(where: str, snapshot: Snapshot, simulated: bool) -> Evidence:
    if snapshot.format != "hamipy":
        raise CacheError(f"{where} is HAMi-core's, which keeps no record of its failures")
    return Evidence(where, snapshot.failures, simulated, snapshot)


def find_evidence(environment: Mapping[str, str], cache: Path | None) -> Evidence:
    """From `cache`, the slice that we are in, or else the user's run that failed last."""
    found = _search(environment, cache)
    if not (found.failures and found.snapshot):
        return found
    numbers = card_numbers(found.snapshot, environment)
    failures = (replace(one, card=numbers.get(one.card, one.card)) for one in found.failures)
    return found._replace(failures=tuple(failures))


def _search(environment: Mapping[str, str], cache: Path | None) -> Evidence:
    simulated = "HAMIPY_SIM_STATE" in environment
    if cache:
        return _evidence(f"the slice in {str(cache)!r}", cache.resolve(), simulated)
    config = load_config(environment)[0]
    if config.is_slice:
        if not config.cache.exists():
            return Evidence("this slice", (), simulated)
        return _evidence("this slice", config.cache, simulated)
    home = home_of(environment)
    places = [(config.cache, "the default slice", simulated)]
    for kind in (False, True):
        places.append((kept_cache(home, simulated=kind), "your last run that met one", kind))
    for run in list_slices(home, clean=False):
        places.append((run.cache, f"the running slice {run.id[:4]}", bool(run.simulator)))
    found = []
    for path, where, kind in places:
        with suppress(CacheError):
            found.append(_evidence(where, path, kind))
    nothing = Evidence("any slice that `hamipy run` has made here")
    return max((e for e in found if e.failures), key=lambda e: e.failures[-1].time, default=nothing)


def render_why(evidence: Evidence, most: int) -> str:
    snapshot = evidence.snapshot
    notes = [mode_note(snapshot.modes), explain_audit(snapshot)] if snapshot else []
    return "\n\n".join([_render_failures(evidence, most), *map(wrap, filter(None, notes))])


def _render_failures(evidence: Evidence, most: int) -> str:
    if not evidence.failures:
        return printable(f"No allocation has failed in {evidence.where}.")
    explanations = explain_all(evidence.failures)
    total = count(evidence.failures[-1].number, "failed allocation")
    head = wrap(f"{total} in {evidence.where}{' (simulated)' * evidence.simulated}, newest first.")
    rest = [f"`--all` shows {len(explanations) - most} more."] * (len(explanations) > most)
    return "\n\n".join([head, *(one.render() for one in explanations[:most]), *rest])
