"""Did the limits, the library and its cache file reach the container?"""

from __future__ import annotations

import os
from dataclasses import replace

from hamipy.probe.checks.base import Check, breach
from hamipy.probe.model import MIB, Finding, mib
from hamipy.probe.schema import Card
from hamipy.probe.target import CACHE_VARIABLE, Target, entry_of, snapshot_of
from hamipy.slice import Snapshot


def _limits(memory: int, cores: int) -> str:
    parts = [mib(memory)] * bool(memory) + [f"{cores}% of the cores"] * bool(cores)
    return " and ".join(parts) or "no limit"


def variables(target: Target) -> Finding:
    if target.unreadable:
        mend = "Correct it in the pod's spec or in the device plugin's settings."
        return Finding("fail", target.unreadable, "limits that can be read", "A typing slip.", mend)
    if not target.cards:
        return Finding("unknown", "CUDA did not start, so the cards are not known")
    granted, seen = set(target.grants), {card.uuid for card in target.cards}
    if target.options.grants and granted != seen:
        return Finding(
            "fail",
            f"CUDA offers {', '.join(sorted(seen))}",
            f"the scheduler's grant, {', '.join(sorted(granted))}",
            "NVIDIA_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES is changed, or the pod is privileged.",
            "Remove those variables from the image and the spec, and run unprivileged.",
        )
    findings = {card.index: _card_variables(target, card) for card in target.cards}
    failed = {n: finding for n, finding in findings.items() if finding.status == "fail"}
    shown = failed or findings
    first = next(iter(shown.values()))
    if len(findings) == 1:
        return first
    return replace(first, seen="; ".join(f"card {n}: {one.seen}" for n, one in shown.items()))


def _card_variables(target: Target, card: Card) -> Finding:
    memory, cores = target.injected(card.uuid, card.index)
    seen = _limits(memory, cores)
    if target.options.expect_exclusive:
        if cores or 0 < memory < (card.total or memory + 1) * 0.98:
            cause, mend = "The pod was given a slice.", "Request the whole card."
            return Finding("fail", seen, "a whole card", cause, mend)
    elif not memory and not cores:
        return Finding(
            "fail",
            "no limit is injected",
            _limits(card.memory, card.cores) if card.memory or card.cores else "a limit",
            "The pod asked for no slice, or got its card past the device plugin.",
            "Request GPU memory in the pod's spec. For a whole card or MIG pass "
            "--expect-exclusive; outside a pod pass --memory.",
        )
    if abs(memory - card.memory) >= MIB or cores != card.cores:
        return Finding(
            "fail",
            seen,
            _limits(card.memory, card.cores),
            "The image or the spec overrides the variables, the slice was resized, or the "
            "request is in other units.",
            "Remove CUDA_DEVICE_*_LIMIT from the image and the spec. If Volcano has a "
            "gpuMemoryFactor, pass it as --memory-factor.",
        )
    return Finding("pass", seen)


def library(target: Target) -> Finding:
    survey = target.survey
    if survey.enforcers:
        return Finding("pass", ", ".join(f"{e.path} by {e.source}" for e in survey.enforcers))
    if target.options.expect_exclusive:
        return Finding("skip", "a whole card needs no enforcer")
    expected = "a preloaded library that stands in for the driver"
    if missing := [preload for preload in survey.preloads if not preload.loaded]:
        return Finding(
            "fail",
            f"{missing[0].source} names {missing[0].path}, which is not loaded",
            expected,
            "The file is missing, unreadable, or built for another machine.",
            "Make the preload name the path at which the library is mounted.",
        )
    if target.options.library == "none":
        return Finding("fail", "none is loaded", expected, "--library none.", "Name a library.")
    return Finding(
        "fail",
        "none is loaded",
        expected,
        "/etc/ld.so.preload is not mounted (as under CUDA_DISABLE_CONTROL), or LD_PRELOAD is lost.",
        "Remove CUDA_DISABLE_CONTROL from the spec, or put `hamipy path library` in LD_PRELOAD.",
    )


def start(target: Target) -> Finding:
    survey = target.survey
    if not survey.fault:
        count = len(target.cards)
        return Finding("pass", f"CUDA {survey.driver}, {count} card{'s' * (count != 1)}")
    cause = "The enforcer cannot read its limits or its cache file, or does not suit this driver."
    finding = breach(target, survey.fault, "cuInit succeeds", cause)
    return replace(finding, mend="Mend what the other injection checks or its message name.")


def cache(target: Target) -> Finding:
    if not target.survey.enforcers or not target.configs or not target.configs[0].is_slice:
        return Finding("skip", "there is no enforcer, or no slice")
    config = target.configs[0]
    path = config.cache
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if not os.access(nearest, os.R_OK | os.W_OK) or nearest.is_dir() == (nearest == path):
        return Finding(
            "fail",
            f"{path} cannot be written by uid {os.geteuid()}",
            "a file that every process of the container can write",
            f"{nearest} is read-only, another user's, or of the wrong kind.",
            f"Mount a writable folder there, or point {CACHE_VARIABLE} at one.",
        )
    if not (snapshot := snapshot_of(config)):
        return Finding("skip", f"the enforcer keeps no file in HAMi's layout at {path}")
    return _stale(target, snapshot) or Finding("pass", f"{path}, in the format {snapshot.format}")


def _stale(target: Target, snapshot: Snapshot) -> Finding | None:
    """HAMi-core obeys the file, which holds the limits of whichever process made it."""
    for card in target.cards:
        entry = entry_of(snapshot, card.uuid)
        stated = target.configs[0].limits_for(card.uuid, card.index)[0]
        if entry and stated and entry.limit != stated and snapshot.format != "hamipy":
            return Finding(
                "fail",
                f"{target.configs[0].cache} holds {_limits(entry.limit, 0)} for card {card.index}",
                f"{mib(stated)}, as the variable says",
                "An earlier process with other variables made the file, or the enforcer misread "
                "the variable.",
                "Write the limit in whole MiB, as 2000m, and delete the file while nothing runs.",
            )
    return None


CHECKS = [
    Check(f"injection.{function.__name__}", summary, on_slice=function, quick=True)
    for function, summary in (
        (variables, "Every card has a limit, and it is the one that was requested."),
        (library, "A preloaded library stands in for the driver in new processes."),
        (start, "CUDA starts under the enforcer."),
        (cache, "The cache file can be written, and holds no stale limit."),
    )
]
