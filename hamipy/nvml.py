"""The cards' true figures, from NVML, past any preloaded enforcer.

pynvml looks its functions up with the `dlsym` that enforcers replace, so it would show the slice.
This file imports nothing heavy, and no CUDA context is ever made.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_uint, c_ulonglong, c_void_p
from functools import cache
from typing import Any, NamedTuple

from hamipy.errors import HamipyError

_GLIBC_VERSIONS = (b"GLIBC_2.34", b"GLIBC_2.2.5", b"GLIBC_2.17")
_FUNCTION_NOT_FOUND = 13
_CHILD_SECONDS = 60
_PROCESSES_MAX = 2048
_TEXT_MAX = 96
_NOT_AVAILABLE = 2**64 - 1


class NvmlError(HamipyError):
    """There is no NVIDIA driver to ask, or no such card."""


class CardInfo(NamedTuple):
    """A whole card. Sizes are bytes; None, or empty text, is what NVML cannot tell."""

    index: int  # type: ignore[assignment]
    uuid: str
    name: str
    total: int | None = None
    used: int | None = None
    free: int | None = None
    reserved: int | None = None
    """Kept by the driver: total = reserved + used + free."""
    utilization: int | None = None
    bus_id: str = ""
    temperature: int | None = None
    driver_version: str = ""
    cuda_version: int | None = None
    """As 12090 for 12.9."""
    processes: tuple[tuple[int, int | None], ...] = ()
    """Each compute process's pid, which may be the host's, and its memory."""
    memory_utilization: int | None = None
    instances: tuple[tuple[Any, ...], ...] = ()
    """Those of a card in MIG mode; see `split_instances`."""
    milliwatts: int | None = None
    ecc_errors: tuple[int | None, int | None] = (None, None)
    """Corrected and uncorrected, over the card's life."""

    @property
    def simulated(self) -> bool:
        return "simulated" in self.name.lower()


class Question(NamedTuple):
    """A call of NVML that fills memory, for what `CardInfo` lacks."""

    call: str
    arguments: tuple[int, ...] = ()
    """Those between the card and the outputs."""
    outputs: int = 1
    """How many pointers it takes. They are 8 bytes apart in the answer."""
    first_word: int = 0
    """What NVML reads there first: a structure's version, a field's id, or a list's room."""
    is_text: bool = False


class _Memory(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        *((name, c_ulonglong) for name in ("total", "reserved", "free", "used")),
    )


class _Process(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("used", c_ulonglong), ("instance", c_uint * 2))


@cache
def _dlsym() -> Any:
    """libc's own."""
    loader = ctypes.CDLL("libdl.so.2")
    loader.dlvsym.restype, loader.dlvsym.argtypes = c_void_p, (c_void_p, c_char_p, c_char_p)
    found = (loader.dlvsym(loader._handle, b"dlsym", version) for version in _GLIBC_VERSIONS)
    return ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)(next(filter(None, found)))


def loaded_enforcer() -> str | None:
    """The path of the library that stands in front of the driver in this process, if any."""
    address = _dlsym()(None, b"cuMemAlloc_v2")
    info = (c_char_p * 4)()  # a Dl_info, which starts with the file's name
    if not address or not ctypes.CDLL("libdl.so.2").dladdr(c_void_p(address), info):
        return None
    path = os.fsdecode(info[0] or b"")
    return None if os.path.basename(path).startswith("libcuda.so") else path


