"""The C functions of csrc/sim/control/, which alone know the state file's layout."""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_uint64, c_void_p
from functools import cache
from typing import Any

from hamipy.paths import sim_dir

ERROR_SIZE = 512

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "check": (c_bool, POINTER(c_char_p), c_char_p),
    "open": (c_void_p, c_char_p, POINTER(c_char_p), c_char_p),
    "close": (None, c_void_p),
    "truth": (c_void_p, c_void_p),
    "free": (None, c_void_p),
    "add_rule": (c_int, c_void_p, c_char_p, c_int, c_int, c_int64, c_bool, c_int64, c_int64),
    "rule_hits": (c_int64, c_void_p, c_int),
    "drop_rule": (None, c_void_p, c_int),
    "hold": (c_uint64, c_void_p, c_int, c_int64, c_int, c_bool),
    "release": (None, c_void_p, c_int, c_uint64),
}


@cache
def library() -> ctypes.CDLL:
    """Load the control library, which is no driver and exports no CUDA name."""
    loaded = ctypes.CDLL(str(sim_dir() / "libhamipy-sim.so"))
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(loaded, f"sim_control_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


def environment(variables: Mapping[str, str]) -> "ctypes.Array[c_char_p]":
    """Return the variables in the form of C's `environ`."""
    entries = [f"{name}={value}".encode() for name, value in variables.items()]
    return (c_char_p * (len(entries) + 1))(*entries)
