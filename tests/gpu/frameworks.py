"""Frameworks run to their out-of-memory error in a slice, against NVML read from outside it."""

import time
from functools import partial

from tests.gpu.rig import HERE, MIB

TORCH_SETTINGS = "PYTORCH_CUDA_ALLOC_CONF"
CASES = {
    "cuda-python": ("cuda_python", ["cuda"], {}),
    "torch-native": ("torch_fill", ["torch"], {TORCH_SETTINGS: "backend:native"}),
    "torch-expandable": ("torch_fill", ["torch"], {TORCH_SETTINGS: "expandable_segments:True"}),
    "torch-async": ("torch_fill", ["torch"], {TORCH_SETTINGS: "backend:cudaMallocAsync"}),
    "torch-graphs": ("torch_graphs", ["torch"], {}),
    "triton": ("triton_kernel", ["torch", "triton"], {}),
    "jax": ("jax_fill", ["jax", "jax_plugins"], {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".75"}),
    "cupy": ("cupy_fill", ["cupy"], {}),
}
OVER, SHORT = 64 * MIB, 256 * MIB


def start_client(rig, name, inside):
    function, modules, variables = CASES[name]
    python = rig.python_with(*modules)
    if name != "cuda-python":
        rig.need_cudart()
    return rig.start(
        inside.env | variables, python, HERE / "clients.py", function, rig.limit + SHORT
    )


def settled_use(rig):
    """The driver gives a dead process's memory back a little late."""
    used = rig.outside().used
    for _ in range(0 if rig.brief else 10):
        time.sleep(0.3)
        if used == (used := rig.outside().used):
            break
    return used


def to_out_of_memory(name, rig):
    # With a cap, so that the core limit's thread runs beside captures and allocations.
    inside, before = rig.slice(cores=50), settled_use(rig)
    child = start_client(rig, name, inside)
    first = child.receive()
    held = None if before is None else settled_use(rig) - before
    charged = sum(card.used for card in inside.read().cards)
    second = child.ask()
    least = rig.limit * 0.7 if name == "jax" else rig.limit - SHORT  # JAX stops at three quarters
    claims = {
        "there was no out-of-memory error": first["error"] and second["error"],
        f"it saw a total of {first['total']} bytes": abs(first["total"] - rig.limit) <= OVER,
        "the card lost more than the limit": held is None or held <= rig.limit + OVER,
        "it was refused well short of the limit": (held or charged) >= least,
        "the slice's own figure is not the card's": held is None or abs(charged - held) <= OVER,
        "less fitted the second time": second["allocated"] >= first["allocated"] - OVER,
    }
    return {
        "summary": f"allocated {first['allocated'] // MIB} MiB of {rig.limit // MIB}; charged "
        f"{charged // MIB}; the card lost {'an unknown part' if held is None else held // MIB}",
        "limit": rig.limit,
        "first": first,
        "second": second,
        "charged": charged,
        "held": held,
        "stderr": child.stderr(),
        "misses": [miss for miss, holds in claims.items() if not holds],
    }


SECTIONS = {f"frameworks.{name}": partial(to_out_of_memory, name) for name in CASES}
