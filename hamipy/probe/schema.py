"""What `hamipy probe --json` prints. Sizes are bytes, shares are percent, and a limit of 0 is none.

A field's name is its key, so none may be renamed. Its annotation holds its description, from which
the manual is generated. A field that release 0.1.0 did not write needs a default.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from hamipy.slice.model import Mode

VERSION = 1
Status = Literal["pass", "fail", "skip", "off", "unknown"]
Evidence = Literal["simulator", "mock", "card", "unknown"]


@dataclass(frozen=True, slots=True)
class Boundary:
    """How far a fill got."""

    limit: Annotated[int, "The memory limit."]
    other: Annotated[int, "What the slice held besides: contexts, other paths and other processes."]
    written: Annotated[int, "What the check allocated and wrote."]
    refused: Annotated[bool, "Whether the fill ended in a refusal while the card had room."]


@dataclass(frozen=True, slots=True)
class Share:
    """Work done in a load that wants the whole card."""

    cap: Annotated[int, "The core cap."]
    measured: Annotated[float, "The share of the card's time that the load got."]
    available: Annotated[
        float | None, "What the same load got past the enforcer, or null if that was not tried."
    ]
    series: Annotated[
        tuple[tuple[float, float], ...],
        "Pairs of the seconds since the load began, and the share in the stretch that ended then.",
    ]


@dataclass(frozen=True, slots=True)
class Card:
    """A card that was probed, and its limits."""

    index: Annotated[int, "NVML's index."]
    ordinal: Annotated[int, "CUDA's ordinal."]
    uuid: Annotated[str, "The UUID of the card or the MIG instance."]
    name: Annotated[str, "The model, as CUDA names it."]
    total: Annotated[int | None, "The whole card's memory, or null if NVML does not tell."]
    memory: Annotated[int, "The memory limit under test: the expected one, or else the injected."]
    cores: Annotated[int, "The core cap under test: the expected one, or else the injected."]

    @property
    def simulated(self) -> bool:
        return "simulated" in self.name.lower()

    @property
    def mock(self) -> bool:
        return "mock" in self.name.lower()


@dataclass(frozen=True, slots=True)
class Enforcer:
    """A preloaded library that stands in for the driver."""

    file: Annotated[str, "The file that the probed process loaded, with links resolved."]
    source: Annotated[str, "What loaded it: `LD_PRELOAD` or `/etc/ld.so.preload`."]
    sha256: Annotated[str | None, "The file's SHA-256, or null if it could not be read."]
    version: Annotated[str | None, "The version of hamipy's library, or null for any other."]


@dataclass(frozen=True, slots=True)
class Tested:
    """What was tested, and where."""

    evidence: Annotated[
        Evidence,
        "`simulator`; `mock`, for NVIDIA's libcuda on a mock kernel driver; `card`, only if a "
        "kernel computed a result on every card; or else `unknown`.",
    ] = "unknown"
    enforcers: Annotated[
        tuple[Enforcer, ...], "The enforcers that acted, in the order in which they were loaded."
    ] = ()
    probe_version: Annotated[str | None, "The version of hamipy that ran the checks."] = None
    driver_version: Annotated[str | None, "The driver's version, or null without NVML."] = None
    cards_present: Annotated[int | None, "How many cards NVML lists, or null without NVML."] = None
    node: Annotated[
        str | None,
        "`$NODE_NAME`; or else, outside Kubernetes and any container, the host name; or else null.",
    ] = None
    host: Annotated[str | None, "The host name, which in a container is not the node's."] = None
    pod: Annotated[str | None, "`$POD_NAME`, or null."] = None
    namespace: Annotated[str | None, "`$POD_NAMESPACE`, or null."] = None


@dataclass(frozen=True, slots=True)
class ModePair:
    """The mode of each limit."""

    memory: Annotated[Mode, "The memory limit's: `enforce`, `audit` or `off`."]
    cores: Annotated[Mode, "The core cap's: `enforce`, `audit` or `off`."]


@dataclass(frozen=True, slots=True)
class Row:
    """The result of one check on one card."""

    check: Annotated[str, "The check's name."]
    card: Annotated[int | None, "NVML's index, or null if the check is about the whole slice."]
    seconds: Annotated[float, "How long the check took."]
    status: Annotated[
        Status,
        "`pass`; `fail`; `skip`, if it does not apply; `off`, if policy, a mode or grace has set "
        "the limit aside; or `unknown`, if it could not tell.",
    ]
    seen: Annotated[str, "What happened."]
    expected: Annotated[str, "What should have happened, if the check failed."]
    cause: Annotated[str, "The likely cause of a failure."]
    mend: Annotated[str, "What to do about it, if anything."]
    boundary: Annotated[Boundary | None, "How far a fill got, or null if there was none."]
    share: Annotated[Share | None, "The share of GPU time that was measured, or null."]


@dataclass(frozen=True, slots=True)
class Outcome:
    """All that is printed if the probe could not run."""

    version: Annotated[int, "1. It rises when a field goes or changes its meaning."]
    verdict: Annotated[
        str,
        "`pass`, `fail` or `unknown`, of the checks that were chosen. With `error`, the probe "
        "could not run, and only `exit_code` and `headline` follow.",
    ]
    exit_code: Annotated[int, "The probe's exit status."]
    headline: Annotated[str, "The verdict in words, with what was not checked."]


@dataclass(frozen=True, slots=True, kw_only=True)
class Document(Outcome):
    """A whole report."""

    proved: Annotated[
        tuple[str, ...],
        "Which of `memory` and `cores` passed at least one test on every card that has that limit.",
    ]
    not_run: Annotated[
        tuple[str, ...], "The checks that `--quick`, `--only` or `--skip` left out."
    ] = ()
    tested: Annotated[Tested | None, "What was tested, and where. Release 0.1.0 lacks it."] = None
    mode: Annotated[ModePair | None, "The mode of each limit. Release 0.1.0 lacks it."] = None
    grace: Annotated[int, "How far the operator lets the slice pass its memory limit."] = 0
    simulated: Annotated[bool, "Whether the driver is the simulator."]
    cuda_version: Annotated[str, "The CUDA version that the driver supports, or empty if unknown."]
    enforcers: Annotated[tuple[str, ...], "The preloaded enforcers, as the preload names them."]
    started: Annotated[str, "When the run began, in UTC and ISO 8601."]
    seconds: Annotated[float, "How long the run took."]
    cards: Annotated[tuple[Card, ...], "The cards that were probed."]
    results: Annotated[tuple[Row, ...], "The result of each chosen check, on each card."]


@dataclass(frozen=True, slots=True)
class Pair:
    """One line of a comparison."""

    name: Annotated[str, "The fact or the check."]
    a: Annotated[str, "What the first report says, in words. It is empty if that has no such line."]
    b: Annotated[str, "What the second report says."]
    differs: Annotated[bool, "Whether the fact's text, or the check's status, differs."]


@dataclass(frozen=True, slots=True)
class Comparison:
    """What `hamipy probe --compare A B --json` prints."""

    version: Annotated[int, "1. It rises when a field goes or changes its meaning."]
    exit_code: Annotated[int, "0 if the verdicts and each check's status agree, and 1 if not."]
    headline: Annotated[str, "How the results differ, in words."]
    files: Annotated[tuple[str, str], "The two files, as they were named."]
    warnings: Annotated[tuple[str, ...], "Each reason why the two runs may not be comparable."]
    facts: Annotated[tuple[Pair, ...], "What each run tested, and its verdict."]
    checks: Annotated[tuple[Pair, ...], "Each check that is in either report."]
