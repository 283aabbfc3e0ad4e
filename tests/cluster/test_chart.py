"""The Helm chart and `kubectl hamipy`, with the real API server and DaemonSet controller."""

import json
import re
import sys
import time

import pytest
import yaml

from release import manifests
from tests.cluster.node import Node
from tests.cluster.servers import CHART, Cluster, program, prometheus
from tests.coordinator.running import Page, get
from tests.support import wait_for
from tests.support.tools import slow

# It answers each number with the status of an allocation of so many MiB.
TENANT = """
import ctypes, sys
cu, out = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not (cu.cuInit(0) or cu.cuDevicePrimaryCtxRetain(ctypes.byref(out), 0))
cu.cuCtxSetCurrent(out)
for line in sys.stdin:
    status = cu.cuMemAlloc_v2(ctypes.byref(out), ctypes.c_size_t(int(line) << 20))
    status or cu.cuMemFree_v2(out)
    print("=", status, flush=True)
"""
COMMAND = sys.executable, "-c", TENANT


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        made.start()
        made.start_controllers()
        yield made


@pytest.fixture
def node(cluster, lab):
    with Node(cluster, lab.folder / "node", lab.sim, lab.sim.path.parent) as made:
        yield made


def new_agent(node, old=None):
    wait_for(lambda: node.agent() not in (None, old) and node.has_hamipy(), seconds=60)
    return node.agent()


def test_the_kustomize_folders_are_what_the_chart_renders():
    rendered = manifests.render(str(program("helm")))
    stale = [str(path) for path, text in rendered.items() if path.read_text() != text]
    assert not stale, "run `make manifests`"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("mode: off", "--mode=off"),
        ("{mode: audit, coresMode: off}", "--mode=audit,cores=off"),
        ("{canary: {enabled: true}, injector: {keepMonitor: true}}", "--observe --grace=10%"),
        ("{parkIdle: 10m}", "--park-idle=10m"),
        ("{canary: {enabled: true}, grace: 512m, lend: true}", "--lend --grace=512m"),
        ("injector: {libraryDir: /opt/vgpu/}", "--mounted-as=/opt/vgpu/libvgpu.so"),
        ("mode: audti", "Error: values don't meet"),
        ("mode:", "Error: values don't meet"),
        ("mdoe: audit", "Error: values don't meet"),
        ("{grace: 0, canary: {enabled: true}}", "--grace=0 install"),
        ("grace: 0.5m", "Error: values don't meet"),
        ("image: {tag: 1.10}", "Error: values don't meet"),
        ("grace: 10", "Error: values don't meet"),
        ("{lend: true, injector: {keepMonitor: true}}", "cannot go with injector.keepMonitor"),
    ],
)
def test_values_as_people_write_them(tmp_path, values, expected):
    (tmp_path / "values.yaml").write_text(values)
    result = Cluster(tmp_path).run("helm", "template", CHART, "-f", tmp_path / "values.yaml")
    said = result.stderr
    for one in filter(None, yaml.safe_load_all(result.stdout)):
        if one["kind"] == "DaemonSet":
            said = " ".join(
                w for c in one["spec"]["template"]["spec"]["containers"] for w in c["args"]
            )
    assert expected in said


def add_kind(cluster, kind):
    """The Prometheus operator's, without its schema."""
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": names}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    name = f"{names['plural']}.{spec['group']}"
    cluster.create(head | {"metadata": {"name": name}, "spec": spec})
    wait_for(lambda: cluster.attempt("get", name).returncode, 0)


