"""Runs the sections in turn, and keeps the report up to date after each."""

import argparse
import json
import os
import sys
import tempfile
import time
import traceback
from datetime import datetime, timezone
from pathlib import Path

from hamipy.nvml import NvmlError, find_card, list_cards
from tests.nvmock import DRIVERS

SECONDS = 450
"""No section starts, and no child is waited for, after this."""
LEVELS = {
    "simulator": "a rehearsal on the simulator",
    "mock": "a rehearsal on the real libcuda and a mock kernel driver",
    "card": "a real card",
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make test-gpu ARGS=...", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("build/gpu-report.json"))
    add("--only", action="append", default=[], metavar="PREFIX", help="sections to run")
    add("--card", default="0", help="an index or a UUID")
    add("--python", action="append", default=[], help="an interpreter that has the frameworks")
    rehearse = parser.add_mutually_exclusive_group().add_argument
    rehearse("--sim", action="store_true", help="rehearse on the simulated driver")
    rehearse("--mock", nargs="?", const="595", choices=DRIVERS, help="rehearse on the mock (595)")
    add("--brief", action="store_true", help="measure for too short a time to trust the figures")
    return parser.parse_args()


def run_section(section, rig):
    from tests.gpu.rig import Skip

    began = time.monotonic()
    try:
        if began > rig.deadline:
            raise TimeoutError(f"the run's {SECONDS} s were spent before this section")
        outcome = section(rig)
        outcome["status"] = "fail" if outcome.get("misses") else "pass"
    except Skip as reason:
        outcome = {"status": "skip", "summary": str(reason)}
    except Exception as error:  # one broken section must not cost the rest of a run on hardware
        outcome = {"status": "error", "summary": repr(error), "traceback": traceback.format_exc()}
    finally:
        rig.stack.close()
    return outcome | {"seconds": round(time.monotonic() - began, 1)}


def run_all(arguments, folder):
    from tests.gpu import charges, compare, frameworks, limits, parking, timing
    from tests.gpu.rig import Rig

    modules = (compare, charges, limits, frameworks, timing, parking)
    sections = {name: section for module in modules for name, section in module.SECTIONS.items()}
    chosen = [name for name in sections if name.startswith(tuple(arguments.only or [""]))]
    if not chosen:
        sys.exit(f"no section starts so. They are: {', '.join(sections)}")
    began = time.monotonic()
    rig = Rig(arguments, folder, began + SECONDS)
    report = {
        "version": 1,
        "level": rig.level,
        "simulated": rig.level != "card",
        "brief": arguments.brief,
        "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "card": rig.card._asdict(),
        "sections": {},
    }
    print(f"{rig.card.name}, driver {rig.card.driver_version}: {LEVELS[rig.level]}", flush=True)
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        outcome = report["sections"][name] = run_section(sections[name], rig)
        report["seconds"] = round(time.monotonic() - began, 1)
        arguments.report.write_text(json.dumps(report, indent=1) + "\n")
        print(f"{outcome['status']:6}{name:28}{outcome['summary'][:300]}", flush=True)
        for miss in outcome.get("misses", ()):
            print(f"{'':8}{miss}", flush=True)
    print(f"{report['seconds']} s; the report is {arguments.report}")
    return any(one["status"] in ("fail", "error") for one in report["sections"].values())


def main():
    arguments = parse_arguments()
    if arguments.mock and "NVMOCK_DIR" not in os.environ:
        on_the_mock = ["-m", "tests.nvmock", "--driver", arguments.mock, "--cards", "2"]
        os.execv(sys.executable, [sys.executable, *on_the_mock, sys.executable, *sys.orig_argv[1:]])
    if not arguments.sim:
        try:
            cards = list_cards()
            if not cards:
                raise NvmlError("NVML lists no card")
        except NvmlError as error:
            print(f"skipped: {error}")
            return 0
    try:
        if not arguments.sim:
            find_card(arguments.card, cards)
        with tempfile.TemporaryDirectory(prefix="hamipy-gpu-") as folder:
            return run_all(arguments, Path(folder))
    except NvmlError as error:
        return str(error)
    except ImportError as error:
        return f"{error}: run `make build`; docs/contributing.md covers a machine with no network"


sys.exit(main())
