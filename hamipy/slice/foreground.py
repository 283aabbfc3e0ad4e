"""Standing in for a command: its signals, its descriptors and its exit status."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from typing import NoReturn

from hamipy.errors import HamipyError
from hamipy.slice.launch import Command, Slice

_STOPPING = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
_FORWARDED = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}
_AWAITED = _FORWARDED | {signal.SIGCHLD}
# A terminal sends these to the whole group, so the command has had its own.
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
_SI_KERNEL = 0x80
_PR_SET_PDEATHSIG = 1


class StartError(HamipyError):
    """The command cannot be started. The status is a shell's."""

    def __init__(self, name: object, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        super().__init__(f"cannot run {name!r}: {'not found' if missing else error.strerror}")
        self.exit_code = 127 if missing else 126


class Foreground:
    """Holds signals back for the command. Make it first, since NVML may start threads."""

    def __init__(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self._pid = os.getpid()
        self._prctl = ctypes.CDLL(None).prctl

    def _in_child(self) -> None:
        # SIGKILL cannot be passed on, so the kernel does it.
        self._prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != self._pid:
            os._exit(1)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def run(self, made: Slice, command: Command) -> int:
        """Run the command to its end; give its status, or minus the signal that ended it."""
        for early in signal.sigpending() & _STOPPING:
            if signal.getsignal(early) != signal.SIG_IGN:
                return -int(early)
        try:
            child = made.popen(command, close_fds=False, preexec_fn=self._in_child)
        except OSError as error:
            raise StartError(command[0], error) from error
        return self._wait(child)

    def _wait(self, child: subprocess.Popen[bytes]) -> int:
        while child.poll() is None:
            sent = signal.sigwaitinfo(_AWAITED)
            shared = sent.si_signo in _FROM_TERMINAL and sent.si_code == _SI_KERNEL
            if sent.si_signo in _FORWARDED and not shared:
                with suppress(PermissionError):  # sudo, for one
                    child.send_signal(sent.si_signo)
        return child.returncode


def exit_like(status: int) -> NoReturn:
    """End as the command did: a shell stops its loop only if it sees death by SIGINT."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
