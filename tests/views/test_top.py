import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from dataclasses import replace

import pytest

from hamipy.nvml import CardInfo
from hamipy.slice import Kinds
from hamipy.views.gather import view_snapshot
from hamipy.views.model import CardView, ProcessView, SliceView
from hamipy.views.top import ASCII, UNICODE, Screen
from tests.coordinator.files import HamiFile, OurFile
from tests.support import MIB, U64, OutOfMemory
from tests.support.commands import HAMIPY, hamipy, host, inside
from tests.support.tools import PATIENCE

CARD = CardView(
    CardInfo(0, "GPU-a", "Card"),
    total=2000 * MIB,
    used=1000 * MIB,
    free=1000 * MIB,
    utilization=30,
    by_kind=Kinds(256 * MIB, 744 * MIB),
    peak=1500 * MIB,
    refusals=0,
    cores=30,
    throttled_seconds=4,
    throttle="throttled",
    throttle_reason="a reason",
    processes=(ProcessView(41, "a", "caf\xe9 [red]\x1b[2J", 1000 * MIB, 30),),
)
FRAME = """\
-- GPU 0  Card -----------------------------------------------------------------
Memory   ########################.........................     1000MiB / 2000MiB
 history                                                _=          peak 1500MiB
 in use  contexts 256MiB, allocations 744MiB
GPU time ###############|.................................             30% / 30%
 history                                                _#        throttled 4.0s
 state   throttled: a reason
-- 0 refusals ------------------------------------------------------------------
-- 1 process -------------------------------------------------------------------
GPU      PID     Memory  Util  Command
  0       41    1000MiB   30%  caf? [red]?[2J"""


def view_of(*cards):
    return SliceView(None, "hamipy", list(cards), simulated=False)


def test_a_frame():
    screen = Screen(ASCII)
    screen.record(view_of(replace(CARD, used=0, utilization=0)))
    screen.record(view_of(CARD))
    assert "\n".join(line.plain for line in screen.draw(view_of(CARD), 80, 24)[1:]) == FRAME


def test_eight_cards_fit_a_small_terminal():
    lines = Screen(UNICODE).draw(view_of(*[CARD] * 8), 80, 23)
    assert len(lines) <= 23
    assert sum("1000MiB / 2000MiB" in line and "throttled" in line for line in lines) == 8
    assert max(line.cell_len for line in lines) <= 80


@pytest.mark.parametrize(
    ("settings", "monitor", "age", "state"),
    [
        ({}, (2, 1), 0, "no cap"),
        ({"cores": 30}, (2, 1), 0, "throttled"),
        ({"cores": 30}, (2, 1), 3, "under cap"),
        ({"cores": 30}, (2, 0), 3, "cap lifted"),
        ({"cores": 30, "policy": "force"}, (2, 0), 0, "throttled"),
        ({"cores": 30, "policy": "disable"}, (2, 1), 3, "cap off"),
        ({}, (-1, 1), 0, "paused"),
    ],
)
def test_whether_and_why_it_is_throttled(tmp_path, monkeypatch, settings, monitor, age, state):
    file = OurFile(tmp_path / "a.cache", **settings)
    file.set_monitor_fields(recent_kernel=monitor[0], switch=monitor[1])
    file.set_card(throttled_at=10**11)
    monkeypatch.setattr(time, "monotonic", lambda: 100 + age)
    assert view_snapshot(file.path, file.read(), []).cards[0].throttle == state


def test_into_a_pipe_it_prints_one_frame_of_the_node(lab):
    HamiFile(lab.folder / "home/containers/pod_web/a.cache", cores=40)
    made, pod = inside(host(lab), "1g", labels={"command": "job"})
    with made:
        pod.worker()
        frame = hamipy(host(lab), "top", "--root", lab.folder / "home", LC_ALL="C", COLUMNS=80)
    assert frame.isascii()
    assert re.search(r"run \w+ job .* 256MiB / 1024MiB .* no cap", frame)
    assert re.search(r"pod/web .* 0MiB / 2000MiB .* 0% / 40%", frame)


def read_until(fd, wanted):
    seen, deadline = b"", time.monotonic() + PATIENCE
    while wanted not in seen:
        assert select.select([fd], [], [], max(deadline - time.monotonic(), 0))[0], seen
        assert time.monotonic() < deadline, seen
        seen += os.read(fd, 65536)
    return seen


def test_on_a_terminal_it_follows_the_slice_and_leaves_things_as_they_were(lab):
    pod = lab.pod("2000m")
    worker = pod.worker()
    keyboard, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before = termios.tcgetattr(terminal)
    environment = pod.environment(TERM="xterm-256color", NO_COLOR=1, COLUMNS=None, LINES=None)
    command = [*HAMIPY, "top", "-d", "0.05"]
    top = subprocess.Popen(command, env=environment, stdin=terminal, stdout=terminal)
    lab.children.append(top)
    seen = read_until(keyboard, b"256MiB / 2000MiB")
    with pytest.raises(OutOfMemory):
        worker.cuMemAlloc_v2(U64, 1800 * MIB)
    seen += read_until(keyboard, b"slice full")
    os.write(keyboard, b"q")
    read_until(keyboard, b"\x1b[?1049l")
    assert (top.wait(), termios.tcgetattr(terminal)) == (0, before)
    assert not re.search(rb"\x1b\[(\d+;)*[349]\d(;\d+)*m", seen)
    os.close(keyboard)
    os.close(terminal)
