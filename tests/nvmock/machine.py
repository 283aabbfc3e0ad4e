"""One mock machine: its state folder, its processes' environment, and its ledger."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import tempfile
from pathlib import Path

from tests.nvmock import build
from tests.nvmock.build import DRIVERS, MockError
from tests.nvmock.ledger import Ledger, UnknownRequest, parse_ledger

_PATIENCE = 60  # seconds


class Machine:
    """A fresh machine. `close`, or the end of a `with` block, removes its state."""

    def __init__(
        self,
        driver: str = "595",
        cards: int = 1,
        kernel_ns: int = 2000,
        copy_gbps: float = 0,
        context_overhead: int = 0,
    ) -> None:
        if driver not in DRIVERS:
            raise ValueError(f"driver must be one of {DRIVERS}, not {driver!r}")
        if cards not in (1, 2):
            raise ValueError(f"cards must be 1 or 2, not {cards!r}")
        if not (kernel_ns >= 0 and copy_gbps >= 0 and context_overhead >= 0):
            raise ValueError("kernel_ns, copy_gbps and context_overhead cannot be negative")
        build.cuda_folder(driver)
        settings = {
            "driver": driver,
            "kernel_ns": int(kernel_ns),
            "copy_gbps": copy_gbps,
            "context_overhead": int(context_overhead),
            "library": str(build.mock_library(driver)),
            "outside": str(build.outside_library()),
        }
        # The cards' memory is one vast sparse file, which few file systems but tmpfs allow.
        folder = Path(tempfile.mkdtemp(prefix="nvmock-", dir="/dev/shm"))
        (folder / "settings.json").write_text(json.dumps(settings))
        for name in ("state", "memory", "unknown"):
            (folder / name).touch()
        self._open(folder, owner=os.getpid())
        self._outside.nvmock_create(bytes(folder), cards)

    @classmethod
    def attach(cls) -> Machine:
        """The machine that this process runs on. Closing it removes nothing."""
        if "NVMOCK_DIR" not in os.environ:
            raise MockError("this process is not on the mock: run it with `python -m tests.nvmock`")
        machine = cls.__new__(cls)
        machine._open(Path(os.environ["NVMOCK_DIR"]), owner=None)
        return machine

    def _open(self, folder: Path, owner: int | None) -> None:
        self.folder, self._owner = folder, owner
        self._settings = json.loads((folder / "settings.json").read_text())
        self.driver: str = self._settings["driver"]
        self.library = Path(self._settings["library"])
        # The library serves one call at a time, and PyDLL keeps the interpreter's lock in a call.
        self._outside = ctypes.PyDLL(self._settings["outside"])
        self._outside.nvmock_report.restype = ctypes.c_char_p

    @property
    def env(self) -> dict[str, str]:
        """The variables to add to a child's environment."""
        tools = build.tools_folder(self.driver)
        return {
            "LD_PRELOAD": str(self.library),
            "LD_LIBRARY_PATH": _in_front("LD_LIBRARY_PATH", build.cuda_folder(self.driver), tools),
            "PATH": _in_front("PATH", tools),
            "PYTHONPATH": _in_front("PYTHONPATH", build.ROOT),
            "NVMOCK_DIR": str(self.folder),
            "NVMOCK_KERNEL_NS": str(self._settings["kernel_ns"]),
            "NVMOCK_COPY_GBPS": str(self._settings["copy_gbps"]),
            "NVMOCK_CONTEXT_OVERHEAD": str(self._settings["context_overhead"]),
            # Mock machines have the same UUIDs, so each needs a node folder of its own.
            "HAMIPY_BUSY_DIR": str(self.folder),
        }

    def ledger(self) -> Ledger:
        """Read what the machine holds and has run, up to now."""
        if not self.folder.exists():
            raise MockError("the machine is closed")
        report = self._outside.nvmock_report(bytes(self.folder), _PATIENCE)
        if report is None:
            raise MockError("the machine is locked: a process may be stopped inside an ioctl")
        return parse_ledger(report.decode())

    def unknown_requests(self) -> list[UnknownRequest]:
        """The requests that the mock did not know, in the order in which they came."""
        rows = map(str.split, (self.folder / "unknown").read_text().splitlines())
        return [UnknownRequest(kind, int(number, 0), int(pid)) for kind, number, pid in rows]

    def close(self) -> None:
        if self._owner == os.getpid():
            shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Machine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _in_front(variable: str, *folders: Path) -> str:
    inherited = filter(None, os.environ.get(variable, "").split(":"))
    return ":".join(dict.fromkeys([*map(str, folders), *inherited]))
