"""The fields of nvidia-smi's queries: their names and units, and where each comes from."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

from hamipy.nvml import Question
from hamipy.views.model import CardView, ProcessView, SliceView

Value = int | str | None
"""A number is in bytes for MiB, and in milliwatts for W."""

_FABRIC_COMPLETED = 3
_PCI = Question("nvmlDeviceGetPciInfo_v3")


class Row(NamedTuple):
    view: SliceView
    card: CardView
    answers: Mapping[Question, bytes]
    process: ProcessView = ProcessView(0, "", "", None, None)


class Field(NamedTuple):
    names: str
    """The header's name, then the others that nvidia-smi accepts."""
    read: Callable[[Row], Value]
    unit: str = ""
    questions: tuple[Question, ...] = ()
    """What `read` needs from NVML beyond the view."""


def _get(name: str, *arguments: int, **options: Any) -> Question:
    return Question(f"nvmlDeviceGet{name}", arguments, **options)


def _nvml(
    names: str, *asked: Question, unit: str = "", at: str = "I", show: Callable[..., Value] = int
) -> Field:
    """`at` is where the value is in each answer, as a format of `struct`."""

    def read(row: Row) -> Value:
        if not all(question in row.answers for question in asked):
            return None
        return show(*(part for one in asked for part in struct.unpack_from(at, row.answers[one])))

    return Field(names, read, unit, asked)


def _each(call: str, *names: str, **options: Any) -> Iterator[Field]:
    """A field for each output of one call."""
    for place, name in enumerate(names):
        yield _nvml(name, _get(call, outputs=len(names)), at=f"{8 * place}xI", **options)


def _text(names: str, call: str, *arguments: int) -> Field:
    def show(text: bytes) -> str:
        return text.partition(b"\0")[0].decode(errors="replace")

    return _nvml(names, _get(call, *arguments, is_text=True), at="96s", show=show)


def _by_id(names: str, number: int, unit: str = "", show: Callable[[int], Value] = int) -> Field:
    """One of NVML's `NVML_FI_DEV_` values, which comes with a status of its own."""
    asked = _get("FieldValues", 1, first_word=number)
    return _nvml(names, asked, unit=unit, at="28xIi", show=lambda bad, n: None if bad else show(n))


def _words(*words: str | None) -> Callable[[int], Value]:
    return dict(enumerate(words)).get


def _version_1(name: str, size: int) -> Question:
    return _get(name, first_word=size | 1 << 24)


def _pci(name: str, offset: int, digits: int, asked: Question = _PCI) -> Field:
    return _nvml(f"pci.{name}", asked, at=f"{offset}xI", show=lambda n: f"0x{n:0{digits}X}")


def _reason(name: str, *asked: Question, show: Callable[..., Value]) -> Field:
    names = f"clocks_event_reasons.{name} clocks_throttle_reasons.{name}"
    return _nvml(names, *asked, at="Q", show=show)


def _reasons() -> Iterator[Field]:
    known, active = _get("SupportedClocksThrottleReasons"), _get("CurrentClocksThrottleReasons")
    yield _reason("supported", known, show="0x{:016X}".format)
    yield _reason("active", active, show="0x{:016X}".format)
    names = "gpu_idle applications_clocks_setting sw_power_cap hw_slowdown sync_boost"
    names += " sw_thermal_slowdown hw_thermal_slowdown hw_power_brake_slowdown"
    for place, name in enumerate(names.split()):

        def show(known: int, active: int, bit: int = 1 << place) -> Value:
            return ("Active" if active & bit else "Not Active") if known & bit else None

        yield _reason(name, known, active, show=show)


def _ecc_errors() -> Iterator[Field]:
    places = {"device_memory": 2, "dram": 2, "register_file": 3, "l1_cache": 0, "l2_cache": 1}
    places |= {"texture_memory": 4, "cbu": 6, "sram": 7}
    kinds, spans = enumerate(("corrected", "uncorrected")), enumerate(("volatile", "aggregate"))
    for (kind, kind_name), (span, span_name) in product(kinds, spans):
        start = f"ecc.errors.{kind_name}.{span_name}"
        for name, place in places.items():
            yield _nvml(f"{start}.{name}", _get("MemoryErrorCounter", kind, span, place), at="Q")
        yield _nvml(f"{start}.total", _get("TotalEccErrors", kind, span), at="Q")


