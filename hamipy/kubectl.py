#!/usr/bin/env python3
"""`kubectl hamipy`: hamipy's commands on the right node, from any machine that has kubectl.

A command takes a pod's name or, where that makes sense, `--node NODE`. `-n`, `-c`, `--context`,
`--kubeconfig` and `--as` are as in kubectl, and other options go to hamipy's command of that name.
`--hamipy-namespace` says where hamipy is installed, and `probe --injector` whose resources to ask
for. `report` exits 1 if a node is left out, and its `--prometheus` must be reachable from pods.

All goes through kubectl, and so through the API server with the user's own rights. The plugin needs
only Python's standard library, so hamipy/kubectl.py can be copied to a laptop as `kubectl-hamipy`.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

VERBS = {
    "top": "Watch a pod's slice, or a node's slices.",
    "why": "Explain a pod's out-of-memory errors, and its speed.",
    "set": "Resize a pod's slice, or change its mode.",
    "park": "Move a pod's GPU memory to the host, until it next calls CUDA.",
    "resume": "Wake a parked pod.",
    "doctor": "Find why a pod, or a node's pods, would run unlimited.",
    "report": "List who would break under enforce, on every node or on one.",
    "probe": "Test the limits inside a pod, or in a new pod on a node.",
}
# Those of hamipy's own options that take a value, which must not be taken for the pod's name.
_VALUES = {
    "top": "--interval -d --id -i",
    "set": "--memory --cores --mode --device",
    "park": "--timeout",
    "resume": "--timeout",
    "report": "--prometheus --since",
    "probe": "--only --skip --expect-memory --expect-cores --timeout --annotations",
}
_OF_PODS = ("why", "set", "park", "resume")
_OF_KUBECTL = ("kubeconfig", "context", "as")
_RESOURCES = {
    "hami": ("nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores"),
    "volcano": ("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"),
}
_PROBE_MIB, _PROBE_CORES, _PROBE_SECONDS = 2000, 30, 600
# What a probe's report names, and the fields of its pod that hold it.
_PROBE_PLACE = {
    "NODE_NAME": ("spec", "nodeName"),
    "POD_NAME": ("metadata", "name"),
    "POD_NAMESPACE": ("metadata", "namespace"),
}
_NODES_AT_ONCE = 8


class PluginError(Exception):
    """One line, with the cause and the mend."""


class Kubectl:
    def __init__(self, options: argparse.Namespace) -> None:
        given = ((name, getattr(options, name)) for name in _OF_KUBECTL)
        self._command = ["kubectl", *(f"--{name}={value}" for name, value in given if value)]
        self.home: str = options.hamipy_namespace

    def show(self, *words: str) -> int:
        """With the user's own terminal."""
        return subprocess.run([*self._command, *words]).returncode

    def ask(self, *words: str, given: bytes = b"") -> bytes:
        done = subprocess.run([*self._command, *words], input=given, capture_output=True)
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise PluginError(said or f"kubectl {words[0]} ended with status {done.returncode}")
        return done.stdout

    def get(self, *words: str) -> Any:
        return json.loads(self.ask("get", "--output=json", *words))

    def all_agents(self, node: str | None) -> list[Any]:
        """hamipy's own pods, on this node or on all, oldest first."""
        where = [f"--namespace={self.home}", "--selector=app.kubernetes.io/name=hamipy"]
        where += [f"--field-selector=spec.nodeName={node}"] if node else []
        found = self.get("pods", *where)["items"]
        if not any(map(_is_running, found)):
            raise PluginError(
                f"hamipy is not running on {f'the node {node!r}' if node else 'any node'} in the "
                f"namespace {self.home!r}: install it there, or give --hamipy-namespace"
            )
        return sorted(found, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def agent(self, node: str) -> Any:
        return list(filter(_is_running, self.all_agents(node)))[-1]


def _is_running(pod: Any) -> bool:
    return bool(pod["status"]["phase"] == "Running")


def _inside(
    pod: Any, container: str | None, words: list[str], *flags: str, through: Sequence[str] = ()
) -> list[str]:
    """The arguments of kubectl that run hamipy in that pod."""
    where = [f"--namespace={pod['metadata']['namespace']}", pod["metadata"]["name"]]
    where += [f"--container={container}"] if container else []
    return ["exec", *flags, *where, "--", *through, "hamipy", *words]


def _find_pod(kubectl: Kubectl, options: argparse.Namespace) -> Any:
    namespace, _, name = options.pod.rpartition("/")
    namespace = options.namespace if namespace in ("", "pod", "pods") else namespace
    pod = kubectl.get("pod", *([f"--namespace={namespace}"] if namespace else []), "--", name)
    if not pod["spec"].get("nodeName"):
        raise PluginError(f"{name!r} has no node yet: see `kubectl describe pod {name}`")
    return pod


def _on_node(kubectl: Kubectl, options: argparse.Namespace, words: list[str]) -> int:
    node, target = options.node, ["--node"]
    if options.pod:
        pod = _find_pod(kubectl, options)
        node, target = (
            pod["spec"]["nodeName"],
            ["--pod={namespace}/{name}".format(**pod["metadata"])],
        )
        target += [f"--container={options.container}"] if options.container else []
    agent = kubectl.agent(node)
    is_live = options.verb == "top" and sys.stdin.isatty() and sys.stdout.isatty()
    flags = ["--stdin", "--tty"] if is_live else []
    return kubectl.show(*_inside(agent, "coordinator", [options.verb, *target, *words], *flags))


def _report(kubectl: Kubectl, options: argparse.Namespace, words: list[str]) -> int:
    from_prometheus = "--prometheus" in words
    if from_prometheus and options.node:
        raise PluginError("--prometheus reports on the whole cluster, so it cannot go with --node")
    pods = sorted(kubectl.all_agents(options.node), key=_is_running)
    agents = {pod["spec"].get("nodeName") or f"of {pod['metadata']['name']}": pod for pod in pods}
    words += [f"--namespace={options.namespace}"] if options.namespace else []
    missing: list[str] = []

    def of_node(node: str) -> Any:
        try:
            command = _inside(agents[node], "coordinator", ["report", "--json"])
            return json.loads(kubectl.ask(*command))
        except (PluginError, ValueError) as error:
            missing.append(node)
            return {"slices": [], "notes": [f"The node {node} is left out: {error}"]}

    reports = b""
    if not from_prometheus:
        with ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
            reports = json.dumps(list(pool.map(of_node, agents))).encode()
        words.append("--from=-")
    agent = agents[max(agents, key=lambda node: (_is_running(agents[node]), node not in missing))]

    def render(*more: str) -> bytes:
        command = _inside(agent, "coordinator", ["report", *words, *more], "--stdin")
        return kubectl.ask(*command, given=reports)

    if options.html:
        Path(options.html).write_bytes(render("--html=-"))
    sys.stdout.buffer.write(render())
    return int(bool(missing))


def _probe_in_pod(kubectl: Kubectl, options: argparse.Namespace, words: list[str]) -> int:
    pod = _find_pod(kubectl, options)
    place = [f"{name}={pod[part][key]}" for name, (part, key) in _PROBE_PLACE.items()]
    for through in (["env", *place], []):  # an image may lack `env`
        try:
            kubectl.ask(*_inside(pod, options.container, ["--version"], through=through))
        except PluginError as error:
            fault = error
            continue
        return kubectl.show(*_inside(pod, options.container, ["probe", *words], through=through))
    raise PluginError(
        f"cannot run hamipy in {options.pod!r} ({fault}). If its image lacks hamipy, test its "
        f"node with `kubectl hamipy probe --node {pod['spec']['nodeName']}`"
    )


def _probe_pod(agent: Any, injector: str, words: list[str]) -> dict[str, Any]:
    if injector not in _RESOURCES:
        raise PluginError(f"for {injector}, start a probe from examples/kubernetes/probe")
    expected = f"--expect-memory={_PROBE_MIB}m", f"--expect-cores={_PROBE_CORES}"
    limits = dict(zip(_RESOURCES[injector], (1, _PROBE_MIB, _PROBE_CORES)))  # noqa: B905 - Python 3.9
    container = {"name": "probe", "image": agent["spec"]["containers"][0]["image"]}
    container |= {"args": ["probe", *expected, *words], "resources": {"limits": limits}}
    container["env"] = [{"name": "GPU_CORE_UTILIZATION_POLICY", "value": "force"}] + [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": ".".join(path)}}}
        for name, path in _PROBE_PLACE.items()
    ]
    # Not nodeName, which would pass over the scheduler that grants the slice.
    node = {"key": "metadata.name", "operator": "In", "values": [agent["spec"]["nodeName"]]}
    terms = {"nodeSelectorTerms": [{"matchFields": [node]}]}
    copied = ("tolerations", "imagePullSecrets", "runtimeClassName")
    spec = {name: agent["spec"][name] for name in copied if name in agent["spec"]}
    spec |= {"restartPolicy": "Never", "containers": [container]}
    spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    spec |= {"schedulerName": "volcano"} if injector == "volcano" else {}
    metadata = {"generateName": "hamipy-probe-"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _probe_node(kubectl: Kubectl, options: argparse.Namespace, words: list[str]) -> int:
    if any(word.startswith(("--html", "--junit")) for word in words):
        raise PluginError("a file would be deleted with the probe's pod: use `--json > FILE`")
    agent = kubectl.agent(options.node)
    injector = options.injector or agent["metadata"].get("annotations", {}).get("hamipy/injector")
    manifest = json.dumps(_probe_pod(agent, injector or "hami", words)).encode()
    namespace = f"--namespace={options.namespace or kubectl.home}"
    made = kubectl.ask("create", namespace, "--output=name", "--filename=-", given=manifest)
    name, deadline = made.decode().strip(), time.monotonic() + _PROBE_SECONDS
    print(f"waiting for {name} to finish on {options.node}", file=sys.stderr)
    try:
        while (status := kubectl.get(namespace, name)["status"])["phase"] in ("Pending", "Running"):
            if time.monotonic() > deadline:
                raise PluginError(f"{name} is still {status['phase']}: the node may have no room")
            time.sleep(1)
        kubectl.show("logs", namespace, name)
        [container] = status.get("containerStatuses") or [{"state": {}}]
        return int(container["state"].get("terminated", {}).get("exitCode", 2))
    finally:
        kubectl.ask("delete", namespace, name, "--wait=false")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kubectl hamipy", description=__doc__.splitlines()[0])
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for verb, summary in VERBS.items():
        epilog = f"Other options go to `hamipy {verb}`."
        one = verbs.add_parser(verb, help=summary, epilog=epilog, allow_abbrev=False)
        one.set_defaults(pod=None, node=None, passed=[])
        if verb == "report":
            one.add_argument("--html", metavar="FILE", help="also write a page on this machine")
        else:
            amount = None if verb in _OF_PODS else "?"
            one.add_argument("pod", nargs=amount, metavar="[NAMESPACE/]POD")
            one.add_argument("-c", "--container")
        if verb not in _OF_PODS:
            one.add_argument("--node")
        if verb == "probe":
            one.add_argument("--injector", choices=_RESOURCES, help="whose resources to ask for")
        one.add_argument("-n", "--namespace")
        # Variable HAMIPY_NAMESPACE: Where `kubectl hamipy` finds hamipy, if not in `hamipy`.
        one.add_argument(
            "--hamipy-namespace",
            default=os.environ.get("HAMIPY_NAMESPACE") or "hamipy",
            help="where hamipy is installed; default: $HAMIPY_NAMESPACE, then hamipy",
        )
        for name in _OF_KUBECTL:
            one.add_argument(f"--{name}", help="as for kubectl")
        for name in _VALUES.get(verb, "").split():
            tagged = {"dest": "passed", "action": "append", "type": lambda v, n=name: (n, v)}
            one.add_argument(name, metavar="VALUE", **tagged)  # type: ignore[arg-type]
    return parser


def _verb_first(words: list[str]) -> list[str]:
    """As with kubectl itself, options such as `-n team` may come before the command."""
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 1 if "=" in words[at] else 2
    return words[at : at + 1] + words[:at] + words[at + 1 :]


def main() -> None:
    parser = _parser()
    options, words = parser.parse_known_args(_verb_first(sys.argv[1:]))
    words += [word for pair in options.passed for word in pair]
    if options.verb != "report" and bool(options.pod) == bool(options.node):
        parser.error(f"{options.verb} takes either a pod or --node")
    action = _report if options.verb == "report" else _on_node
    if options.verb == "probe":
        action = _probe_in_pod if options.pod else _probe_node
    try:
        sys.exit(action(Kubectl(options), options, words))
    except (PluginError, OSError) as error:
        print(f"kubectl hamipy: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
