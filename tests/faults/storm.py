"""Kills and stops at random moments among the processes of one slice."""

import ctypes
import mmap
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from hamipy import paths
from tests.support import MIB, compile_c, hami, wait_for
from tests.support.cuda import assert_room
from tests.support.tools import PATIENCE

LIMIT = 256 * MIB
SURVIVORS, VICTIMS = 2, 5
BOARD_SIZE = 4096
AUDIT_EVERY = 25


class Row(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint64)
        for name in ("granted", "rounds", "refusals", "longest_ns", "longest_unqueued_ns")
    ]


def tenant_program(*options):
    drivers = (paths.sim_dir() / name for name in ("libcuda.so.1", "libnvidia-ml.so.1"))
    return compile_c(Path(__file__).with_name("tenant.c"), *drivers, *options, name="tenant")


def new_board(lab):
    path = lab.new_path("board")
    path.write_bytes(bytes(BOARD_SIZE))
    with path.open("r+b") as file:
        return path, (Row * 16).from_buffer(mmap.mmap(file.fileno(), BOARD_SIZE))


class Storm:
    def __init__(self, lab, seed):
        lab.machine(context_mib=2)
        self.lab, self.dice = lab, random.Random(seed)
        self.pod = lab.pod(str(LIMIT), cores=90)
        self.environment = self.pod.environment(LIBCUDA_LOG_LEVEL=0)
        self.board, self.rows = new_board(lab)
        self.log = lab.new_path("log")
        self.stopped = set()
        self.kills = self.stops = self.audits = 0
        self.tenants = {row: self._start(row) for row in range(SURVIVORS)}
        self._see_survivors_work()
        self.tenants |= {row: self._start(row) for row in range(SURVIVORS, SURVIVORS + VICTIMS)}

    def _start(self, row):
        self.rows[row].granted = 0
        role = "survivor" if row < SURVIVORS else "victim"
        command = [tenant_program(), self.board, str(row), str(self.dice.getrandbits(24)), role]
        with self.log.open("ab") as log:
            self.lab.children.append(subprocess.Popen(command, env=self.environment, stderr=log))
        return self.lab.children[-1]

    def _faults(self):
        return [line for line in self.log.read_text().splitlines() if " OOM " not in line]

    def _see_survivors_work(self):
        goals = [(row, row.rounds + 10) for row in self.rows[:SURVIVORS]]
        wait_for(lambda: self._faults() or all(row.rounds >= goal for row, goal in goals))

    def _kill(self, row):
        self.tenants[row].kill()
        assert self.tenants[row].wait() == -signal.SIGKILL, self._faults()
        self.lab.children.remove(self.tenants[row])
        self.stopped.discard(row)

    def _stop(self, row):
        tenant, deadline = self.tenants[row], time.monotonic() + PATIENCE
        flags = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG
        # Linux loses a SIGSTOP that another thread takes while the process is in exec.
        while not (change := os.waitid(os.P_PID, tenant.pid, flags)):
            assert time.monotonic() < deadline, "it does not stop"
            os.kill(tenant.pid, signal.SIGSTOP)
            time.sleep(0.0002)
        assert change.si_code == os.CLD_STOPPED, (self.kills, tenant.poll(), self._faults())
        self.stopped.add(row)

    def _resume(self, row):
        os.kill(self.tenants[row].pid, signal.SIGCONT)
        self.stopped.remove(row)

    def _audit(self):
        """With every victim stopped the survivors go on, and what is granted is paid for."""
        for row in set(range(SURVIVORS, len(self.tenants))) - self.stopped:
            self._stop(row)
        self._see_survivors_work()
        charged = {process.pid: process for process in self.pod.read().processes}
        for row in self.stopped:
            process = charged.get(self.tenants[row].pid)
            assert self.rows[row].granted <= (
                sum(use.total for use in process.uses) if process else 0
            )
        # The survivors are still at work, so theirs counts only if it holds still meanwhile.
        before = [(row.rounds, row.granted) for row in self.rows]
        if before == [(row.rounds, row.granted) for row in self.rows]:
            assert sum(granted for _, granted in before) <= LIMIT
            self.audits += 1
        for row in list(self.stopped):
            self._resume(row)

    def rage(self, signals):
        while self.kills + self.stops < signals:
            time.sleep(self.dice.random() * 0.006)
            row = SURVIVORS + self.dice.randrange(VICTIMS)
            if self.dice.random() < 0.4:
                self._kill(row)
                self.tenants[row] = self._start(row)
                self.kills += 1
            elif row in self.stopped:
                self._resume(row)
                continue
            else:
                self._stop(row)
                self.stops += 1
            if (self.kills + self.stops) % AUDIT_EVERY == 0:
                self._audit()

    def clear_up(self):
        """A witness that was there before the last deaths gets the whole slice."""
        self._see_survivors_work()
        for row in range(SURVIVORS, len(self.tenants)):
            self._kill(row)
        witness = self.pod.process()
        witness.cuInit(0)
        for row in range(SURVIVORS):
            self._kill(row)
        assert_room(witness.use_device(), LIMIT - 2 * MIB)
        assert hami.Monitor(self.pod.cache.read_bytes()).used() == 2 * MIB
        assert self._faults() == []
