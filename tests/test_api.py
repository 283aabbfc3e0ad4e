import contextlib
import re
import subprocess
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
    for queue in (None, "default"):
        with pytest.raises(HamipyError, match="no GPU"):
            GpuSlice(environment=host(lab).environment(nvml="absent"), queue=queue).run("true")
    for wrong in ({"devices": [0]}, {"parkable": True}, {"queue_timeout": "10m"}):
        with pytest.raises(HamipyError, match=next(iter(wrong))):
            GpuSlice(queue="default", **wrong)
    with pytest.raises(HamipyError, match="needs a queue"):
        GpuSlice(queue_timeout=5)


def test_run_returns_with_the_command_whoever_holds_its_pipes(small):
    program = (
        "import subprocess\n"
        "for apart in 0, 1: print(subprocess.Popen(['sleep', '100'], start_new_session=apart).pid)"
    )
    member, apart = map(int, small.run([sys.executable, "-c", program], timeout=60).stdout.split())
    psutil.Process(apart).kill()
    with contextlib.suppress(psutil.NoSuchProcess):  # it has gone already
        wait_until_dead(psutil.Process(member))


def test_more_text_than_a_pipe_holds_passes_both_ways(small):
    text = "x" * 3_000_000
    result = small.run(["sh", "-c", r"tee /dev/stderr; printf '\377\r\n'"], input=text)
    assert (result.stdout, result.stderr) == (text + "\ufffd\n", text)
    assert small.run("true", input=text).returncode == 0
    assert small.run("cat", input=None).stdout == ""


def shown(made, added):
    child = made.popen(["env", "-0"], env=added, stdout=subprocess.PIPE, text=True)
    return dict(entry.split("=", 1) for entry in child.communicate()[0].split("\0")[:-1])


def test_env_changes_nothing_that_the_library_reads(small, caplog):
    sources = "".join(p.read_text() for p in (ROOT / "csrc").glob("s[hl]*/**/*.c"))
    read = set(re.findall(r'(?:\[VAR_\w+\] = |getenv\()"(\w+)"', sources))
    # The first three find a cache file only where no variable names one.
    read -= {"POD_UID", "CONTAINER_NAME", "CONTAINER_VGPU_MOUNT"}
    read -= {"LIBCUDA_LOG_LEVEL", "CUDA_LAUNCH_BLOCKING"}
    read |= {"CUDA_DEVICE_SM_LIMIT_0", "HAMIPY_OUTER0_HAMIPY_DEVICES", "HAMIPY_SIM_STATE"}
    with GpuSlice("1g", 30, [0], environment=small.environment).open() as made:
        added = dict.fromkeys([*read, " HAMIPY_PARK", "SEED"], "7")
        assert shown(made, added) == made.env | {"SEED": "7"}
    assert "env= cannot change a slice's 'GPU_CORE_UTILIZATION_POLICY'" in caplog.text


def test_a_copy_of_the_callers_environment_is_harmless_and_cards_can_only_be_hidden(lab, caplog):
    lab.machine(cards=(8192,) * 3)
    runner = host(lab).environment(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_MEMORY_LIMIT="4g")
    runner["GPU_CORE_UTILIZATION_POLICY"] = "disable"
    with GpuSlice(cores=30, devices=[0, 1], environment=runner).open() as made:
        seen = shown(made, {**runner, "SEED": "1"})
        changed = {name for name in seen if seen[name] != made.env.get(name)}
        assert (changed - {"LD_LIBRARY_PATH"}, caplog.text) == ({"SEED"}, "")
        both = made.env["CUDA_VISIBLE_DEVICES"]
        for wanted, got in {"1": "1", "": "", "1,2": both}.items():
            assert shown(made, {"CUDA_VISIBLE_DEVICES": wanted})["CUDA_VISIBLE_DEVICES"] == got
