"""Calling C functions in another process, one call at a time. worker.c is the other end.

An argument is an int, None, text (a C string), a ctypes object (passed by address and read back)
or a ctypes type (an output, which `worker.cuSomething(...)` returns).
"""

import contextlib
import ctypes
import os
import re
import secrets
import select
import signal
import socket
import struct
from pathlib import Path

import psutil

from hamipy.paths import sim_dir
from tests.support.tools import PATIENCE, compile_c, exports, wait_for, wait_until_dead

U64, U32, INT = ctypes.c_uint64, ctypes.c_uint32, ctypes.c_int
ROUTES = ("link", "dlsym", "resolver", "resolver-v1")
ARGUMENTS = 12
# The resolver is asked for version 12040, unless that would select another function.
VERSIONS = {"cuCtxCreate_v2": 3020, "cuCtxCreate_v4": 12050, "cuGraphAddNode": 12020}
VERSIONS |= {"cuDevicePrimaryCtxRelease": 7000, "cuDevicePrimaryCtxReset": 7000}
VERSIONS |= {"cuMemPrefetchAsync": 8000}


class DriverError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} returned {code}")
        self.code = code


class OutOfMemory(DriverError):
    """Exactly CUDA_ERROR_OUT_OF_MEMORY."""


def worker_program(*options):
    return compile_c(Path(__file__).with_suffix(".c"), "-rdynamic", *options, name="worker")


def linked_library(driver):
    """A library linked against `driver`, whose variable linked_F holds the address of F."""
    names = sorted(exports(sim_dir() / driver))
    source = "".join(f"void {name}(void); void *linked_{name} = {name};\n" for name in names)
    return compile_c(source, sim_dir() / driver, name="linked.so")


class Switchboard:
    """The socket that a test's workers call in on."""

    def __init__(self):
        self.address = f"hamipy-test-{secrets.token_hex(8)}"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind("\0" + self.address)
        self.listener.listen(256)
        self.listener.settimeout(PATIENCE)
        self.workers = []

    def accept(self, **details):
        self.workers.append(Worker(self, self.listener.accept()[0], **details))
        return self.workers[-1]

    def hang_up(self):
        """Kill every worker so far."""
        while self.workers:
            self.workers.pop().close()

    def close(self):
        self.hang_up()
        self.listener.close()


