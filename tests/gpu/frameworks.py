"""Frameworks run to their out-of-memory error in a slice, against the card as seen from outside."""

import time
from functools import partial

from tests.gpu.clients import BLOCK
from tests.gpu.rig import HERE, MIB

TORCH_SETTINGS = "PYTORCH_CUDA_ALLOC_CONF"
JAX_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"
# By default JAX stops by itself at three quarters of the card. So set, it goes on until refused.
JAX_GROWS = {JAX_FRACTION: "2", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
CASES = {
    "cuda-python": ("cuda_python", ["cuda"], {}),
    "torch-native": ("torch_fill", ["torch"], {TORCH_SETTINGS: "backend:native"}),
    "torch-expandable": ("torch_fill", ["torch"], {TORCH_SETTINGS: "expandable_segments:True"}),
    "torch-async": ("torch_fill", ["torch"], {TORCH_SETTINGS: "backend:cudaMallocAsync"}),
    "torch-graphs": ("torch_graphs", ["torch"], {}),
    "torch-loader": ("torch_loader", ["torch"], {}),
    "torch-sharing": ("torch_sharing", ["torch"], {}),
    "triton": ("triton_kernel", ["torch", "triton"], {}),
    "jax": ("jax_fill", ["jax", "jax_plugins"], {JAX_FRACTION: ".75"}),
    "jax-growing": ("jax_fill", ["jax", "jax_plugins"], JAX_GROWS),
    "cupy": ("cupy_fill", ["cupy"], {}),
}
SHORT = 256 * MIB
CARD_NOISE = 64 * MIB
"""On a card, NVML's total also moves with what the kernel driver takes for itself."""


def start_client(rig, name, inside):
    function, modules, variables = CASES[name]
    python = rig.python_with(*modules)
    if name != "cuda-python":
        rig.need_cudart()
    arguments = (function, rig.limit + SHORT, rig.level)
    return rig.start(inside.env | variables, python, HERE / "clients.py", *arguments)


def settled_use(rig):
    """The driver gives a dead process's memory back a little late."""
    used = rig.outside().used
    for _ in range(10 if rig.level == "card" else 0):
        time.sleep(0.3)
        if used == (used := rig.outside().used):
            break
    return used


def to_out_of_memory(name, rig):
    # With a cap, so that the core limit's thread runs beside captures and allocations.
    inside, before = rig.slice(cores=50), settled_use(rig)
    child = start_client(rig, name, inside)

    def look(answer):
        held = None if before is None else settled_use(rig) - before
        cards = inside.read().cards
        charged = sum(card.used for card in cards)
        return answer | {
            "held": charged if held is None else held,
            "charged": charged,
            "unannounced": sum(card.by_kind.unannounced for card in cards),
        }

    first, freed, second = look(child.receive()), look(child.ask()), look(child.ask())
    fills = (first, second)
    peak = max(first["held"], second["held"] + rig.fall_since_peak(child.process.pid))
    noise = CARD_NOISE if rig.level == "card" else 0
    least = rig.limit * 0.75 if name == "jax" else rig.limit - SHORT
    claims = {
        "there was no out-of-memory error": all(fill["error"] for fill in fills),
        f"it saw a total of {first['total']} bytes": first["total"] == rig.limit,
        "the card lost more than the limit": peak <= rig.limit + noise,
        "it was refused well short of the limit": all(fill["held"] >= least for fill in fills),
        "the slice's own figure is not the card's": all(
            abs(fill["charged"] - fill["held"]) <= noise for fill in fills
        ),
        "what it freed stayed on the card": name.startswith("jax")  # which keeps its pool
        or first["held"] - freed["held"] >= first["allocated"] - SHORT,
        "less fitted the second time": second["allocated"] >= first["allocated"] - BLOCK,
    }
    lost = "an unknown part" if before is None else f"{peak / MIB:g} at most"
    return {
        "summary": f"allocated {first['allocated'] // MIB} MiB of {rig.limit // MIB}; charged "
        f"{first['charged'] / MIB:g}; the card lost {lost}",
        "limit": rig.limit,
        "first": first,
        "freed": freed,
        "second": second,
        "charged": first["charged"],
        "held": None if before is None else first["held"],
        "peak": None if before is None else peak,
        "stderr": child.stderr(),
        "misses": [miss for miss, holds in claims.items() if not holds],
    }


SECTIONS = {f"frameworks.{name}": partial(to_out_of_memory, name) for name in CASES}
