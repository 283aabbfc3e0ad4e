"""Cache files as a slice's processes would leave them, written from the layouts' offsets."""

from __future__ import annotations

import fcntl
import os
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from hamipy.slice import Snapshot, prepare_cache, read_cache
from tests.support import MIB
from tests.support.hami import LAYOUTS, new_file

A, B = (f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "ab")
EXTENSION = 2031616
SLOTS = 2040448
CARD_FIELDS = {
    "peak": 8,
    "limit_ceiling": 32,
    "denied": 40,
    "wanted": 64,
    "refusals": 72,
    "waived": 112,
    "cores_ceiling": 152,
    "busy_ns": 168,
    "throttled_ns": 176,
    "active_at": 184,
    "throttled_at": 192,
    "page": 208,
    "page_at": 216,
}


class File:
    path: Path
    layout = LAYOUTS["hami-1.2"]

    def poke(self, offset: int, form: str, *values: object) -> None:
        fd = os.open(self.path, os.O_WRONLY)
        os.pwrite(fd, struct.pack(f"={form}", *values), offset)
        os.close(fd)

    def read(self) -> Snapshot:
        return read_cache(self.path)

    def set_monitor_fields(self, *, recent_kernel: int, switch: int) -> None:
        self.poke(self.layout.proc_num + 4, "ii", switch, recent_kernel)

    def set_last_kernel(self, seconds: float) -> None:
        self.poke(self.layout.proc_num + 16, "Q", int(seconds))

    def fill_hami_slot(self, slot: int, pid: int, context: int, data: int, busy: int = 0) -> None:
        start = self.layout.procs + slot * self.layout.slot_size
        self.poke(start, "i", pid)
        self.poke(start + self.layout.memory[0], "5Q", context, 0, data, 0, context + data)
        self.poke(start + self.layout.sm_util[0], "Q", busy)
        self.poke(start + self.layout.status, "i", 1)
        self.poke(self.layout.proc_num, "i", slot + 1)


class HamiFile(File):
    """A file of HAMi-core's."""

    def __init__(
        self,
        path: Path,
        layout: str = "hami-1.2",
        *,
        mib: int = 2000,
        cores: int = 100,
        priority: int = 1,
        cards: Sequence[str] = (A,),
    ) -> None:
        self.path, self.layout = path, LAYOUTS[layout]
        path.parent.mkdir(parents=True, exist_ok=True)
        content = new_file(cards, mib * MIB, cores=cores, priority=priority, layout=self.layout)
        path.write_bytes(content)
        self.set_monitor_fields(recent_kernel=0, switch=1)
        if layout != "hami-0":
            self.set_last_kernel(time.time())

    def launch(self) -> None:
        if self.read().recent_kernel >= 0:
            self.poke(self.layout.proc_num + 8, "i", 2)


class OurFile(File):
    """A file of ours, made by the library's own code. With no busy `page` it cannot yield."""

    def __init__(
        self,
        path: Path,
        *,
        mib: int = 2000,
        cores: int = 0,
        priority: int = 1,
        policy: str = "default",
        cards: Sequence[str] = (A,),
        page: int = 0,
    ) -> None:
        self.path, self.page = path, page
        self.slot_count = 0
        environment = {
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": str(path),
            "CUDA_DEVICE_MEMORY_LIMIT": f"{mib}m",
            "CUDA_DEVICE_SM_LIMIT": str(cores),
            "CUDA_TASK_PRIORITY": str(priority),
            "GPU_CORE_UTILIZATION_POLICY": policy,
        }
        prepare_cache(environment, cards)

    def set_card(self, card: int = 0, **fields: int) -> None:
        for name, value in fields.items():
            self.poke(EXTENSION + 128 + 256 * card + CARD_FIELDS[name], "Q", value)

    def launch(self, now: float, card: int = 0) -> None:
        self.set_card(card, active_at=int(now * 1e9))
        if self.page:
            self.set_card(card, page=self.page, page_at=int(now * 1e9))

    def standing(self) -> tuple[int, bool]:
        """Its rank and whether it yields, as last leased."""
        with self.path.open("rb") as file:
            (lease,) = struct.unpack("=Q", os.pread(file.fileno(), 8, EXTENSION + 32))
        return lease >> 8 & 255, bool(lease & 8)

    def join(self, pid: int, context: int, data: int, busy: int = 0, path: int = 0) -> int:
        """Add a process, which lives until the descriptor that this returns is closed."""
        start = SLOTS + 1088 * self.slot_count
        fd = os.open(self.path, os.O_RDWR)
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, start, 1, 0))
        self.poke(start, "Ii", 2, pid)
        self.poke(start + 44, "I", path)
        self.poke(start + 64, "QQII", (context + data) >> 12, 0, context >> 12, data >> 12)
        self.fill_hami_slot(self.slot_count, pid, context, data, busy)
        self.slot_count += 1
        self.poke(EXTENSION + 8, "Q", self.slot_count)
        return fd
