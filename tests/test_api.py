import contextlib
import sys

import psutil
import pytest

from hamipy import CommandError, GpuSlice, HamipyError
from tests.support import MIB, ROOT
from tests.support.commands import host
from tests.support.tools import wait_until_dead

FILL = [sys.executable, ROOT / "examples/fill_memory.py", "--mib"]


@pytest.fixture
def small(lab):
    return GpuSlice("1000m", environment=host(lab).environment())


def test_each_run_has_figures_of_its_own(small):
    with pytest.raises(
        CommandError, match=r"(?s)ended with status 1.*The slice was full"
    ) as caught:
        small.run([*FILL, "900"], check=True)
    refused, fitted = caught.value.result, small.run([*FILL, "100"])
    assert (refused.peak_memory, refused.refusals) == (856 * MIB, 1)
    assert (refused.enough_memory, refused.cards[0].is_lower_bound) == (1056 * MIB, True)
    assert (fitted.peak_memory, fitted.refusals, fitted.simulated) == (356 * MIB, 0, True)
    assert not fitted.cards[0].took_what_it_saw


def test_a_full_card_makes_the_request_a_lower_bound_but_is_no_refusal(lab, small):
    lab.sim.add_neighbour(7600)
    result = small.run([*FILL, "600"])
    assert (result.refusals, result.enough_memory) == (0, 656 * MIB)
    assert "at least --memory 656m" in result.report
    assert "The card itself was full" in result.report


def test_text_is_split_and_no_shell_sees_it(small, tmp_path):
    assert small.run("echo '$HOME  x' ;").stdout == "$HOME  x ;\n"
    result = small.run(["sh", "-c", "cat; echo $A; pwd"], input="1", env={"A": "2"}, cwd=tmp_path)
    assert result.stdout == f"12\n{tmp_path}\n"


def test_a_timeout_stops_the_commands_children_too(small):
    with pytest.raises(CommandError, match="stopped after") as caught:
        small.run(["sh", "-c", "sleep 100 & echo $!; wait"], timeout=1.5)
    with contextlib.suppress(psutil.NoSuchProcess):  # it has gone already
        wait_until_dead(psutil.Process(int(caught.value.result.stdout)))


def test_mistakes_are_refused_at_once(lab):
    with pytest.raises(HamipyError, match="2 gigs"):
        GpuSlice("2 gigs")
    with pytest.raises(HamipyError, match="no GPU"):
        GpuSlice(environment=host(lab).environment(nvml="absent")).run("true")
