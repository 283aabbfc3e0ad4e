"""The settings' names and types. Their defaults and ranges are in csrc/sim/settings.h."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, TypedDict


class RetiredSettings(TypedDict, total=False):
    """Accepted, with no effect: the simulator does what the real libcuda does."""

    resolver_differs: bool
    loads_at_launch: bool
    limits_shrink: bool
    reset_revives_on_use: bool
    primary_handle_changes: bool
    small_share: bool
    small_arrays_share: bool
    pool_grows_late: bool
    pool_trim_needs_sync: bool
    pool_free_trims: bool
    reclaim_pools: bool
    async_free: Literal["synchronize", "call"]
    graph_memory_at_instantiate: bool
    free_waits: bool
    legacy_query_covers_blocking: bool
    capture_unsafe: Literal["assumed", "known", "strict"]


class ProcessSettings(RetiredSettings, total=False):
    """Settings in which processes on one machine may differ."""

    driver_version: int
    reuse_handles: bool
    legacy_abi_works: bool
    fork_keeps_memory: bool
    context_mib: float
    green_context_mib: float
    stream_mib: float
    module_mib: float
    lazy_load_mib: float
    stack_kib: float
    graphics_mib: float
    pitch_bytes: int
    managed_eager: bool
    pool_step_mib: float
    binding_holds_memory: bool
    nvml: Literal["full", "gb10", "mig", "unsupported", "absent"]
    nvml_pids: Literal["container", "host", "mixed"]
    nvml_lists_thread: bool
    nvml_counts_managed: bool
    nvml_counts_imported: bool
    nvml_bad_samples: bool
    container: int
    host_pid: int
    kernel_us: float
    device_copy_gbps: float
    queue_depth: int
    spin_us: float
    realistic_costs: bool
    log_unmodelled: bool


class Settings(ProcessSettings, total=False):
    """All settings of a machine but its cards."""

    card_count: int
    cuda_order: Sequence[int]
    page_kib: int
    reserved_mib: float
    sms: int
    threads_per_sm: int
    exit_delay_ms: float
    turn_us: float
    switch_us: float
    sample_ms: float


def to_variables(settings: Mapping[str, object], known: Collection[str]) -> dict[str, str]:
    """Spell settings as HAMIPY_SIM_* variables, refusing names outside `known`."""
    for name in settings:
        if name in known:
            continue
        if name == "cards" or name in Settings.__annotations__:
            raise TypeError(f"setting {name} is the whole machine's; give it to Simulator()")
        hint = "".join(f"; did you mean {near}?" for near in get_close_matches(name, known, 1))
        raise TypeError(f"the simulator has no setting {name!r}{hint}")
    return {f"HAMIPY_SIM_{name.upper()}": _spell(name, value) for name, value in settings.items()}


def _spell(name: str, value: object) -> str:
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if isinstance(value, str) and value:
        return value
    if isinstance(value, Sequence) and value:
        return ",".join(_spell(name, item) for item in value)
    raise ValueError(f"setting {name} cannot be {value!r}")