class Worker:
    """One thread of a worker process."""

    def __init__(self, switchboard, link, route="dlsym", log=None, pod=None):
        self.switchboard, self.link, self.route, self.log, self.pod = (
            switchboard,
            link,
            route,
            log,
            pod,
        )
        link.settimeout(PATIENCE)
        credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid = struct.unpack("3i", credentials)[0]
        self.process = psutil.Process(self.pid)
        self.inner_pid, *known = struct.unpack("5Q", self._read(40))
        # To look these up would clear the error that they are to read.
        self.addresses = dict(zip(("dlsym", "dlerror", "strlen", "memcpy"), known, strict=True))
        if pod:
            pod.pids.add(self.pid)

    def _read(self, size):
        data = b""
        while len(data) < size:
            chunk = self.link.recv(size - len(data))
            if not chunk:
                raise EOFError(f"the worker {self.pid} has ended: {self.output()}")
            data += chunk
        return data

    def send(self, function, *arguments):
        """Start a call, by name or address. `receive` gives its result."""
        target = self.address(function) if isinstance(function, str) else function
        values, sizes, payload = [0] * ARGUMENTS, [0] * ARGUMENTS, b""
        self._outputs = []
        for i, argument in enumerate(arguments):
            if argument is None or isinstance(argument, int):
                values[i] = (argument or 0) % 2**64
                continue
            if isinstance(argument, str | os.PathLike):
                argument = ctypes.create_string_buffer(os.fsencode(argument))
            sizes[i] = ctypes.sizeof(argument)
            self._outputs.append((argument, len(payload)))
            payload += bytes(argument) + bytes(-sizes[i] % 8)
        self._size = len(payload)
        self.link.sendall(struct.pack(f"{1 + 2 * ARGUMENTS}Q", target, *values, *sizes) + payload)

    def finished(self, seconds=0):
        """Whether the call that was sent has returned."""
        return bool(select.select([self.link], [], [], seconds)[0])

    def receive(self, result=INT):
        reply = self._read(16 + self._size)
        self.errno = struct.unpack_from("Q", reply, 8)[0]
        for output, at in self._outputs:
            ctypes.memmove(ctypes.byref(output), reply[16 + at :], ctypes.sizeof(output))
        return result.from_buffer_copy(reply).value

    def call(self, function, *arguments, result=INT):
        """Call anything, and give what it returns."""
        self.send(function, *(a() if isinstance(a, type) else a for a in arguments))
        return self.receive(result)

    def __getattr__(self, name):
        """A CUDA or NVML function that raises on failure and returns its outputs."""
        if not re.match("(cu|nvml)[A-Z]", name):
            raise AttributeError(name)

        def checked(*arguments):
            given = [a() if isinstance(a, type) else a for a in arguments]
            if code := self.call(name, *given):
                raise (OutOfMemory if (name[:2], code) == ("cu", 2) else DriverError)(name, code)
            made = [g for g, a in zip(given, arguments, strict=True) if isinstance(a, type)]
            outputs = [getattr(output, "value", output) for output in made]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return checked

    def dlopen(self, path, flags=os.RTLD_NOW):
        if path not in self.addresses:
            self.addresses[path] = self.call("dlopen", path, flags, result=U64)
            assert self.addresses[path], self.dlerror()
        return self.addresses[path]

    def dlsym(self, handle, name):
        return self.call("dlsym", handle, name, result=U64)

    def dlerror(self):
        return self.string(self.call("dlerror", result=U64))

    def string(self, address):
        if not address:
            return None
        return self.peek(address, ctypes.c_char * (self.call("strlen", address) + 1)).decode()

    def peek(self, address, kind=U64):
        value = kind()
        self.call("memcpy", value, address, ctypes.sizeof(value))
        return getattr(value, "value", value)

    def keep(self, value):
        """Copy a ctypes object into the worker for good, and give its address."""
        address = self.call("malloc", ctypes.sizeof(value), result=U64)
        self.call("memcpy", address, value, ctypes.sizeof(value))
        return address

    def address(self, name):
        if name not in self.addresses:
            self.addresses[name] = self._resolve(name)
            assert self.addresses[name], f"{name} cannot be had by {self.route}"
        return self.addresses[name]

    def _resolve(self, name):
        if not re.match("(cu|nvml)[A-Z]", name):
            return self.dlsym(None, name)
        driver = "libcuda.so.1" if name.startswith("cu") else "libnvidia-ml.so.1"
        if self.route == "link":
            return self.peek(self.dlsym(self.dlopen(linked_library(driver)), f"linked_{name}"))
        if self.route == "dlsym" or name.startswith("nvml"):
            return self.dlsym(self.dlopen(driver), name)
        base, twin = re.fullmatch(r"(.*?)(?:_v\d)?(_ptsz|_ptds)?", name).groups()
        pointer = U64()
        self.call(self._resolver(), base, pointer, VERSIONS.get(name, 12040), 2 * bool(twin), None)
        return pointer.value

    def _resolver(self):
        """As cudart does, ask the resolver for itself and use the answer."""
        if "resolver" not in self.addresses:
            suffix, version = ("_v2", 12000) if self.route == "resolver" else ("", 11030)
            first = self.dlsym(self.dlopen("libcuda.so.1"), "cuGetProcAddress" + suffix)
            pointer = U64()
            self.call(first, "cuGetProcAddress", pointer, version, 0, None)
            self.addresses["resolver"] = pointer.value
        return self.addresses["resolver"]

    def _relative(self, pod=None):
        return self.switchboard.accept(route=self.route, log=self.log, pod=pod or self.pod)

    def thread(self):
        """Another thread of this process, with no current context."""
        assert self.call("worker_thread") == 0
        return self._relative()

    def fork(self):
        assert self.call("worker_fork") > 0
        return self._relative()

    def exec(self, environment=None, pod=None):
        """Replace the program, and its whole environment if one is given."""
        if environment is not None:
            self.call("clearenv")
            for name, value in environment.items():
                self.call("setenv", name, value, 1)
        self.send("worker_exec")
        return self._relative(pod)

    def use_device(self, ordinal=0):
        """Retain the device's primary context and make it current."""
        self.cuInit(0)
        self.device, self.context = ordinal, self.cuDevicePrimaryCtxRetain(U64, ordinal)
        self.cuCtxSetCurrent(self.context)
        return self

    def output(self):
        """All that the process and its children have written to stdout and stderr."""
        return self.log.read_text() if self.log else ""

    def _state(self):
        try:
            return self.process.status() if self.process.is_running() else None
        except psutil.NoSuchProcess:
            return None

    def exit(self):
        """End the process normally. Like `kill`, this leaves a zombie until the test ends."""
        self.send("exit", 0)
        wait_until_dead(self.process)

    def kill(self):
        self.process.kill()
        wait_until_dead(self.process)

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        wait_for(self._state, "stopped")

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.link.close()