@slow
def test_install_upgrade_rollback_and_uninstall(cluster, node):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        add_kind(cluster, kind)
    extras = "serviceMonitor.enabled=true,rules.enabled=true,dashboard.enabled=true"
    cluster.helm("install", "hamipy", CHART, f"--set=mode=off,canary.enabled=true,{extras}")
    made = json.loads(cluster.kubectl("get", "-n", "hamipy", "-o", "json", "prometheusrule,cm"))
    rules, dashboard = made["items"]
    assert rules["spec"] == yaml.safe_load((CHART / "files/alerts.yml").read_text())
    assert dashboard["data"]["hamipy.json"] == (CHART / "files/dashboard.json").read_text()
    assert (node.agent(), node.has_hamipy()) == (None, False)

    cluster.kubectl("label", "node", node.name, "hamipy/canary=true")
    agent = new_agent(node)
    assert node.add_pod("first", COMMAND).ask(3000) == "0"

    in_the_gap = []
    node.on_stop = lambda: in_the_gap.append(node.has_hamipy())
    cluster.helm("upgrade", "hamipy", CHART, "--reuse-values", "--set=mode=enforce")
    agent = new_agent(node, agent)
    second = node.add_pod("second", COMMAND)
    assert [second.ask(mib) for mib in (1900, 3000)] == ["0", "2"]  # with the canary's grace
    cluster.helm("rollback", "hamipy")
    agent = new_agent(node, agent)
    assert second.ask(3000) == "0"
    assert in_the_gap == [True, True]

    cluster.kubectl("label", "node", node.name, "hamipy/canary-")
    wait_for(node.has_hamipy, False)
    cluster.kubectl("label", "node", node.name, "hamipy/canary=true")
    new_agent(node, agent)
    cluster.helm("uninstall", "hamipy")
    wait_for(node.has_hamipy, False)
    kinds = "daemonset,serviceaccount,service,configmap,servicemonitor,prometheusrule"
    assert cluster.kubectl("get", "-n", "hamipy", "-o", "name", kinds) == ""
    assert "hamipy" not in cluster.kubectl("get", "-o", "name", "clusterrole,clusterrolebinding")


@slow
def test_modes_by_label_through_outages(cluster, node):
    cluster.kubectl("create", "namespace", "team")
    cluster.kubectl("label", "namespace", "team", "hamipy/mode=off")
    cluster.helm("install", "hamipy", CHART)
    agent = new_agent(node)
    labels = {"hamipy/memory-mode": "off"}
    pods = [
        node.add_pod("plain", COMMAND),
        node.add_pod("asks", COMMAND, labels=labels),
        node.add_pod("exempt", COMMAND, "team"),
    ]

    def statuses():
        return "".join(pod.ask(3000) for pod in pods)

    assert statuses() == "220"
    cluster.helm("upgrade", "hamipy", CHART, "--set=podModes=true")
    new_agent(node, agent)
    wait_for(statuses, "200")
    cluster.kubectl("label", "node", node.name, "hamipy/mode=off")
    wait_for(statuses, "000")
    assert "This node: The mode is off" in cluster.plugin("doctor", "--node", node.name)
    cluster.kubectl("annotate", "pod", "plain", "hamipy/mode=enforce")
    wait_for(statuses, "200")

    coordinator = node.containers[f"hamipy/{node.agent()}", "coordinator"]
    cluster.api.process.kill()
    cluster.api.process.wait()
    coordinator.stop(5)
    coordinator.start(["hamipy", "coordinator", "--pod-modes", f"--listen={node.address}:9394"])
    wait_for(lambda: coordinator.output().count("serving"), 2)
    time.sleep(1)
    assert statuses() == "200"
    cluster.start_api_server()
    cluster.kubectl("annotate", "pod", "plain", "hamipy/mode-")
    wait_for(statuses, "000", seconds=60)

    cluster.kubectl("delete", "clusterrolebinding", "hamipy")
    coordinator.stop(5)
    coordinator.start(["hamipy", "coordinator", f"--listen={node.address}:9394"])
    wait_for(lambda: coordinator.output().count("serving"), 3)
    time.sleep(1)
    assert statuses() == "000"
    assert Page(get(f"http://{node.address}:9394/metrics")).value("hamipy_kubernetes_up") == 0


