"""The stored form of `hamipy run --report`. Fields may be added; none changes within a version."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from hamipy.errors import HamipyError
from hamipy.slice.usage import Usage
from hamipy.views.text import printable

FORMAT, VERSION = "hamipy-run-report", 1
LARGEST = 16 << 20
Bytes = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class CardReport(Struct, kw_only=True):
    """What one replica used on one card."""

    replica: Annotated[int, Meta(description="The replica's number, or 0 without --replicas.")]
    index: Annotated[int, Meta(description="The card's index, as nvidia-smi gives it.")]
    uuid: Annotated[str, Meta(description="The card's UUID.")]
    limit: Annotated[Bytes, Meta(description="The memory limit in bytes, or 0 for none.")]
    cores: Annotated[int, Meta(description="The cap in percent of the card's time, or 0 for none.")]
    peak_memory: Annotated[Bytes, Meta(description="The most bytes held, contexts included.")]
    enough_memory: Annotated[
        Bytes, Meta(description="The limit that would have been enough, rounded up to a whole MiB.")
    ]
    is_lower_bound: Annotated[
        bool, Meta(description="An allocation failed, so the program may need more than it shows.")
    ]
    took_what_it_saw: Annotated[
        bool, Meta(description="The program asked how much memory there is, and took most of it.")
    ]
    refusals: Annotated[int, Meta(description="The allocations that the limit refused.")]
    gpu_seconds: Annotated[float, Meta(description="The time for which it used the card.")]
    throttled_seconds: Annotated[float, Meta(description="The time that it waited for the cap.")]
    audit_refusals: Annotated[
        int, Meta(description="The allocations that `audit` let pass and `enforce` would refuse.")
    ]
    audit_delay_seconds: Annotated[
        float, Meta(description="The waiting that `enforce` would have added to `audit`.")
    ]


class RunReport(Struct, kw_only=True):
    """What `hamipy run --report-json` writes, and `--baseline` reads."""

    format: Annotated[str, Meta(description=f"Always `{FORMAT}`.")]
    version: Annotated[int, Meta(description=f"The version of this format, now {VERSION}.")]
    time: Annotated[str, Meta(description="When the command ended, in UTC, as RFC 3339 has it.")]
    status: Annotated[
        int, Meta(description="The command's exit status, or 128 plus the signal that ended it.")
    ]
    simulated: Annotated[bool, Meta(description="The figures are the simulator's, not a card's.")]
    seconds: Annotated[float, Meta(description="The longest replica's run, without any queueing.")]
    peak_memory: Annotated[
        Bytes, Meta(description="The highest peak of `cards`, in bytes. Baselines compare this.")
    ]
    enough_memory: Annotated[Bytes, Meta(description="The highest `enough_memory` of `cards`.")]
    is_lower_bound: Annotated[bool, Meta(description="Whether that is so of any of `cards`.")]
    refusals: Annotated[int, Meta(description="The sum over `cards`.")]
    gpu_seconds: Annotated[float, Meta(description="The sum over `cards`.")]
    throttled_seconds: Annotated[float, Meta(description="The sum over `cards`.")]
    cards: Annotated[
        list[CardReport],
        Meta(description="An entry for each card of each replica, and again if it was restarted."),
    ]


def summarise(runs: Sequence[tuple[int, Usage]], status: int) -> RunReport:
    """`runs` has each replica's number and usage. A negative `status` is a signal."""
    names = [name for name in CardReport.__struct_fields__ if name != "replica"]
    cards = [
        CardReport(replica=replica, **{name: getattr(card, name) for name in names})
        for replica, usage in sorted(runs, key=lambda run: run[0])
        for card in usage.cards
    ]
    usages = [usage for _, usage in runs]
    return RunReport(
        format=FORMAT,
        version=VERSION,
        time=datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        status=status if status >= 0 else 128 - status,
        simulated=any(usage.simulated for usage in usages),
        seconds=max(usage.seconds for usage in usages),
        peak_memory=max(usage.peak_memory for usage in usages),
        enough_memory=max(usage.enough_memory for usage in usages),
        is_lower_bound=any(card.is_lower_bound for card in cards),
        refusals=sum(card.refusals for card in cards),
        gpu_seconds=sum((card.gpu_seconds for card in cards), 0.0),
        throttled_seconds=sum((card.throttled_seconds for card in cards), 0.0),
        cards=cards,
    )


def encode(report: RunReport) -> bytes:
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def read(path: Path) -> RunReport:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
        if not 0 < len(content) <= LARGEST:
            raise ValueError(f"it is over {LARGEST >> 20} MiB" if content else "it is empty")
        found = json.loads(content)
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            raise ValueError(f'its "format" is not "{FORMAT}"')
        if found.get("version") != VERSION:
            raise HamipyError(
                f"{str(path)!r} is a report of version {found.get('version')!r:.20}, and this "
                f"hamipy reads version {VERSION}: upgrade hamipy, or record it again"
            )
        return msgspec.convert(found, RunReport)
    except OSError as error:
        raise HamipyError(
            f"cannot read {str(path)!r} ({error.strerror}): `hamipy run --report-json` records one"
        ) from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        raise HamipyError(
            f"{str(path)!r} is not a report of `hamipy run --report-json`: {printable(cause)}"
        ) from error
