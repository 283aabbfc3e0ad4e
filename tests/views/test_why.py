import json
import sys

import pytest

from tests.coordinator.files import HamiFile
from tests.support import MIB, ROOT, U64, OutOfMemory
from tests.support.commands import hamipy, host, inside


def refuse(worker, size):
    with pytest.raises(OutOfMemory):
        worker.cuMemAlloc_v2(U64, size)


def why(pod, *words, **changes):
    return " ".join(hamipy(pod, "why", *words, **changes).split())


def test_it_tells_of_what_and_whose_after_the_processes_have_gone(lab):
    pod = lab.pod("2000m")
    assert why(pod) == "No allocation has failed in this slice."
    hog, victim = pod.worker(), pod.worker()
    hog.cuMemAlloc_v2(U64, 1400 * MIB)
    refuse(victim, 200 * MIB)
    refuse(victim, 100 * MIB)
    hog.kill()
    victim.kill()
    text = why(pod)
    assert "2 failed allocations in this slice (simulated)" in text
    assert "2 times in a row Call cuMemAlloc of 100 MiB" in text
    assert "1912 MiB of its 2000 MiB were in use, which left 88 MiB" in text
    assert "In use 1400 MiB in allocations, 512 MiB in contexts" in text
    assert f"Ask for at least 2012m. Or stop worker (pid {hog.pid})" in text


def test_each_cause_is_told_apart(lab):
    pod = lab.pod("401m")
    worker = pod.worker()
    refuse(worker, 145 * MIB)
    refuse(worker, 500 * MIB)
    with pytest.raises(OutOfMemory):
        pod.worker()
    with lab.sim.add_neighbour(7900):
        refuse(worker, 100 * MIB)
    refuse(worker, 200 * MIB)
    failures = json.loads(hamipy(pod, "why", "--json"))["failures"]
    assert [one["reason"] for one in failures] == [
        "slice",
        "card",
        "context",
        "too large",
        "rounding",
    ]
    assert "`--all` shows 2 more. Speed on card 0" in why(pod)
    assert "fitted in the 145 MiB left" in why(host(lab), "--all", "--cache", pod.cache)


def test_an_inner_slice_points_at_the_outer_one(lab):
    made, inner = inside(lab.pod("1g"), "4g")
    with made:
        refuse(inner.worker(), 2000 * MIB)
        assert "the slice around it was full" in why(inner)


def test_a_run_that_has_ended_is_still_explained(lab):
    hamipy(host(lab), "run", "--memory", "1g", sys.executable, ROOT / "examples/fill_memory.py")
    hamipy(host(lab), "run", "true")
    text = why(host(lab), HAMIPY_SIM_STATE=None)
    assert "(simulated)" in text
    assert "856 MiB of its 1024 MiB" in text


def test_hami_cores_file_is_not_taken_for_a_clean_record(lab):
    file = HamiFile(lab.folder / "a.cache")
    assert "keeps no record" in why(host(lab), "--cache", file.path, status=2)


def test_a_limit_without_its_unit_is_not_mended_with_one_mib(lab):
    pod = lab.pod("2000")
    with pytest.raises(OutOfMemory):
        pod.worker()
    assert "a limit of 2000 bytes. Mend Give the limit a unit, as in 2000m. Speed" in why(pod)