class _Nvml:
    def __init__(self) -> None:
        try:
            self._handle = ctypes.CDLL("libnvidia-ml.so.1")._handle
        except OSError as error:
            raise NvmlError(f"no NVIDIA driver was found ({error})") from error

    def call(self, name: str, *arguments: Any) -> int:
        address = _dlsym()(self._handle, name.encode())
        return int(ctypes.CFUNCTYPE(c_int)(address)(*arguments)) if address else _FUNCTION_NOT_FOUND

    def number(self, name: str, *arguments: Any, word: int = 0) -> int | None:
        """One word of the answer, which may be a small structure."""
        words = (c_uint * 2)()
        return None if self.call(name, *arguments, words) else int(words[word])

    def ecc_errors(self, device: c_void_p, kind: int) -> int | None:
        total = c_ulonglong()
        failed = self.call("nvmlDeviceGetTotalEccErrors", device, kind, 1, byref(total))
        return None if failed else total.value

    def text(self, name: str, *arguments: Any) -> str:
        buffer = ctypes.create_string_buffer(_TEXT_MAX)
        failed = self.call(name, *arguments, buffer, len(buffer))
        return "" if failed else buffer.value.decode(errors="replace")

    def answer(self, index: int, question: Question) -> bytes | None:
        device, words = c_void_p(), (c_uint * 1024)(question.first_word)
        if self.call("nvmlDeviceGetHandleByIndex_v2", index, byref(device)):
            return None
        card = [device] * question.call.startswith("nvmlDevice")
        outputs = [byref(words, 8 * place) for place in range(question.outputs)]
        room = [_TEXT_MAX] * question.is_text
        failed = self.call(question.call, *card, *question.arguments, *outputs, *room)
        return None if failed else bytes(words)[:_TEXT_MAX]

    def memory(self, device: c_void_p) -> tuple[int | None, int | None, int | None, int | None]:
        # Version 2 first: NVML may answer version 1 through the exported, and so hooked, name.
        new = _Memory(version=ctypes.sizeof(_Memory) | 2 << 24)
        status = self.call("nvmlDeviceGetMemoryInfo_v2", device, byref(new))
        if not status:
            return new.total, new.used, new.free, new.reserved
        old = (c_ulonglong * 3)()
        if status == _FUNCTION_NOT_FOUND and not self.call("nvmlDeviceGetMemoryInfo", device, old):
            return old[0], old[2], old[1], 0
        return None, None, None, None

    def processes(self, device: c_void_p) -> tuple[tuple[int, int | None], ...]:
        entries, count = (_Process * _PROCESSES_MAX)(), c_uint(_PROCESSES_MAX)
        if self.call("nvmlDeviceGetComputeRunningProcesses_v3", device, byref(count), entries):
            return ()
        listed = entries[: count.value]
        return tuple((one.pid, None if one.used == _NOT_AVAILABLE else one.used) for one in listed)

    def instances(self, device: c_void_p) -> tuple[tuple[Any, ...], ...]:
        found = []
        for number in range(self.number("nvmlDeviceGetMaxMigDeviceCount", device) or 0):
            part = c_void_p()
            if not self.call("nvmlDeviceGetMigDeviceHandleByIndex", device, number, byref(part)):
                uuid = self.text("nvmlDeviceGetUUID", part)
                found.append((uuid, *self.memory(part), self.processes(part)))
        return tuple(found)

    def card(self, index: int) -> CardInfo | None:
        device = c_void_p()
        if self.call("nvmlDeviceGetHandleByIndex_v2", index, byref(device)):
            return None
        pci = ctypes.create_string_buffer(68)
        self.call("nvmlDeviceGetPciInfo_v3", device, pci)
        return CardInfo(
            index,
            self.text("nvmlDeviceGetUUID", device),
            self.text("nvmlDeviceGetName", device),
            *self.memory(device),
            utilization=self.number("nvmlDeviceGetUtilizationRates", device),
            bus_id=pci.raw[36:].partition(b"\0")[0].decode(errors="replace"),
            temperature=self.number("nvmlDeviceGetTemperature", device, 0),
            driver_version=self.text("nvmlSystemGetDriverVersion"),
            cuda_version=self.number("nvmlSystemGetCudaDriverVersion_v2"),
            processes=self.processes(device),
            memory_utilization=self.number("nvmlDeviceGetUtilizationRates", device, word=1),
            instances=self.instances(device),
            milliwatts=self.number("nvmlDeviceGetPowerUsage", device),
            ecc_errors=(self.ecc_errors(device, 0), self.ecc_errors(device, 1)),
        )