@slow
def test_the_report_tells_pods_of_one_name_apart(cluster, node, tmp_path):
    cluster.helm("install", "hamipy", CHART)
    new_agent(node)

    def rows(*source):
        report = json.loads(cluster.plugin("report", "-n", "default", "--json", *source))
        return [(one["memory_request"] >> 20, one["refusals"]) for one in report["workloads"]]

    with prometheus(tmp_path, cluster.admin) as ask:
        source = "--prometheus", ask.url, "--since", "10m"
        assert node.add_pod("db-0", COMMAND, mib=1000).ask(3000) == "2"
        wait_for(lambda: rows(*source), [(1000, 1)], seconds=60)
        cluster.kubectl("delete", "pod", "db-0")
        assert node.add_pod("db-0", COMMAND, mib=5000).ask(3000) == "0"
        wait_for(lambda: rows(*source), [(1000, 1), (5000, 0)])
    assert rows() == [(1000, 1), (5000, 0)]
    labels = {"labels": {"app.kubernetes.io/name": "hamipy"}}
    cluster.add_pod("stuck", "node-2", "hamipy", metadata=labels)
    assert "The node node-2 is left out" in cluster.plugin("report", status=1)


@slow
def test_parking_by_the_plugin_and_by_the_chart(cluster, node, lab):
    cluster.helm("install", "hamipy", CHART, "--set", "parkIdle=1h")
    new_agent(node)
    whole = lab.sim.truth().cards[0].total >> 20
    assert node.add_pod("a", COMMAND, env={"HAMIPY_PARK": "on"}).ask(100) == "0"
    assert "The slice was parked" in cluster.plugin("park", "--timeout", "1m", "a")
    assert "The slice is awake" in cluster.plugin("resume", "default/a")
    assert node.add_pod("b", COMMAND, mib=whole).ask(whole - 300) == "0"
    assert "parked in host memory" in cluster.plugin("top", "a")


@slow
def test_the_plugin_events_and_pods_with_no_library(cluster, node, tmp_path):
    cluster.helm("install", "hamipy", CHART)
    new_agent(node)
    web = node.add_pod("web", COMMAND, cores=30)
    assert {web.ask(3000) for _ in range(20)} == {"2"}
    brief = node.add_pod("brief", COMMAND)
    brief.ask(3000)
    cluster.kubectl("delete", "pod", "brief")

    def events():
        items = json.loads(cluster.kubectl("get", "events", "-o", "json"))["items"]
        return sorted(one["involvedObject"]["name"] for one in items)

    wait_for(events, ["brief", "web"])
    web.ask(3000)

    assert "default/web/main" in cluster.plugin("top", "--node", node.name)
    assert "256MiB / 2000MiB" in cluster.plugin("-n", "default", "top", "web")
    assert "21 failed allocations in default/web/main" in cluster.plugin("why", "default/web")
    assert "2000 MiB -> 4096 MiB" in cluster.plugin("set", "--memory", "4g", "web", "-c", "main")
    assert web.ask(3000) == "0"
    assert "0 mistakes" in cluster.plugin("doctor", "--node", node.name)
    assert "default/web/main" in cluster.plugin("report", "--html", tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()
    inside = cluster.plugin("probe", "web", "--only", "injection.library")
    assert "PASS    injection" in inside
    assert re.search(f"node: +{node.name}\n.*\npod: +default/web\n", inside)
    beside = cluster.plugin("probe", "--node", node.name, "--quick")
    assert "The memory limit holds" in beside
    assert re.search(f"node: +{node.name}\n.*\npod: +hamipy/hamipy-probe-", beside)
    assert "--json" in cluster.plugin("probe", "--node", node.name, "--html=page.html", status=2)
    assert "not found" in cluster.plugin("why", "nobody", status=2)
    assert "not running on the node 'cpu'" in cluster.plugin("top", "--node", "cpu", status=2)
    cluster.kubectl("create", "clusterrole", "look", "--verb=get,list", "--resource=pods")
    cluster.kubectl("create", "clusterrolebinding", "look", "--clusterrole=look", "--user=guest")
    assert "forbidden" in cluster.plugin("set", "web", "--mode", "off", "--as", "guest", status=1)
    assert events() == ["brief", "web"]

    node.add_pod("whole", ["sleep", "600"], mib=8192, cores=100)
    cluster.kubectl("delete", "pod", "web")
    wait_for(lambda: "whole card, no library" in cluster.plugin("top", "--node", node.name))
