"""A report from what Prometheus has kept of the coordinators' metrics."""

from __future__ import annotations

import json
import math
import os
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit

from hamipy.errors import HamipyError
from hamipy.report.files import LARGEST
from hamipy.report.model import Record, Report
from hamipy.slice import Modes
from hamipy.views.text import duration

TIMEOUT = 120
# Variable HAMIPY_PROMETHEUS_TOKEN: The bearer token for `hamipy report --prometheus`.
TOKEN = "HAMIPY_PROMETHEUS_TOKEN"
_STEPS = 5000
_LONGEST_STEP = 240
"""Seconds. A pod that has gone is exported for five minutes, so none falls between two steps."""
_KEY = "namespace", "pod", "container", "device_uuid"
# Each holds its slice's whole life, so its highest value is its last.
_TOTALS = {
    "memory_peak": "hamipy_memory_peak_bytes",
    "memory_needed": "hamipy_memory_needed_bytes",
    "memory_queries": "hamipy_memory_queries_total",
    "refusals": "hamipy_memory_refusals_total",
    "audit_refusals": "hamipy_audit_refusals_total",
    "gpu_seconds": "hamipy_gpu_seconds_total",
    "active_seconds": "hamipy_active_seconds_total",
    "throttled_seconds": "hamipy_throttled_seconds_total",
    "audit_delay_seconds": "hamipy_audit_delay_seconds_total",
    "started_off": "hamipy_processes_started_off",
}
_LATEST = {
    "memory_limit": "hami_vgpu_memory_limit_bytes",
    "memory_request": "hamipy_memory_requested_bytes",
    "cores_limit": "hamipy_core_limit_percent",
    "cores_request": "hamipy_core_requested_percent",
}

Key = tuple[str, ...]


def from_prometheus(url: str, seconds: float) -> Report:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
        raise HamipyError(
            f"--prometheus takes an address like http://prometheus:9090; a token goes in {TOKEN}"
        )
    url, keys = url.strip().rstrip("/"), ", ".join(_KEY)
    window = f"[{max(round(seconds), 1)}s:{max(min(round(seconds / _STEPS), _LONGEST_STEP), 1)}s]"

    def by_key(over_time: str, name: str, *labels: str) -> dict[Key, tuple[dict[str, str], float]]:
        """By the pod's UID too, since a StatefulSet's next pod has the same name."""
        uids = f"topk by ({keys}) (1, max by ({keys}, pod_uid) (hamipy_slice_info))"
        query = f"max by ({', '.join((keys, *labels))}) ({name})"
        query += f" * on ({keys}) group_left (pod_uid) {uids}"
        # Of a slice's several sets of labels, the present one counts, or else the longest held.
        past = _ask(url, f"{over_time}(({query}){window})") if over_time else []
        series = sorted(past, key=lambda one: one[1]) + _ask(url, query)
        return {
            tuple(found.get(label, "") for label in (*_KEY, "pod_uid")): (found, value)
            for found, value in series
        }

    infos = by_key("count_over_time", "hamipy_slice_info", "enforcer", "workload")
    modes = by_key("count_over_time", "hamipy_mode_info", "memory_mode", "cores_mode")
    running = by_key("", "hami_vgpu_memory_used_bytes > 0")
    columns = {field: by_key("max_over_time", name) for field, name in _TOTALS.items()}
    columns |= {field: by_key("last_over_time", name) for field, name in _LATEST.items()}
    columns["used"] = by_key("max_over_time", "hami_vgpu_memory_used_bytes")
    # While the API server was down, a pod may have been exported under its UID as well.
    named = {labels.get("pod_uid") for labels, _ in infos.values()}
    records = [
        _record(
            labels | (modes[key][0] if key in modes else {}),
            {field: found[key][1] for field, found in columns.items() if key in found},
            running=key in running,
        )
        for key, (labels, _) in infos.items()
        if labels.get("pod") not in named
    ]
    notes = (
        [] if records else ["It has no hamipy_slice_info: see that it scrapes the coordinators."]
    )
    return Report(f"{url}, over the last {duration(seconds)}", records, notes)


def _record(labels: dict[str, Any], values: dict[str, float], *, running: bool) -> Record:
    given: dict[str, Any] = {name: labels.get(name, "") for name in (*_KEY, "workload", "enforcer")}
    for name in _TOTALS:
        given[name] = values.get(name, 0) if name.endswith("seconds") else int(values.get(name, 0))
    given["memory_peak"] = given["memory_peak"] or int(values.get("used", 0))
    if "memory_mode" in labels:
        given["mode"] = str(Modes(labels["memory_mode"], labels.get("cores_mode", "enforce")))
    limit = values.get("memory_limit", 0)
    return Record(
        **given,
        running=running,
        memory_limit=int(limit),
        memory_request=int(values.get("memory_request", limit)),
        cores_request=int(values.get("cores_request", values.get("cores_limit", 0))) % 100,
    )


def _ask(url: str, query: str) -> list[tuple[dict[str, str], float]]:
    request = urllib.request.Request(f"{url}/api/v1/query?{urlencode({'query': query})}")
    if token := os.environ.get(TOKEN, "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT) as answer:
            content = answer.read(LARGEST + 1)
    except HTTPError as error:
        said = " ".join(error.read(200).decode(errors="replace").split())
        raise HamipyError(f"{url} answered {error.code} {error.reason}: {said!r}") from error
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", type(error).__name__)
        raise HamipyError(f"cannot reach Prometheus at {url}: {cause}") from error
    if len(content) > LARGEST:
        raise HamipyError(f"an answer of {url} is over {LARGEST >> 20} MiB: shorten --since")
    try:
        series = json.loads(content)["data"]["result"]
        pairs = [(dict(one["metric"]), float(one["value"][1])) for one in series]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise HamipyError(f"{url} does not answer as Prometheus does") from error
    return [pair for pair in pairs if math.isfinite(pair[1])]
