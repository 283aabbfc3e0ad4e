"""What the children that use the driver API share."""

import json
from ctypes import byref, c_size_t

from hamipy.probe.worker.driver import CudaError, Driver, Lacking

KIB, MIB = 1 << 10, 1 << 20


def say(**answer):
    print("@", json.dumps(answer), flush=True)


def attempt(function, *arguments):
    """The function's value, or how it failed: on an unknown driver, that is a fact too."""
    try:
        value = function(*arguments)
    except (CudaError, Lacking) as error:
        return str(error)
    return "ok" if value is None else value


class Card:
    """Device 0 with its primary context current."""

    def __init__(self, route="dlsym"):
        self.cu = Driver(route)
        self.cu.cuInit(0)
        self.version = self.cu.get("cuDriverGetVersion")
        self.device = self.cu.get("cuDeviceGet", 0)
        self.retain()
        self.stream = self.cu.get("cuStreamCreate", 1)
        self.mark()

    def retain(self):
        self.context = self.cu.get("cuDevicePrimaryCtxRetain", self.device)
        self.cu.cuCtxSetCurrent(self.context)

    def reset(self):
        self.cu.cuDevicePrimaryCtxReset_v2(self.device)
        self.retain()
        self.stream = self.cu.get("cuStreamCreate", 1)

    def free(self):
        return self.cu.get("cuMemGetInfo_v2", byref(c_size_t()))

    def mark(self):
        self.marked = self.free()

    def taken(self):
        """MiB that the card has lost since `mark`."""
        return (self.marked - self.free()) / MIB

    def wait(self):
        self.cu.cuStreamSynchronize(self.stream)
