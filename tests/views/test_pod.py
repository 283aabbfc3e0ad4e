"""The views of one pod from its node, and what the node's view says of each slice."""

import json
from importlib.metadata import version

from tests.support import MIB, allocators, cuda
from tests.support.commands import hamipy, host
from tests.support.modes import set_mode

UID = "0f0e0d0c-1111-2222-3333-444455556666"


def test_each_view_takes_a_pod_and_shows_its_mode(lab):
    root = lab.folder / "vgpu"
    pod = set_mode(lab.pod_in(root, UID, "1000m", cores=30), "audit")
    worker = pod.worker()
    allocators.array(worker, 1024 * MIB)

    def says(*words, status=0):
        return " ".join(hamipy(host(lab), *words, "--root", root, status=status).split())

    named = "--pod", UID[:8], "--container", "main"
    for command in (("smi",), ("top", "-1"), ("why",)):
        assert "The mode is audit" in says(*command, *named)
    assert "1280MiB / 1000MiB" in says("smi", *named)
    assert "Ask for at least 1280m." in says("why", *named)
    found = says("doctor", *named, status=1)  # this node has no library
    assert f"0f0e0d0c/main is under hamipy {version('hamipy')}" in found
    assert "The mode is audit" in found
    assert "there is no slice of 'other'" in says("smi", "--pod", "other", status=2)
    assert "goes without --node" in says("smi", *named, "--node", status=2)

    assert "mode audit -> enforce 1280 MiB is in use, and nothing is freed" in says(
        "set", *named, "--memory", "1100m", "--cores", "0", "--mode", "inherit"
    )
    for command in (("smi",), ("top", "-1")):
        shown = says(*command, "--node").replace(" | | ", " ")
        assert f"pod {UID}; mode enforce; no work yet; memory set from 1000MiB; cap set" in shown
    cuda.launch(worker, cuda.load_kernel(worker))
    [tenant] = json.loads(says("smi", "--node", "--json"))["cards"][0]["slices"]
    assert tenant["requested"] == {"memory": 1000 * MIB, "cores": 30}
    assert 0 <= tenant["idle_seconds"] < 30


def test_the_doctor_names_a_process_that_no_mode_reaches(lab):
    pod = set_mode(lab.pod("1g"), "off")
    pod.worker()
    assert "The mode is off" in hamipy(pod, "doctor")
    set_mode(pod, "enforce")
    assert "run unlimited until they are" in " ".join(hamipy(pod, "doctor", status=1).split())
