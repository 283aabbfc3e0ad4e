"""A report says what it tested."""

import dataclasses
import hashlib
import os
import shutil
import socket
import typing
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from hamipy import kubectl, paths
from hamipy.nvml import list_cards
from hamipy.probe import identity, list_checks, run_probe, schema
from hamipy.probe.child import Hung, Worker
from hamipy.probe.runner import Observer
from hamipy.probe.schema import Card, Enforcer
from tests.probe.kit import other_enforcer, probe

PLACE = {"NODE_NAME": "gpu-17", "POD_NAME": "web-0", "POD_NAMESPACE": "team"}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_of_two_copies_the_one_that_acts_is_named_with_its_own_version(lab):
    lab.machine(cards=(8192, 8192))
    signature = f"hamipy library {version('hamipy')}".encode()
    newer = lab.folder / "candidate.so"
    newer.write_bytes(paths.library().read_bytes().replace(signature, signature[:-1] + b"x"))
    preload = f"{newer}:{paths.library()}"
    pod = lab.pod("1000m", LD_PRELOAD=preload, CUDA_VISIBLE_DEVICES="1", **PLACE)
    report = probe(pod, "memory.linear")
    assert report.tested == schema.Tested(
        evidence="simulator",
        enforcers=(
            Enforcer(str(newer), "LD_PRELOAD", sha256(newer), version("hamipy")[:-1] + "x"),
        ),
        probe_version=version("hamipy"),
        driver_version=list_cards(pod.environment())[0].driver_version,
        cards_present=2,
        node="gpu-17",
        host=socket.gethostname(),
        pod="web-0",
        namespace="team",
    )
    assert "Cards probed: 1 of 2." in report.headline
    assert {*report.not_run} ^ {check.name for check in list_checks()} == {"memory.linear"}


def test_another_enforcer_behind_a_bare_name_and_a_link_in_a_pod_that_tells_nothing(lab):
    lab.machine(nvml="absent")
    (lab.folder / "libvgpu.so").symlink_to(file := other_enforcer().resolve())
    search = f"{lab.folder}:{lab.sim.env['LD_LIBRARY_PATH']}"
    pod = lab.pod("1000m", LD_PRELOAD="libvgpu.so", LD_LIBRARY_PATH=search, **dict.fromkeys(PLACE))
    environment = pod.environment(KUBERNETES_SERVICE_HOST="127.0.0.1")
    tested = run_probe(environment=environment, only="injection.library").tested
    assert tested.enforcers == (Enforcer(str(file), "LD_PRELOAD", sha256(file), None),)
    assert {tested.node, tested.pod, tested.driver_version, tested.cards_present} == {None}


def test_only_the_machines_own_host_name_stands_for_the_node(monkeypatch):
    monkeypatch.setattr(identity, "_FIRST_UTS_NAMESPACE", os.readlink("/proc/self/ns/uts"))
    assert identity._machine_name({}) == socket.gethostname()
    monkeypatch.setattr(identity, "_FIRST_UTS_NAMESPACE", "uts:[1]")
    assert identity._machine_name({}) is None


def test_kubectl_probes_a_pod_whose_image_lacks_env():
    def ask(*words):
        if "env" in words:
            raise kubectl.PluginError("executable file not found")

    pod = {"metadata": {"name": "web", "namespace": "ml"}, "spec": {"nodeName": "gpu-17"}}
    cluster = SimpleNamespace(get=lambda *_: pod, ask=ask, show=lambda *words: words)
    options = SimpleNamespace(pod="web", namespace=None, container=None)
    assert kubectl._probe_in_pod(cluster, options, [])[-3:] == ("--", "hamipy", "probe")


def test_a_library_that_is_replaced_during_the_run_is_no_verdict(lab):
    library = shutil.copy(paths.library(), lab.folder / "libvgpu.so")

    class Upgrade(Observer):
        def finished(self, result):
            os.replace(shutil.copy(other_enforcer(), lab.folder / "new"), library)

    report = probe(lab.pod("1000m", LD_PRELOAD=library), "injection.library", observer=Upgrade())
    assert (report.exit_code, report.doubt) == (2, "the enforcer's file changed during the run")


@pytest.mark.parametrize(
    ("name", "computed", "level"),
    [
        ("NVIDIA L4", "ab", "card"),
        ("NVIDIA L4", "a", "unknown"),
        ("NVIDIA L4", "", "unknown"),
        ("NVIDIA Mock GA106", "ab", "mock"),
    ],
)
def test_a_card_is_believed_only_if_each_has_computed(name, computed, level):
    cards = [Card(n, n, uuid, name, None, 0, 0) for n, uuid in enumerate("ab")]
    assert identity.evidence_of(False, cards, set(computed)) == level


def test_a_witness_that_hangs_fails_no_check(lab, monkeypatch):
    ask, asked = Worker.ask, []

    def hang(worker, request, **arguments):
        asked.append(request)
        if request == "computes":
            raise Hung("no answer")
        return ask(worker, request, **arguments)

    monkeypatch.setattr(Card, "simulated", False)
    monkeypatch.setattr(Worker, "ask", hang)
    report = probe(lab.pod("1000m"), "memory.linear")
    assert (report.exit_code, report.tested.evidence, asked[-1]) == (0, "unknown", "computes")
    assert "holds as far as checked (not shown to be a card)." in report.headline


def test_every_check_and_every_field_is_described():
    records = list(filter(dataclasses.is_dataclass, vars(schema).values()))
    assert schema.Document in records
    texts = [check.summary for check in list_checks()]
    for record in records:
        hints = typing.get_type_hints(record, include_extras=True)
        texts += [hint.__metadata__[0] for hint in hints.values()]
    assert [text for text in texts if not text.endswith(".")] == []
