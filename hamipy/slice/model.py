"""What a cache file says. Sizes are bytes, and a limit of 0 is none. All text is the tenant's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

Policy = Literal["default", "force", "disable"]
Cause = Literal["slice", "card", "denied"]
MemoryPath = Literal["kernel", "api"]
Mode = Literal["enforce", "audit", "off"]
Stage = Literal["awake", "preparing", "ready", "leaving", "parked", "waiting", "returning", "lost"]
Format = Literal["hamipy", "hami-1.2", "hami-1.1", "hami-1.1-shifted", "hami-0"]

# In the order of the enums of csrc/slice/api.h.
POLICIES: tuple[Policy, ...] = ("default", "force", "disable")
CAUSES: tuple[Cause, ...] = ("slice", "card", "denied")
FORMATS: tuple[Format, ...] = ("hamipy", "hami-1.2", "hami-1.1", "hami-1.1-shifted", "hami-0")
MEMORY_PATHS: tuple[MemoryPath | None, ...] = (None, "kernel", "api")
STAGES: tuple[Stage | None, ...] = (None, *get_args(Stage))
MODES: tuple[Mode, ...] = ("enforce", "enforce", "audit", "off")  # the first is "not set"


class Modes(NamedTuple):
    memory: Mode = "enforce"
    cores: Mode = "enforce"

    def __str__(self) -> str:
        """As `--mode` takes it."""
        is_one = self.memory == self.cores
        return self.memory if is_one else f"memory={self.memory},cores={self.cores}"


class Orders(NamedTuple):
    """What the node's operator has set for a slice. The two parts of the grace add up."""

    memory: Mode = "enforce"
    cores: Mode = "enforce"
    grace_mib: int = 0
    grace_ppm: int = 0

    @property
    def modes(self) -> Modes:
        return Modes(self.memory, self.cores)


class Parking(NamedTuple):
    wakes: int = 0
    """How often a process of the slice has woken."""
    wake_seconds: float = 0
    """How long the latest took, with any wait for room."""
    order: int = 0
    refusal: str = ""
    """Why the latest order to park was refused."""


class Kinds(NamedTuple):
    """Memory by what took it."""

    context: int = 0
    allocations: int = 0
    pools: int = 0
    graphs: int = 0
    unannounced: int = 0
    """Code, stacks, the device heap and graphics."""


@dataclass(frozen=True, slots=True)
class Use:
    """What one process has of one card."""

    card: int
    total: int
    by_kind: Kinds
    estimated: bool
    """NVML could not measure this process, so its context is charged by an estimate."""
    utilization: int
    busy_seconds: float
    parked: int = 0
    """In host memory, and no part of `total`."""


@dataclass(frozen=True, slots=True)
class Process:
    """In our format a live process; in HAMi-core's, one that has not exited cleanly."""

    pid: int
    """As the process itself sees it."""
    host_pid: int
    """As NVML lists it; 0 if unknown."""
    pid_namespace: int
    """The inode of its /proc/self/ns/pid; 0 if unknown."""
    name: str
    policy: Policy
    meter_failed: bool
    uses: tuple[Use, ...]
    memory_path: MemoryPath | None = None
    """Where its memory is charged. None before it has chosen, and for an older library."""
    started_off: bool = False
    """It began in the mode `off`, so it is not counted, and no later mode reaches it."""
    stage: Stage | None = None
    """Of parking. None unless it has opted in."""


