"""Runs the chosen checks on every card. This process never loads the CUDA driver."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile

from hamipy.probe.bench import Bench
from hamipy.probe.checks import Check, list_checks
from hamipy.probe.checks.base import breach
from hamipy.probe.child import Crashed, Hung, Interrupted
from hamipy.probe.grant import read_grants
from hamipy.probe.identity import evidence_of, identify, read_enforcers
from hamipy.probe.model import Concluded, Finding, ProbeError, Report, Result, mib
from hamipy.probe.schema import Card
from hamipy.probe.target import Options, Target
from hamipy.probe.worker.driver import CudaError, Lacking
from hamipy.probe.worker.paths import BadMemory
from hamipy.slice import parse_cores, parse_size

TIMEOUT = 20.0
MOST_HANGS = 3
CARDS_AT_ONCE = 8


class Observer:
    """Hears of a run as it goes, from several threads if there are several cards."""

    def planned(self, count: int) -> None: ...

    def began(self, check: Check, card: Card | None) -> None: ...

    def finished(self, result: Result) -> None: ...


def run_probe(
    *,
    memory: int | str | None = None,
    cores: int | str | None = None,
    sim: bool = False,
    library: str | os.PathLike[str] | None = None,
    only: Iterable[str] = (),
    skip: Iterable[str] = (),
    quick: bool = False,
    expect_memory: int | str | None = None,
    expect_cores: int | str | None = None,
    expect_exclusive: bool = False,
    annotations: str | os.PathLike[str] | None = None,
    memory_factor: int = 1,
    force: bool = False,
    timeout: float = TIMEOUT,
    environment: Mapping[str, str] | None = None,
    observer: Observer | None = None,
) -> Report:
    """Test a slice. The keywords are the options of `hamipy probe`.

    With `memory` or `cores` the slice is a new one; otherwise it is that of `environment`
    (default: ours). `library` may be "none". Raises HamipyError if the probe cannot run.
    """
    only = only if isinstance(only, str) else list(only)
    checks = list_checks(only, skip, quick=quick)
    if not checks:
        raise ProbeError("every chosen check is also skipped")
    if not 0 < timeout <= 3600:
        raise ProbeError(f"the time limit must be above 0 and at most 3600 s, not {timeout}")
    options = Options(
        memory=_read(parse_size, memory, "--memory"),
        cores=_read(parse_cores, cores, "--cores"),
        sim=sim,
        library=None if library is None else os.fspath(library),
        expect_memory=_read(parse_size, expect_memory, "--expect-memory"),
        expect_cores=_read(parse_cores, expect_cores, "--expect-cores"),
        expect_exclusive=expect_exclusive,
        grants=read_grants(os.fspath(annotations), memory_factor) if annotations else [],
        force=force,
        timeout=timeout,
    )
    started, began = time.time(), time.monotonic()
    with ExitStack() as stack:
        try:
            target = Target(options, os.environ if environment is None else environment, stack)
        except (Crashed, Hung) as error:
            raise ProbeError(f"Python does not start under LD_PRELOAD: {error}") from error
        enforcers = read_enforcers(target.survey.enforcers)
        results = _run_all(target, checks, observer or Observer())
        computed = [card.uuid for card in takewhile(partial(_computes, target), target.cards)]
        doubt = _doubt(target, list_checks(only, quick=quick), results)
        if enforcers != read_enforcers(target.survey.enforcers):  # each check loads it anew
            doubt = "the enforcer's file changed during the run"
    simulated = sim or any(card.simulated for card in target.cards)
    evidence = evidence_of(simulated, target.cards, computed)
    return Report(
        simulated=simulated,
        driver=target.survey.driver,
        enforcers=tuple(enforcer.path for enforcer in target.survey.enforcers),
        cards=tuple(target.cards),
        results=tuple(results),
        started=started,
        seconds=time.monotonic() - began,
        proved=_proved(target, checks, results),
        doubt=doubt,
        modes=target.modes,
        grace=target.grace,
        tested=identify(target.survey, enforcers, evidence, target.base),
        not_run=tuple(check.name for check in list_checks() if check not in checks),
    )


def _read(parse: Callable[[str, str], int], value: int | str | None, name: str) -> int | None:
    if value is None:
        return None
    if not str(value).strip():  # most likely an unset shell variable
        raise ProbeError(f"{name} is empty; 0 means no limit")
    return parse(str(value), name)


def _run_all(target: Target, checks: Sequence[Check], observer: Observer) -> list[Result]:
    of_slice = [check for check in checks if check.on_slice]
    of_card = [check for check in checks if check.on_card]
    observer.planned(len(of_slice) + len(of_card) * len(target.cards))
    results = _run_each(target, of_slice, None, observer)
    if not target.cards:
        finding = Finding("unknown", f"CUDA did not start: {target.survey.fault}")
        return results + [Result(check.name, None, finding, 0) for check in of_card]
    # Each card has a limit of its own, so the cards can be tested at the same time.
    with ThreadPoolExecutor(min(CARDS_AT_ONCE, os.cpu_count() or 1)) as pool:
        try:
            runs = [
                pool.submit(_run_each, target, of_card, card, observer) for card in target.cards
            ]
            return results + [result for run in runs for result in run.result()]
        except BaseException:
            target.stop.set()
            raise


def _run_each(
    target: Target, checks: Sequence[Check], card: Card | None, observer: Observer
) -> list[Result]:
    results, hangs = [], 0
    for check in checks:
        if target.stop.is_set():
            raise Interrupted
        observer.began(check, card)
        began = time.monotonic()
        finding = Finding("unknown", f"not run, since {hangs} checks have hung")
        try:
            finding = _run_one(target, check, card) if hangs < MOST_HANGS else finding
        except Hung as error:
            hangs += 1
            cause = "The enforcer is deadlocked, or the machine is far too busy (see --timeout)."
            finding = breach(target, str(error), "an answer", cause)
        index = card.index if card else None
        results.append(Result(check.name, index, finding, time.monotonic() - began))
        observer.finished(results[-1])
    return results


def _set_aside(target: Target, check: Check) -> str:
    """Why the operator does not mean this check to hold, or nothing."""
    if check.group == "injection":
        return "the slice is in the mode off" if set(target.modes) == {"off"} else ""
    if check.group == "compute":
        mode = target.modes.cores
        return f"the core cap is in the mode {mode}" if mode != "enforce" else ""
    if target.modes.memory != "enforce":
        return f"the memory limit is in the mode {target.modes.memory}"
    return f"the slice has {mib(target.grace)} of grace above its limit" if target.grace else ""


def _run_one(target: Target, check: Check, card: Card | None) -> Finding:
    if reason := _set_aside(target, check):
        return Finding("off", reason)
    try:
        if check.on_slice:
            return check.on_slice(target)
        assert card is not None
        assert check.on_card is not None
        with ExitStack() as stack:
            return check.on_card(Bench(target, card, stack, boundary=check.boundary))
    except Concluded as early:
        return early.finding
    except Lacking as error:
        return Finding("skip", str(error))
    except Crashed as error:
        return breach(target, str(error), "an answer", "The enforcer crashes on this call.")
    except (CudaError, BadMemory) as error:
        return breach(target, str(error), "success", "The enforcer breaks this call.")


def _computes(target: Target, card: Card) -> bool:
    """After the checks, so that it fails none, and only where one of them could take a context."""
    if card.uuid in target.contexts and not (card.simulated or card.mock):
        faults = Concluded, Lacking, CudaError, Crashed, Hung, ProbeError
        with suppress(*faults), ExitStack() as stack:
            return bool(Bench(target, card, stack, boundary=False).worker().ask("computes"))
    return False


def _proved(target: Target, checks: Sequence[Check], results: Sequence[Result]) -> tuple[str, ...]:
    def shown(names: set[str], cards: set[int]) -> bool:
        passed = {r.card for r in results if r.check in names and r.status == "pass"}
        return bool(cards) and cards <= passed

    claims = {
        "memory": shown(
            {check.name for check in checks if check.boundary},
            {card.index for card in target.cards if card.memory},
        ),
        "cores": shown(
            {check.name for check in checks if check.group == "compute"},
            {card.index for card in target.cards if card.cores},
        ),
    }
    return tuple(limit for limit, holds in claims.items() if holds)


def _doubt(target: Target, before_skipping: Sequence[Check], results: Sequence[Result]) -> str:
    boundaries = {check.name for check in before_skipping if check.boundary}
    tested = {r.card for r in results if r.check in boundaries and r.status != "skip"}
    limited = {card.index for card in target.cards if card.memory}
    if boundaries and limited - tested and not target.options.expect_exclusive:
        return "the memory boundary was skipped"
    if all(result.status == "skip" for result in results):
        return f"every check was skipped ({results[0].finding.seen})"
    return ""
