"""A pod's name on its folder, so that a report can name it after the API server has forgotten it.

A tenant can write its own folder, so nothing but the report believes this.
"""

from __future__ import annotations

import os
from contextlib import suppress

from hamipy.coordinator.objects import Pod
from hamipy.coordinator.scan import Place

_ATTRIBUTE = "user.hamipy.pod"


def write_nameplate(place: Place, pod: Pod) -> None:
    with suppress(OSError), place.open() as fd:
        os.setxattr(fd, _ATTRIBUTE, f"{pod.namespace} {pod.name} {pod.workload}".encode())


def read_nameplate(place: Place) -> Pod | None:
    with suppress(OSError, ValueError), place.open() as fd:
        namespace, name, workload = os.getxattr(fd, _ATTRIBUTE)[:1024].decode().split(" ", 2)
        return Pod(namespace, name, workload=workload)
    return None
