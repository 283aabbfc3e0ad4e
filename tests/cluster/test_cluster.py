"""The examples and the coordinator against real servers."""

import json
import os
import re
import time

import pytest
import yaml

from tests.cluster.servers import EXAMPLES, Cluster, prometheus
from tests.coordinator.files import EXTENSION, MIB, HamiFile, OurFile
from tests.coordinator.running import Daemon, hamipy
from tests.support import ROOT, wait_for

STRICT = ("apply", "--dry-run=server", "--validate=strict")
CRDS = ROOT.parent / "shared/data/volcano-crds"
JOBS = sorted(EXAMPLES.glob("probe/*/volcanojob.yaml"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as made:
        made.start()
        made.kubectl("apply", "--validate=strict", "-k", EXAMPLES / "base")
        token = made.kubectl("create", "token", "hamipy", "-n", "hamipy").strip()
        made.account = made.kubeconfig("hamipy", token)
        yield made


def coordinator(cluster, root, lab, *options):
    access = "--kubeconfig", cluster.account
    return Daemon(root, *access, *options, NODE_NAME="node-1", **lab.sim.env)


def named(daemon):
    samples = daemon.page().select("hami_vgpu_memory_used_bytes")
    return {"{namespace}/{pod}/{container}".format(**sample.labels) for sample in samples}


def test_every_manifest_passes_strict_validation(cluster):
    canary = json.loads(cluster.kubectl(*STRICT, "-o", "json", "-k", EXAMPLES / "canary"))
    [pod] = (one["spec"]["template"] for one in canary["items"] if one["kind"] == "DaemonSet")
    assert pod["spec"]["nodeSelector"] == {"hamipy/canary": "true"}
    assert pod["spec"]["containers"][0]["args"][-1] == "--grace=10%"
    cluster.kubectl(*STRICT, "-f", "-", given=as_pod(pod["spec"], "hamipy"))

    files = [f"--filename={path}" for path in EXAMPLES.glob("probe/*/*") if path not in JOBS]
    accepted = cluster.kubectl(*STRICT, "-o", "json", *files)
    assert len(json.loads(accepted)["items"]) == 7
    assert '"memory": "2000Mi"' in accepted  # a field behind a closed gate is dropped silently
    for path in JOBS:
        [task] = yaml.safe_load(path.read_text())["spec"]["tasks"]
        cluster.kubectl(*STRICT, "-f", "-", given=as_pod(task["template"]["spec"]))

    mistyped = cluster.attempt(*STRICT, "-f", "-", given=as_pod(pod["spec"] | {"volums": []}))
    assert "unknown field" in mistyped.stderr


def as_pod(spec, namespace="default"):
    metadata = {"name": "template", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


@pytest.mark.skipif(not CRDS.is_dir(), reason=f"Volcano's CRDs are not in {CRDS}")
def test_the_volcano_jobs_pass_strict_validation(cluster):
    cluster.kubectl("create", "-f", CRDS / "batch.volcano.sh_jobs.yaml")
    wait_for(lambda: cluster.attempt("get", "jobs.batch.volcano.sh").returncode, 0)
    accepted = cluster.kubectl(*STRICT, *(f"--filename={path}" for path in JOBS))
    assert accepted.count("created") == 3


def test_the_account_can_do_no_more_than_it_needs(cluster):
    listed = cluster.kubectl("auth", "can-i", "--list", "--no-headers", kubeconfig=cluster.account)
    rights = {
        (line.split()[0], line[line.rindex("[") :])
        for line in listed.splitlines()
        if line[0] != " "
    }
    assert {right for right in rights if not right[0].startswith("selfsubject")} == {
        ("pods", "[list watch]"),
        ("namespaces", "[list watch]"),
        ("nodes", "[list watch]"),
        ("events", "[create]"),
        ("daemonsets.apps", "[get]"),
        ("resourceclaims.resource.k8s.io", "[get]"),
    }


def add_claim(cluster, name):
    template = yaml.safe_load((EXAMPLES / "probe/dra/claim.yaml").read_text())
    claim = template | {"kind": "ResourceClaim", "metadata": {"name": name}} | template["spec"]
    return cluster.create(claim)["metadata"]["uid"]


def test_names_of_pods_and_claims_and_an_outage(cluster, lab, tmp_path):
    root = tmp_path / "vgpu"
    web = OurFile(root / f"containers/{cluster.add_pod('web')}_main/x.cache")
    elsewhere = cluster.add_pod("elsewhere", node="node-2")
    HamiFile(root / f"containers/{elsewhere}_main/x.cache")
    user = {"resources": {"claims": [{"name": "gpu"}]}}
    for name, source in (("direct", "resourceClaimName"), ("made", "resourceClaimTemplateName")):
        OurFile(root / f"claims/{add_claim(cluster, name)}/x.cache")
        cluster.add_pod(name, container=user, resourceClaims=[{"name": "gpu", source: name}])
    made = {"name": "gpu", "resourceClaimName": "made"}
    cluster.set_status("made", {"resourceClaimStatuses": [made]})
    expected = {f"default/{name}/main" for name in ("web", "direct", "made")}
    expected.add(f"/{elsewhere}/main")

    with coordinator(cluster, root, lab) as daemon:
        wait_for(lambda: named(daemon), expected)
        access = "--root", root, "--kubeconfig", cluster.account, "--node-name", "node-1"
        result = hamipy("set", *access, "--pod", "default/web", "--memory", "3g")
        assert (result.stderr, web.read().cards[0].limit) == ("", 3072 * MIB)

        cluster.api.process.kill()
        cluster.api.process.wait()
        HamiFile(root / "containers/unheard-of_main/x.cache")
        expected.add("/unheard-of/main")
        wait_for(lambda: daemon.page().value("hamipy_kubernetes_up"), 0)
        wait_for(lambda: named(daemon), expected)
        cluster.start_api_server()
        HamiFile(root / f"containers/{cluster.add_pod('late')}_main/x.cache")
        wait_for(lambda: named(daemon), expected | {"default/late/main"}, seconds=60)
        # A server that is starting answers 403 until it has read its roles, which is other news.
        complaints = re.findall("Kubernetes API failed: (?!403).*", daemon.output())
        assert len(complaints) == 1, complaints


def dashboard_queries():
    dashboard = json.loads((EXAMPLES / "monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [
        re.fullmatch(r"label_values\((.*), (\w+)\)", one["query"]).expand(r"count by (\2) (\1)")
        for one in dashboard["templating"]["list"]
        if one["type"] == "query"
    ]
    values = {"$namespace": "default", "$pod": ".*", "$__rate_interval": "1m"}
    return [re.sub(r"\$\w+", lambda found: values[found[0]], query) for query in queries]


def test_prometheus_scrapes_it_and_the_dashboard_and_alerts_work(cluster, lab, tmp_path):
    root = tmp_path / "vgpu"
    tenant = OurFile(root / f"containers/{cluster.add_pod('tenant')}_main/x.cache", cores=30)
    process = tenant.join(7, 256 * MIB, 1800 * MIB, busy=30)
    tenant.poke(EXTENSION + 96, "2Q", 1, 10**9)  # it has woken once, in a second
    high = HamiFile(root / "containers/high_main/x.cache", priority=0)
    HamiFile(root / "containers/cut_main/x.cache").path.write_text("cut")
    start = time.monotonic()

    def work():
        time.sleep(0.1)
        spent = int((time.monotonic() - start) * 1e9)
        tenant.set_card(refusals=spent >> 28, busy_ns=spent // 3, waived=1)
        tenant.set_card(throttled_ns=600 * spent)  # the alert's ten minutes, in a second
        high.launch()

    with coordinator(cluster, root, lab, "--grace=10%", "--legacy-metrics") as daemon:
        port = {"name": "metrics", "containerPort": int(daemon.url.rpartition(":")[2])}
        cluster.add_pod("hamipy-1", namespace="hamipy", container={"ports": [port]})
        cluster.set_status("hamipy-1", {"podIP": "127.0.0.1"}, "hamipy")
        with prometheus(tmp_path, cluster.admin) as ask:

            def empty():
                work()
                return [one for one in dashboard_queries() if not ask("query", query=one)["result"]]

            def alerts():
                work()
                return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}

            wait_for(empty, [], seconds=60)
            rules = {rule["name"] for rule in ask("rules")["groups"][0]["rules"]}
            wait_for(alerts, rules - {"HamipyCoordinatorDown", "HamipyRunningUnlimited"})
            assert "error expanding" not in json.dumps(ask("alerts"))
            query = 'vGPU_device_memory_usage_in_bytes{podname="tenant", node="node-1"}'
            assert ask("query", query=query)["result"][0]["value"][1] == str(2056 * MIB)
            daemon.stop()
            wait_for(lambda: "HamipyCoordinatorDown" in alerts())
    os.close(process)