@dataclass(frozen=True, slots=True)
class Card:
    index: int
    """The entry in the file, which is NVML's index inside a container of up to 16 cards."""
    uuid: str
    denied: bool
    """The slice was given other cards, and this one refuses it."""
    limit: int
    limit_ceiling: int
    """From the operator file."""
    grace: int
    used: int
    """It may exceed the processes' sum, since shared memory can outlive its owner."""
    by_kind: Kinds
    estimated: bool
    peak: int
    wanted: int
    """The smallest limit under which no single refusal so far would have happened."""
    refusals: int
    queries: int
    """How often a program has asked CUDA for the free or total memory."""
    cores: int
    cores_ceiling: int
    cores_lent: int
    """The cap that the coordinator has leased in place of `cores`, or 0."""
    utilization: int
    busy_seconds: float
    throttled_seconds: float
    active_at: float
    """When the slice last launched, ran or waited to launch work, on `time.monotonic()`."""
    throttled_at: float
    """When the core limit last held up a launch, on `time.monotonic()`."""
    limit_stated: int = 0
    """What the pod asked for. `limit` differs once `hamipy set` has moved it."""
    cores_stated: int = 0
    refused_at: float = 0
    """When the limit last refused a request, on `time.time()`; 0 if none is on record."""
    audit_refusals: int = 0
    """The requests that `audit` let pass, and `enforce` would have refused."""
    audit_delay_seconds: float = 0
    """How much longer its work under `audit` would have taken under `enforce`."""
    active_seconds: float = 0
    """The time in which it has had work, without pauses of over a second."""
    free_queries: int = 0
    """Those of `queries` that asked for the free memory. CUDA's runtime always asks the total."""
    parked: int = 0
    """In host memory. It is no part of `used`, but counts against the limit."""
    room_awaited: int = 0
    """The free memory that a process waits for, since the card is full."""


@dataclass(frozen=True, slots=True)
class Holder:
    pid: int
    name: str
    bytes: int


@dataclass(frozen=True, slots=True)
class Failure:
    """One out-of-memory error, and the slice as it stood then."""

    number: int
    time: float
    pid: int
    name: str
    call: str
    card: int
    cause: Cause
    request: int
    cost: int
    """The request as the card would have rounded it."""
    limit: int
    used: int
    by_kind: Kinds
    holders: tuple[Holder, ...]
    """The largest, at most four."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    format: Format
    policy: Policy
    priority: int
    recent_kernel: int
    utilization_switch: int
    last_kernel_time: int
    blocked: bool
    """Launches are paused for a higher priority, by a monitor or by the coordinator's lease."""
    switch_on: bool
    """Under the default policy the core limit applies; the lease outranks the monitor's field."""
    cards: tuple[Card, ...]
    processes: tuple[Process, ...]
    failures: tuple[Failure, ...]
    """Oldest first."""
    memory_path: MemoryPath | None = None
    """It is "api" if any live process is on that path, or else "kernel" if any is on that one."""
    modes: Modes = Modes()  # noqa: RUF009 - a tuple
    """In force."""
    own_modes: bool = False
    """`hamipy set` or `hamipy run` has chosen one of them, in place of the node's."""
    library: str | None = None
    """hamipy's version in the slice. None under HAMi-core, and before the first process."""
    started_off: int = 0
    """How many live processes began in the mode `off`."""
    yields: bool = False
    """Its launches wait while a slice of higher priority has work on the card."""
    waived: Failure | None = None
    """Of the requests that only `audit` let pass, the one at the highest use."""
    parking: Parking = Parking()  # noqa: RUF009 - a tuple


class CardPulse(NamedTuple):
    """The fields of `Card` that the coordinator steers by."""

    entry: int
    uuid: str
    limit: int
    cores: int
    busy_seconds: float
    active_at: float
    throttled_at: float
    busy_page: int = 0
    """Slices with the same one can yield to each other by rank. It is 0 for one that cannot."""


class Pulse(NamedTuple):
    """The fields of `Snapshot` that the coordinator steers by. Denied cards are left out."""

    format: Format
    policy: Policy
    priority: int
    recent_kernel: int
    utilization_switch: int
    last_kernel_time: int
    cards: list[CardPulse]
    orders: Orders = Orders()
    cores_mode: Mode = "enforce"
    refusals: int = 0
    waived: int = 0
    called_at: float = 0
    """The latest CUDA call of a process that has opted in to parking, on `time.monotonic()`."""
    awaits_room: bool = False
