"""The key paths and types of all that is printed as JSON."""

import json
from collections import defaultdict

from tests.compat import stored_cache, stored_queues
from tests.support.commands import HAMIPY, host

TYPES = {bool: "a boolean", int: "an integer", float: "a number", str: "a string"}
TYPES |= {list: "a list", dict: "an object"}
# These are fractions, but a full share is written as 100.
SHARES = (".share.available", ".share.series[][]")


def shapes(documents):
    """Any value may be null for "not known", so a key that was only ever null has no type."""
    seen = defaultdict(set)

    def visit(path, value):
        kind = float if type(value) is int and path.endswith(SHARES) else type(value)
        seen[path] |= set() if value is None else {TYPES[kind]}
        if isinstance(value, dict):
            for key, part in value.items():
                visit(f"{path}.{key}", part)
        elif isinstance(value, list):
            for part in value:
                visit(f"{path}[]", part)

    for name, document in documents:
        visit(f"{name} $", document)
    return {path: [f"is {' or '.join(sorted(of))}"] * bool(of) for path, of in seen.items()}


def _printed(pod, *words, **changes):
    result = pod.run(*HAMIPY, *map(str, words), "--json", **changes)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def _views(lab):
    root = lab.folder / "root"
    pod = stored_cache.use_a_slice(lab, root / "containers/pod_main/slice.cache")
    yield "smi", _printed(pod, "smi")
    yield "smi", _printed(host(lab), "smi")
    yield "smi --node", _printed(host(lab), "smi", "--node", "--root", root)
    yield "why", _printed(pod, "why")
    yield "doctor", _printed(pod, "doctor")
    yield "docker-args", _printed(host(lab), "docker-args", "--memory", "1g")


def _probes(lab):
    lab.machine()
    chosen = "--only", "injection.library,memory.linear,compute.long"
    yield "probe", _printed(host(lab), "probe", "--memory", "1g", "--cores", "30", *chosen)
    yield "probe that cannot run", _printed(host(lab), "probe", "--memory", "lots")


def _objects(lab):
    with stored_queues.jobs_in_every_state(lab.folder / "queues") as site:
        listing = site.get(f"node,{stored_queues.KINDS}")
    yield "get", listing | {"items": []}
    yield from ((f"get {item['kind'].lower()}", item) for item in listing["items"])


def describe(lab):
    return shapes([*_views(lab), *_probes(lab), *_objects(lab)])
