"""Run a command on a fresh mock machine, and end with its status."""

import argparse
import os
import signal
import subprocess
import sys

from tests.nvmock import DRIVERS, Machine, MockError


def run(command: list[str], machine: Machine) -> int:
    try:
        child = subprocess.Popen(command, env=os.environ | machine.env, close_fds=False)
    except OSError as error:
        print(f"nvmock: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    # The machine must outlive the command, which gets a terminal's interrupt directly.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for passed_on in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(passed_on, lambda number, _: child.send_signal(number))
    status = child.wait()
    return status if status >= 0 else 128 - status


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.nvmock", description=__doc__)
    add = parser.add_argument
    add("--driver", choices=DRIVERS, default="595", help="whose libcuda to use (595)")
    add("--cards", type=int, choices=(1, 2), default=1, help="how many cards (1)")
    add("--kernel-ns", type=int, default=2000, help="how long an ordinary kernel runs (2000)")
    add("--copy-gbps", type=float, default=0, help="the copy engine's speed (0: instant)")
    add("--context-overhead", type=int, default=0, help="the kernel driver's bytes a context (0)")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND...")
    settings = vars(parser.parse_args())
    command = settings.pop("command")
    if command[:1] == ["--"]:
        del command[0]
    if not command:
        parser.error("give a command to run, such as nvidia-smi")
    try:
        machine = Machine(**settings)
    except (MockError, ValueError) as error:
        sys.exit(f"nvmock: {error}")
    with machine:
        return run(command, machine)


if __name__ == "__main__":
    sys.exit(main())
