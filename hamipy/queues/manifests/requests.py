"""From resource lists and DRA claims to what a pod asks of the cards."""

from __future__ import annotations

import os
from typing import NamedTuple

from msgspec.structs import replace

from hamipy.queues.manifests.fields import Field
from hamipy.queues.model import Amounts, Gpu
from hamipy.queues.resources import (
    GPU_NAMES,
    HAMI,
    MIB,
    SHARED_MEMORY,
    VOLCANO,
    WHOLE_CARDS,
    is_device_key,
)

MAX_CARDS = 16
_POLICIES = ("binpack", "spread")


class Claim(NamedTuple):
    gpu: Gpu
    devices: Amounts


def read_amounts(field: Field) -> dict[str, int]:
    counted = ("cpu", "memory", *GPU_NAMES)
    return {n: one.amount(n) for n, one in field.entries() if n in counted or is_device_key(n)}


def read_fraction(pod: Field, containers: list[Field]) -> tuple[Field | None, dict[str, int]]:
    """The container that KAI's annotations give part of a card, and that part in HAMi's names."""
    marks = pod["metadata"]["annotations"]
    if pod["spec"]["schedulerName"].value != "kai-scheduler":
        return None, {}
    # A fraction is read in thousandths, as CPU is.
    percent = -(-marks["gpu-fraction"].amount("cpu", "0") // 10)
    limits = {HAMI.percent: percent, HAMI.memory: marks["gpu-memory"].integer(0)}
    if any(limits.values()):
        limits[HAMI.number] = marks["gpu-fraction-num-devices"].integer(1)
    names = [container["name"].name("main") for container in containers]
    chosen = marks["gpu-fraction-container-name"].choice(names, names[0])
    return containers[names.index(chosen)], limits


def read_gpu(amounts: dict[str, int], field: Field) -> Gpu | None:
    """The request of one container. Puts into `amounts` the count of cards that it implies."""
    asked = {name for name in GPU_NAMES if amounts.get(name)}
    if not asked:
        return None
    if not any(asked <= set(names) for names in (VOLCANO, HAMI, [WHOLE_CARDS], [SHARED_MEMORY])):
        field.fail(f"{' and '.join(sorted(asked))} belong to different device plugins; use one")
    if WHOLE_CARDS in asked:
        return Gpu(_count(amounts[WHOLE_CARDS], field), cores=100, resource=WHOLE_CARDS)
    if SHARED_MEMORY in asked:
        return Gpu(1, amounts[SHARED_MEMORY], resource=SHARED_MEMORY)
    dialect = VOLCANO if asked <= set(VOLCANO) else HAMI
    if dialect is VOLCANO and dialect.number not in amounts:
        field.notice(f"one card is assumed; Volcano injects no limit without {dialect.number}")
    count = _count(amounts.setdefault(dialect.number, 1), field)
    memory, percent, cores = (amounts.get(name, 0) for name in dialect[1:])
    if dialect is HAMI:
        percent, cores = 0 if memory else percent, min(cores, 100)
        if not memory and percent in (0, 100) and dialect.cores not in amounts:
            cores = 100
    elif percent == 101:
        percent = 0
    for name, value in ((dialect.percent, percent), (dialect.cores, cores)):
        if value > 100:
            field.fail(f"{name} is a percentage of one card, so {value} never fits")
    return Gpu(count, 0 if percent else memory, percent, cores, dialect.number)


def _count(count: int, field: Field) -> int:
    if not 1 <= count <= MAX_CARDS:
        field.fail(f"a pod with a GPU request takes from 1 to {MAX_CARDS} cards, not {count}")
    return count


def with_placement(gpu: Gpu, annotations: Field) -> Gpu:
    def words(*keys: str) -> tuple[str, ...]:
        text = ",".join(annotations[key].text("") for key in keys).encode(errors="replace").decode()
        return tuple(filter(None, map(str.strip, text.split(","))))

    # Variable HAMIPY_CARD_POLICY: With `spread`, a submitted pod goes to the card with the fewest
    # pods. The default is `binpack`, the fullest card that fits.
    default = Field(os.environ.get("HAMIPY_CARD_POLICY") or None, "HAMIPY_CARD_POLICY", [])
    policy = annotations["hami.io/gpu-scheduler-policy"]
    annotations["volcano.sh/vgpu-mode"].choice(["hami-core"], "hami-core")
    return replace(
        gpu,
        spread=policy.choice(_POLICIES, default.choice(_POLICIES, "binpack")) == "spread",
        apart=annotations["volcano.sh/vgpu-podgroup-policy"].text("") == "spread",
        use_types=tuple(map(str.lower, words("nvidia.com/use-gputype"))),
        avoid_types=tuple(map(str.lower, words("nvidia.com/nouse-gputype"))),
        use_uuids=words("volcano.sh/vgpu-use-gpuuuid", "nvidia.com/use-gpuuuid"),
        avoid_uuids=words("volcano.sh/vgpu-nouse-gpuuuid", "nvidia.com/nouse-gpuuuid"),
    )


def read_claim(spec: Field) -> Claim:
    """A ResourceClaim's spec, with `exactly` (v1) or without (v1beta1)."""
    devices = spec["devices"]
    requests = devices["requests"].items()
    if len(requests) != 1:
        devices["requests"].fail("give exactly one request, with a count for several cards")
    request = requests[0]
    request["name"].text("")
    request = request["exactly"] if request["exactly"].given else request
    request["allocationMode"].choice(["ExactCount"], "ExactCount")
    key = f"deviceclass/{request['deviceClassName'].name()}"
    count = request["count"].integer(1, high=MAX_CARDS) or 1
    capacity = request["capacity"]["requests"]
    each = {name: value.amount(name) for name, value in capacity.entries()}
    if each.get("cores", 0) > 100:
        capacity["cores"].fail("is a percentage of one card, so at most 100")
    if each.get("memory", MIB) < MIB:
        capacity["memory"].fail("is in bytes: write a unit, as in 8Gi")
    # The driver's defaults are the whole card, but a queue is charged only what is written.
    gpu = Gpu(count, -(-each.get("memory", 0) // MIB), 0, each.get("cores", 100), key)
    charges = [(f"{name}.{key}", amount * count) for name, amount in each.items() if amount]
    return Claim(gpu, ((key, count), *charges))
