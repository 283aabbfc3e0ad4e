"""What was preloaded into this process, and which of it stands in for the driver."""

from __future__ import annotations

import ctypes
import os
import re
from ctypes import c_char_p, c_void_p
from typing import Any

from hamipy.probe.worker.driver import plain_dlsym

SYSTEM_FILE = "/etc/ld.so.preload"
_HOOKS = ("cuInit", "cuMemAlloc_v2", "cuGetProcAddress", "cuGetProcAddress_v2", "hamipy_enforcer")


class _Origin(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("at", c_void_p))


def _origin(address: int) -> _Origin:
    origin = _Origin()
    ctypes.CDLL("libdl.so.2").dladdr(c_void_p(address), ctypes.byref(origin))
    return origin


def file_of(address: int) -> str:
    """The library that holds an address, or nothing."""
    return os.fsdecode(_origin(address).file or b"")


def symbol_at(address: int) -> str:
    return os.fsdecode(_origin(address).name or b"")


def _own_hooks(entry: str) -> dict[str, str] | None:
    """The file that holds each hook, or None if the entry is not loaded."""
    try:
        handle = ctypes.CDLL(entry, os.RTLD_NOLOAD | os.RTLD_LAZY)._handle
    except OSError:
        return None
    # A look-up on a handle also searches its dependencies, of which the driver may be one.
    files = {name: file_of(plain_dlsym(handle, name)) for name in _HOOKS}
    return {name: file for name, file in files.items() if file and not _is_driver(file)}


def _describe(entry: str, source: str) -> dict[str, Any]:
    own = _own_hooks(entry)
    # The loader's answer, since an entry may be a bare name, a link, or hold `$LIB`.
    file = os.path.realpath(next(iter(own.values()))) if own else ""
    ours = "hamipy_enforcer" in (own or ())
    return {"path": entry, "source": source, "loaded": own is not None, "file": file, "ours": ours}


def _is_driver(file: str) -> bool:
    return os.path.basename(file).startswith("libcuda.so")


def list_preloads() -> list[dict[str, Any]]:
    try:
        with open(SYSTEM_FILE, errors="surrogateescape") as file:
            system = re.sub(r"#.*", "", file.read(1 << 16))
    except OSError:
        system = ""
    sources = {"LD_PRELOAD": os.environ.get("LD_PRELOAD", ""), SYSTEM_FILE: system}
    return [
        _describe(entry, source)
        for source, text in sources.items()
        for entry in re.findall(r"[^ \t\n:]+", text)
    ]