def _clocks(call: str, group: str, *kinds: int) -> Iterator[Field]:
    for kind in kinds:
        name = f"clocks.{group}.{('graphics', 'sm', 'memory', 'video')[kind]}"
        alias = f"clocks.{group}.{('gr', 'sm', 'mem', 'video')[kind]}".replace(".current", "")
        yield _nvml(f"{name} {alias}", _get(call, kind), unit="MHz")


def _bandwidth(row: Row) -> Value:
    """It is not measured by slice, which gets its part of the card's, as the enforcer shows it."""
    info = row.card.info
    if not (row.view.cache and info.name):
        return info.memory_utilization
    whole = info.utilization or 0
    return (info.memory_utilization or 0) * min(row.card.utilization or 0, whole) // max(whole, 1)


def _engine(name: str, call: str) -> Field:
    """No cache file records these, and the card's figure would pass for the slice's."""
    field = _nvml(f"utilization.{name}", _get(f"{call}Utilization", outputs=2), unit="%")
    return field._replace(read=lambda row: None if row.view.cache else field.read(row))


def _fabric_status(status: int, state: int) -> Value:
    words = ("Success", "Uninitialized", "Invalid Argument", "Not Supported")
    return (_words(*words)(status) or f"Error {status}") if state == _FABRIC_COMPLETED else None


