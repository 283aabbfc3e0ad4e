"""Why is it slow?"""

import json

import pytest

from hamipy.slice import CacheFile
from tests.shim.compute.conftest import Load
from tests.support import wait_for
from tests.support.commands import hamipy, host


@pytest.fixture
def node(lab):
    root = lab.folder / "vgpu"

    def pod(name, **more):
        return lab.pod_in(root, name, "2g", **more)

    def why(*more):
        return hamipy(host(lab), "why", "--root", root, "--pod", "web", *more)

    return pod, why


def wait_for_reason(why, reason):
    """A loaded machine can starve any load, so a right reading is waited for."""
    seen = []
    wait_for(lambda: seen.extend(json.loads(why("--json"))["speed"]) or seen[-1]["reason"], reason)
    return seen[-1]


def test_held_by_its_cap(node):
    pod, why = node
    Load(pod("web", cores=20), "us=2000")
    speed = wait_for_reason(why, "cap")
    assert (speed["cap"], speed["share"] < 35, speed["held"] > 5) == (20, True, True)
    assert "hamipy set --cores" in speed["mend"]


def test_sharing_with_named_neighbours(node):
    pod, why = node
    pod("sleeper").worker()
    for name in ("web", "hog"):
        Load(pod(name), "us=2000")
    speed = wait_for_reason(why, "neighbours")
    assert [one["name"] for one in speed["neighbours"] if one["priority"]] == ["hog/main"]
    assert "took turns with hog/main (priority 1, " in speed["text"]


@pytest.mark.parametrize("how", [{"blocked": True}, {"blocked": False, "rank": 2, "yields": True}])
def test_paused_for_a_named_priority(node, how):
    pod, why = node
    web, urgent = pod("web", CUDA_TASK_PRIORITY=3), pod("urgent", CUDA_TASK_PRIORITY=0)
    Load(web, "us=2000"), Load(urgent, "us=2000")

    def renewed(*words):
        for one, lease in ((web, how), (urgent, {"blocked": False, "rank": 1})):
            with CacheFile(one.cache, write=True) as file:
                file.lease_feedback(switch_on=True, seconds=10, **lease)
        return why(*words)

    text = wait_for_reason(renewed, "priority")["text"]
    assert "Its priority is 3, so its launches wait for urgent/main (priority 0, " in text


def test_not_asking_and_at_full_speed(node):
    pod, why = node
    web = pod("web", cores=50)
    web.worker()
    assert "not asking for the GPU\n  Cause   It has put no work on the card yet." in why()
    Load(web, "us=500 wait=1 gap=20000")
    assert "nothing held it back" in wait_for_reason(why, "idle")["text"]
    with CacheFile(web.cache, write=True) as file:
        file.resize(0, cores=0)
    Load(web, "us=5000")
    wait_for_reason(why, "full speed")
