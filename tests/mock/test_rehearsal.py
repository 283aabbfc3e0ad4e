"""Every section of `make test-gpu`, on the mock. This is where the frameworks run in a slice."""

import json
import re
import struct
import subprocess
import sys

import pytest

from tests.gpu import charges, compare, frameworks, limits, parking, timing
from tests.support import MIB, ROOT, download
from tests.support.commands import hamipy, host

LIMIT = 4096 * MIB
JUDGED_BY_THE_CLOCK = ("spin", "matmul")


def rehearse(mock, *names, **settings):
    download("frameworks")
    mock.machine(cards=2, **settings)
    path = mock.folder / "report.json"
    only = [f"--only={name}" for name in names]
    command = (sys.executable, "-m", "tests.gpu", "--brief", "--report", path, *only)
    done = mock.bare().run(*command)
    assert path.exists(), done.stderr
    report = json.loads(path.read_text())
    assert (report["level"], report["simulated"]) == ("mock", True)
    return report["sections"]


@pytest.mark.parametrize("name", frameworks.SECTIONS)
def test_a_framework_runs_out_of_memory_frees_and_carries_on(mock, name):
    outcome = rehearse(mock, name)[name]
    assert outcome["status"] == "pass", outcome
    assert outcome["peak"] <= LIMIT
    assert outcome["second"]["held"] == outcome["second"]["charged"] <= LIMIT
    assert "out of memory" in outcome["second"]["error"].lower().replace("_", " ")


@pytest.mark.parametrize("name", [*compare.SECTIONS, *limits.SECTIONS, *timing.SECTIONS])
def test_a_section(mock, name):
    outcome = rehearse(mock, name)[name]
    assert outcome["status"] in ("pass", "fail"), outcome
    if not name.startswith(JUDGED_BY_THE_CLOCK):
        assert [miss for miss in outcome.get("misses", ()) if "it took" not in miss] == []


@pytest.mark.parametrize("name", parking.SECTIONS)
def test_a_parking_section(mock, name):
    outcome = rehearse(mock, name)[name]
    assert outcome["status"] in ("pass", "fail"), outcome
    assert [miss for miss in outcome["misses"] if "it took" not in miss] == []
    assert all(one["left"] == 0 < one["held"] == one["back"] for one in outcome.get("rounds", ()))


def test_the_charge_sections_and_their_fixture(mock, driver):
    overhead = 38 * MIB
    sections = rehearse(mock, "charge", context_overhead=overhead)
    assert [sections[name]["status"] for name in charges.SECTIONS] == ["pass"] * 3, sections
    assert all(s["charged"] == s["listed"] == s["lost"] for s in sections["charge.kernel"]["steps"])

    # The fixture holds enough to count the memory again, by the offsets of NVIDIA's headers.
    live, steps = {}, []
    for line in map(json.loads, (mock.folder / "report-ioctls.jsonl").read_text().splitlines()[1:]):
        if "step" in line:
            steps.append(line["listed"] - sum(live.values()))
            continue
        number, call = line["request"] & 0xFF, bytes.fromhex(line["after"]).ljust(184, b"\0")
        words = struct.unpack_from("46I", call)
        if number == 0x2B and words[3] == 0x40:
            live[words[2]] = struct.unpack_from("Q", bytes.fromhex(line["parameters"]), 64)[0]
        elif number == 0x4A and words[2] == 2 and not (words[13] & 0x80000 or words[14] >> 25 & 3):
            live[words[11]] = struct.unpack_from("Q", call, 88)[0]
        elif number == 0x29:
            live.pop(words[2], None)
    assert steps == [overhead] * 6 + [2 * overhead] + [overhead] * 5


def test_it_makes_its_own_machine(tmp_path):
    command = [sys.executable, "-m", "tests.gpu", "--mock", "550", "--only", "nvidia-smi"]
    subprocess.run([*command, "--report", tmp_path / "report.json"], cwd=ROOT, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["level"], report["card"]["driver_version"][:4]) == ("mock", "550.")
    assert report["sections"]["nvidia-smi"]["status"] == "pass"


def test_the_training_example(mock):
    """The commands of `make demo-torch`."""
    python = download("frameworks") / "bin/python"
    shell = host(mock)
    limit = ("--memory", "2000m", "--cores", "30")
    output = hamipy(shell, "run", *limit, "--", python, ROOT / "examples/train.py")
    assert "on NVIDIA Mock GA106, with 2000 MiB" in output
    request = re.search(r"OutOfMemoryError: .* Tried to allocate (\d+)\.00 MiB", output)[1]
    shown = re.search(r"NVIDIA-SMI .*?(\d+)MiB / +2000MiB", output, re.DOTALL)[1]
    assert 1000 * MIB < int(shown) * MIB <= mock.ledger().cards[0].peak <= 2000 * MIB
    why = hamipy(shell, "why")
    assert f"cuMemAlloc of {request} MiB" in why
    assert "The slice was full" in why