_ON, _YES = _words("Disabled", "Enabled"), _words("No", "Yes")
_TIME = Field("timestamp", lambda _: datetime.now().strftime("%Y/%m/%d %H:%M:%S.%f")[:-3])
GPU_FIELDS = (
    _TIME,
    Field("driver_version", lambda row: row.card.info.driver_version),
    Field("count", lambda row: len(row.view.cards) + row.view.left_out),
    Field("index", lambda row: row.card.info.index),
    Field("name gpu_name", lambda row: row.card.info.name),
    _text("serial gpu_serial", "Serial"),
    Field("uuid gpu_uuid", lambda row: row.card.info.uuid),
    Field("memory.total", lambda row: row.card.total, "MiB"),
    Field("memory.reserved", lambda row: 0 if row.card.limit else row.card.info.reserved, "MiB"),
    Field("memory.used", lambda row: row.card.used, "MiB"),
    Field("memory.free", lambda row: row.card.free, "MiB"),
    Field("utilization.gpu", lambda row: row.card.utilization, "%"),
    Field("utilization.memory", _bandwidth, "%"),
    _engine("encoder", "Encoder"),
    _engine("decoder", "Decoder"),
    _engine("jpeg", "Jpg"),
    _engine("ofa", "Ofa"),
    Field("temperature.gpu", lambda row: row.card.info.temperature),
    _nvml("temperature.gpu.tlimit", _version_1("MarginTemperature", 8), at="4xi"),
    _by_id("temperature.memory", 82),
    _nvml("fan.speed", _get("FanSpeed"), unit="%"),
    _nvml("pstate", _get("PerformanceState"), show=lambda n: f"P{n}" if n < 16 else None),
    _nvml("power.management", _get("PowerManagementMode"), show=_ON),
    Field("power.draw", lambda row: row.card.info.milliwatts, "W"),
    _by_id("power.draw.average", 185, "W"),
    _by_id("power.draw.instant", 186, "W"),
    _nvml("power.limit", _get("PowerManagementLimit"), unit="W"),
    _nvml("enforced.power.limit", _get("EnforcedPowerLimit"), unit="W"),
    _nvml("power.default_limit", _get("PowerManagementDefaultLimit"), unit="W"),
    *_each("PowerManagementLimitConstraints", "power.min_limit", "power.max_limit", unit="W"),
    *_clocks("ClockInfo", "current", 0, 1, 2, 3),
    *_clocks("ApplicationsClock", "applications", 0, 2),
    *_clocks("DefaultApplicationsClock", "default_applications", 0, 2),
    *_clocks("MaxClockInfo", "max", 0, 1, 2),
    *_reasons(),
    _nvml("compute_cap", _get("CudaComputeCapability", outputs=2), at="I4xI", show="{}.{}".format),
    _nvml(
        "compute_mode",
        _get("ComputeMode"),
        show=_words("Default", "Exclusive_Thread", "Prohibited", "Exclusive_Process"),
    ),
    _nvml("display_mode", _get("DisplayMode"), show=_ON),
    _nvml("display_active", _get("DisplayActive"), show=_ON),
    _nvml("persistence_mode", _get("PersistenceMode"), show=_ON),
    _nvml(
        "addressing_mode",
        _version_1("AddressingMode", 8),
        at="4xI",
        show=_words("None", "HMM", "ATS"),
    ),
    _nvml("accounting.mode", _get("AccountingMode"), show=_ON),
    _nvml("accounting.buffer_size", _get("AccountingBufferSize")),
    *_each(
        "DriverModel", "driver_model.current", "driver_model.pending", show=_words("WDDM", "TCC")
    ),
    *_each(
        "GpuOperationMode",
        "gom.current gpu_operation_mode.current",
        "gom.pending gpu_operation_mode.pending",
        show=_words("All On", "Compute", "Low Double Precision"),
    ),
    *_each("MigMode", "mig.mode.current", "mig.mode.pending", show=_ON),
    *_each("GspFirmwareMode", "gsp.mode.current", "gsp.mode.default", show=_ON),
    _nvml("c2c.mode", _get("C2cModeInfoV"), show=_ON),
    Field("pci.bus_id gpu_bus_id", lambda row: row.card.info.bus_id),
    _pci("domain", 16, 4),
    _pci("bus", 20, 2),
    _pci("device", 24, 2),
    _pci("device_id", 28, 8),
    _pci("sub_device_id", 32, 8),
    _pci("baseClass", 24, 1, _version_1("PciInfoExt", 64)),
    _pci("subClass", 28, 1, _version_1("PciInfoExt", 64)),
    _nvml("pcie.link.gen.current", _get("CurrPcieLinkGeneration")),
    _nvml("pcie.link.gen.gpucurrent", _get("CurrPcieLinkGeneration")),
    _nvml("pcie.link.gen.max", _get("MaxPcieLinkGeneration")),
    _nvml("pcie.link.gen.gpumax", _get("GpuMaxPcieLinkGeneration")),
    Field("pcie.link.gen.hostmax", lambda _: None),  # NVML has no public call for it
    _nvml("pcie.link.width.current", _get("CurrPcieLinkWidth")),
    _nvml("pcie.link.width.max", _get("MaxPcieLinkWidth")),
    _text("vbios_version", "VbiosVersion"),
    _text("inforom.img inforom.image", "InforomImageVersion"),
    _text("inforom.oem", "InforomVersion", 0),
    _text("inforom.ecc", "InforomVersion", 1),
    _text("inforom.pwr inforom.power", "InforomVersion", 2),
    *_each(
        "EncoderStats",
        "encoder.stats.sessionCount",
        "encoder.stats.averageFps",
        "encoder.stats.averageLatency",
    ),
    *_each("EccMode", "ecc.mode.current", "ecc.mode.pending", show=_ON),
    *_ecc_errors(),
    *(
        _nvml(names, _get("RetiredPages", cause, outputs=2, first_word=500))
        for names, cause in (
            ("retired_pages.single_bit_ecc.count retired_pages.sbe", 0),
            ("retired_pages.double_bit.count retired_pages.dbe", 1),
        )
    ),
    _nvml("retired_pages.pending", _get("RetiredPagesPendingStatus"), show=_YES),
    _by_id("reset_status.reset_required", 226, show=_YES),
    _by_id("reset_status.drain_and_reset_recommended", 227, show=_YES),
    *(
        _nvml(
            f"protected_memory.{name}", _get("ConfComputeProtectedMemoryUsage"), unit="MiB", at=at
        )
        for name, at in (("total", "Q"), ("used", "16xQ"), ("free", "8xQ"))
    ),
    _nvml(
        "fabric.state",
        _get("GpuFabricInfo"),
        at="24xB",
        show=_words(None, "Not Started", "In Progress", "Completed"),
    ),
    _nvml("fabric.status", _get("GpuFabricInfo"), at="16xI4xB", show=_fabric_status),
    _nvml(
        "vgpu_driver_capability.heterogenous_multivGPU",
        Question("nvmlGetVgpuDriverCapabilities", (0,)),
    ),
    _nvml("vgpu_device_capability.fractional_multiVgpu", _get("VgpuCapabilities", 0)),
    _nvml("vgpu_device_capability.heterogeneous_timeSlice_profile", _get("VgpuCapabilities", 1)),
    _nvml("vgpu_device_capability.heterogeneous_timeSlice_sizes", _get("VgpuCapabilities", 2)),
)
APP_FIELDS = (
    _TIME,
    Field("gpu_name", lambda row: row.card.info.name),
    Field("gpu_bus_id", lambda row: row.card.info.bus_id),
    _text("gpu_serial", "Serial"),
    Field("gpu_uuid", lambda row: row.card.info.uuid),
    Field("pid", lambda row: row.process.pid),
    Field("process_name name", lambda row: row.process.name),
    Field("used_gpu_memory used_memory", lambda row: row.process.used, "MiB"),
)