@cache
def _started(pid: int) -> _Nvml:
    """Starting NVML can take a second, so it is done once in each process."""
    nvml = _Nvml()
    if status := nvml.call("nvmlInitWithFlags", 0):
        raise NvmlError(f"the NVIDIA driver does not answer (nvmlInit gave error {status})")
    return nvml


def _cards() -> list[tuple[Any, ...]]:
    nvml = _started(os.getpid())
    cards = map(nvml.card, range(nvml.number("nvmlDeviceGetCount_v2") or 0))
    return [tuple(card) for card in cards if card and card.uuid]


def _answers(indices: list[int], questions: list[tuple[Any, ...]]) -> list[list[bytes | None]]:
    nvml = _started(os.getpid())
    return [[nvml.answer(index, Question(*one)) for one in questions] for index in indices]


def _report(read: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    try:
        print(repr(read(*arguments)))
    except NvmlError as error:
        sys.exit(str(error))


def _read(environment: Mapping[str, str], read: Callable[..., object], *arguments: Any) -> Any:
    """A process can load only one driver, so a child reads an environment that names another."""
    if _driver_choice(environment) == _driver_choice(os.environ) == _choice_at_start():
        return read(*arguments)
    import ast
    import subprocess

    program = "import sys; sys.path.append(sys.argv[1]); import hamipy.nvml as n; "
    program += f"n._report(n.{read.__name__}, {arguments!r})"
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", program, root],
            stdin=subprocess.DEVNULL,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_CHILD_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise NvmlError(f"NVML gave no answer in {_CHILD_SECONDS} s") from error
    except OSError as error:
        raise NvmlError(f"cannot start Python to ask NVML ({error})") from error
    if child.returncode:
        raise NvmlError("; ".join(child.stderr.splitlines()[-2:]) or "NVML crashed")
    return ast.literal_eval(child.stdout)


def _driver_choice(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name == "LD_LIBRARY_PATH" or name.startswith("HAMIPY_SIM_")
    }


def _choice_at_start() -> dict[str, str] | None:
    """The loader goes by the environment that the process started with."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return None
    return _driver_choice(dict(entry.partition("=")[::2] for entry in entries))


def list_cards(environment: Mapping[str, str] | None = None) -> list[CardInfo]:
    """The cards that a process with this environment has, in NVML's order.

    Raises NvmlError where there is no driver.
    """
    environment = os.environ if environment is None else environment
    return [CardInfo(*fields) for fields in _read(environment, _cards)]


def ask(
    environment: Mapping[str, str], indices: list[int], questions: Sequence[Question]
) -> dict[int, dict[Question, bytes]]:
    """What each of these cards answers. A question that it cannot answer is left out."""
    if not (indices and questions):
        return {index: {} for index in indices}
    answers = _read(environment, _answers, indices, list(map(tuple, questions)))
    return {
        index: {question: got for question, got in zip(questions, row, strict=True) if got}
        for index, row in zip(indices, answers, strict=True)
    }


def split_instances(cards: Sequence[CardInfo]) -> list[CardInfo]:
    """What CUDA can use: a card in MIG mode gives way to its instances, which share its index."""
    fields = ("uuid", "total", "used", "free", "reserved", "processes")
    return [
        card._replace(instances=(), **dict(zip(fields, instance, strict=False)))
        for card in cards
        for instance in card.instances or [()]
    ]


def find_card(name: str | int, cards: Sequence[CardInfo]) -> CardInfo:
    """The card with this NVML index, PCI bus id, UUID or start of a UUID."""
    wanted = str(name).strip().lower()
    matches = [
        card
        for card in cards
        if wanted == str(card.index)
        or (wanted[:4] in ("gpu-", "mig-") and card.uuid.lower().startswith(wanted))
        or (":" in wanted and "." in wanted and card.bus_id.lower().endswith(wanted))
    ]
    if len(matches) == 1:
        return matches[0]
    problem = "more than one card matches" if matches else "there is no card"
    known = ", ".join(f"{card.index} ({card.uuid[:12]})" for card in cards) or "none"
    raise NvmlError(f"{problem} {str(name)!r}: give an index or a UUID. The cards are: {known}")
