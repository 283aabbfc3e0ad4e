"""Takes memory in each way, and stops after each step for charges.py to measure.

A step is `named` if calls that give a size account for all that has been taken so far.
"""

import os
import sys

from tests.gpu.card import KIB, MIB, Card, say
from tests.gpu.code_facts import GLOBALS_PTX, HEAP, HEAP_PTX, launch
from tests.gpu.memory_facts import AS_DESCRIPTOR, STACK_PTX, create


def main():
    def done(step, *, named=True):
        card.wait()
        say(step=step, named=named)
        sys.stdin.readline()

    def run(ptx, name=b"kernel"):
        launch(card, cu.get("cuModuleGetFunction", cu.get("cuModuleLoadData", ptx), name))

    card, size = Card(), 256 * MIB
    cu = card.cu
    done("a context")
    pointer = cu.get("cuMemAlloc_v2", size)
    done("a plain allocation")
    for _ in range(1000):
        cu.get("cuMemAlloc_v2", 100 * KIB)
    done("1,000 small allocations")
    cu.cuMemFree_v2(pointer)
    done("a free")
    handle = create(cu, size, AS_DESCRIPTOR)
    descriptor = cu.get("cuMemExportToShareableHandle", handle, AS_DESCRIPTOR, 0)
    imported = cu.get("cuMemImportFromShareableHandle", descriptor, AS_DESCRIPTOR)
    os.close(descriptor)
    cu.cuMemRelease(imported)
    done("VMM memory that was exported and imported")
    cu.get("cuMemAllocAsync", size, card.stream)
    done("a pool's allocation")
    other = cu.get("cuCtxCreate_v2", 0, card.device)
    done("a second context")
    cu.cuCtxDestroy_v2(other)
    done("that context destroyed")
    library = cu.get("cuLibraryLoadData", GLOBALS_PTX, 0, 0, 0, 0, 0, 0)
    launch(card, cu.get("cuLibraryGetKernel", library, b"kernel"))
    done("a kernel that is loaded lazily", named=False)
    cu.cuCtxSetLimit(HEAP, size)
    run(HEAP_PTX)
    done("the device heap", named=False)
    run(STACK_PTX, b"deep")
    done("a stack grown at launch", named=False)
    card.reset()
    done("a reset, and a new context", named=False)
    say(step=None)


main()
