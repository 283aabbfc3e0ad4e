"""A client of the kernel driver that makes its own requests, with no library of NVIDIA's.

The numbers and layouts are written out from the open kernel modules' headers, so as not to take the
library's own.
"""

import itertools
import os
import struct
from pathlib import Path

from hamipy import paths
from tests.support import U32, compile_c
from tests.support.cuda import packed

FREE, CONTROL, ALLOC, DUPLICATE, HEAP, WRAPPED = 0x29, 0x2A, 0x2B, 0x34, 0x4A, 0xD3
CLIENT, DEVICE, SUBDEVICE, VIDEO_MEMORY = 0x41, 0x80, 0x2080, 0x40
SIZED, TILED, RANGED = 2, 6, 14
INVALID_ARGUMENT, NO_MEMORY = 0x1F, 0x51
HANDLE_PROVIDED, GET_FEATURES = 0x4000, 0x1F0
CALLER = """
#include <sys/ioctl.h>
int cuInit(void) { return 0; }
int ask(int fd, unsigned long request, void *argument)
{
    volatile int result = ioctl(fd, request, argument); /* no tail call: the caller is here */
    return result;
}
"""


def caller(name):
    """A library of that name whose `ask` makes an ioctl."""
    return compile_c(CALLER, name=name)


def with_meddler(*options, first=False):
    """LD_PRELOAD with meddler.c between the library and the mock, or `first` of all."""
    meddler = compile_c(Path(__file__).with_name("meddler.c"), *options, name="meddler.so")
    return f"{meddler}:{paths.library()}" if first else f"{paths.library()}:{meddler}"


def request_number(number, size):
    return 3 << 30 | size << 16 | ord("F") << 8 | number


class Client:
    """It has a device and its subdevice. `function` stands in for ioctl."""

    def __init__(self, worker, function="ioctl", wrapped=False):
        self.worker, self.function, self.wrapped = worker, function, wrapped
        self.handles = itertools.count(1)
        self.fd = worker.call("open", "/dev/nvidiactl", os.O_RDWR)
        self.client = self.ask(ALLOC, "4IQ2I", 0, 0, 0, CLIENT, 0, 0, 0)[2]
        self.device = self.make(self.client, DEVICE, packed("56x"))
        self.subdevice = self.make(self.device, SUBDEVICE, U32())

    def send(self, number, layout, *values):
        argument = packed(layout, *values)
        self.call = self.worker.keep(argument)
        if self.wrapped:
            wrapping = packed("2IQ", number, len(argument), self.call)
            self.worker.send(self.function, self.fd, request_number(WRAPPED, 16), wrapping)
        else:
            self.worker.send(
                self.function, self.fd, request_number(number, len(argument)), self.call
            )

    def ask(self, number, layout, *values):
        """The fields as they come back. Raises OSError if the ioctl itself fails."""
        self.send(number, layout, *values)
        if self.worker.receive():
            raise OSError(self.worker.errno, os.strerror(self.worker.errno))
        answer = self.worker.peek(self.call, U32 * (struct.calcsize(layout) // 4))
        return struct.unpack(layout, bytes(answer))

    def make(self, parent, kind, parameters, layout="4IQ2I"):
        """The new object's handle, or None if there is no room."""
        handle, address = next(self.handles), self.worker.keep(parameters)
        fields = self.client, parent, handle, kind, address, len(bytes(parameters)), 0
        status = self.ask(ALLOC, layout, *fields)[-1]
        assert status in (0, NO_MEMORY), hex(status)
        return None if status else handle

    def heap(self, function, data, *values):
        """The request's status. `data` is the layout of the part that depends on `function`."""
        layout = f"3I8xI16x{data}{144 - struct.calcsize(data)}x"
        return self.ask(HEAP, layout, self.client, self.device, function, 0, *values)[3]

    def allocate(self, size, form="class", parent=None):
        """Video memory's handle, or None if there is no room."""
        if form != "heap":
            layout = {"class": "4IQ2I", "long class": "4IQ8xI4xI4x"}[form]
            return self.make(parent or self.device, VIDEO_MEMORY, packed("64xQ56x", size), layout)
        handle = next(self.handles)
        status = self.heap(SIZED, "4xI4xI32xQ", handle, HANDLE_PROVIDED, size)
        assert status in (0, NO_MEMORY), hex(status)
        return None if status else handle

    def duplicate(self, owner, source):
        handle = next(self.handles)
        fields = self.client, self.device, handle, owner.client, source, 0, 0
        assert self.ask(DUPLICATE, "7I", *fields)[-1] == 0
        return handle

    def free(self, handle):
        assert self.ask(FREE, "4I", self.client, self.client, handle, 0)[-1] == 0
