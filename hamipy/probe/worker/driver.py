"""The CUDA driver, reached by a chosen look-up route.

ctypes, because a binding fixes the route and the ABI of each call, and both are under test here.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import Any

# The resolver is asked as a CUDA 12.0 program asks, which every CUDA 12 and 13 driver accepts.
VERSION = 12000
PER_THREAD = 2
OUT_OF_MEMORY, NOT_SUPPORTED = 2, 801
_Function = ctypes.CFUNCTYPE(c_int)


class CudaError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} returned {code}")
        self.call, self.code = call, code


class Lacking(Exception):
    """The driver or the card does not offer something."""


@functools.cache
def _libc_dlsym() -> Any:
    libdl = ctypes.CDLL("libdl.so.2")
    libdl.dlvsym.restype = c_void_p
    for version in (b"GLIBC_2.2.5", b"GLIBC_2.17"):
        if address := libdl.dlvsym(c_void_p(libdl._handle), b"dlsym", version):
            return ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)(address)
    raise Lacking("this C library has no versioned dlsym")


def plain_dlsym(handle: int | None, symbol: str) -> int:
    """What libc's own dlsym answers, whoever has interposed it."""
    return _libc_dlsym()(handle, symbol.encode()) or 0


def invoke(address: int, *arguments: Any) -> int:
    # Both Linux ABIs give every integer argument a whole 8-byte slot, so one width serves all.
    widened = (c_uint64(value) if isinstance(value, int) else value for value in arguments)
    return int(_Function(address)(*widened))


class Driver:
    """`driver.cuInit(0)` calls that exact symbol, and raises CudaError unless it succeeds.

    Routes: `resolver` (as cudart), `resolver-v1`, `per-thread`, `dlsym`, `link` (the dynamic
    linker's choice) and `bare` (the driver's own functions, past any preloaded library).
    """

    def __init__(self, route: str = "resolver") -> None:
        self.route = route
        scope = ctypes.RTLD_GLOBAL if route == "link" else ctypes.RTLD_LOCAL
        self.library = ctypes.CDLL("libcuda.so.1", scope)

    def __getattr__(self, symbol: str) -> Callable[..., None]:
        if not symbol.startswith("cu"):
            raise AttributeError(symbol)
        address = self.address(symbol)
        if not address:
            raise Lacking(f"the driver has no {symbol}")

        def call(*arguments: Any) -> None:
            if code := invoke(address, *arguments):
                raise CudaError(symbol, code)

        setattr(self, symbol, call)
        return call

    def get(self, symbol: str, *arguments: Any) -> int:
        """Call a function whose first parameter receives an integer or a handle."""
        result = c_uint64()
        getattr(self, symbol)(byref(result), *arguments)
        return result.value

    def address(self, symbol: str) -> int:
        if self.route == "dlsym":
            return self._dlsym(symbol)
        if self.route in ("link", "bare"):
            return plain_dlsym(self.library._handle if self.route == "bare" else None, symbol)
        return self._resolve(self._resolver, re.sub(r"_v\d$", "", symbol), VERSION)

    @functools.cached_property
    def _resolver(self) -> int:
        old = self.route == "resolver-v1"
        symbol = "cuGetProcAddress" if old else "cuGetProcAddress_v2"
        if not (first := self._dlsym(symbol)):
            raise Lacking(f"the driver has no {symbol}")
        # cudart asks the resolver for itself, and uses only the answer.
        return self._resolve(first, "cuGetProcAddress", 11030 if old else VERSION) or first

    def _resolve(self, resolver: int, name: str, version: int) -> int:
        found = c_void_p()
        flags = PER_THREAD if self.route == "per-thread" else 0
        invoke(resolver, name.encode(), byref(found), version, flags, None)
        return found.value or 0

    def _dlsym(self, symbol: str) -> int:
        function = getattr(self.library, symbol, None)
        return (ctypes.cast(function, c_void_p).value or 0) if function else 0
