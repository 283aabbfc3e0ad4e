"""What the bare driver waits for, and when a free in a stream takes effect. Sizes are MiB."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from hamipy.probe.worker.load import Load
from tests.gpu.card import MIB, Card, attempt

SIZE = 64 * MIB
LEGACY, PER_THREAD = 1, 2


def _beside_a_kernel(load, observe):
    """What `observe` gives, and whether it waited for the kernel that it launched.

    A stall of the host looks like a wait, so a wait is believed only if a longer kernel agrees.
    """
    for seconds in (0.2, 0.8):
        began = time.monotonic()
        seen = observe(load.launcher(round(seconds * 1e9)))
        waited = time.monotonic() - began > 0.9 * seconds
        load.cu.cuCtxSynchronize()
        if not waited:
            break
    return {"seen": seen, "waited": waited}


def streams():
    card = Card()
    cu, load = card.cu, Load(card.cu, card.device)
    pool, busy = cu.get("cuDeviceGetDefaultMemPool", card.device), load.stream

    def free(allocator):
        def observe(launch):
            pointer = cu.get(allocator, SIZE, card.stream)
            card.wait()
            launch()
            return attempt(cu.cuMemFree_v2, pointer)

        return observe

    def query_legacy(launch):
        launch()
        with ThreadPoolExecutor(1) as thread:
            thread.submit(cu.cuCtxSetCurrent, card.context)
            return thread.submit(attempt, cu.cuStreamQuery, LEGACY).result()

    def trim(launch):
        card.mark()
        pointer = cu.get("cuMemAllocAsync", SIZE, busy)
        launch()
        cu.cuMemFreeAsync(pointer, busy)
        cu.cuMemPoolTrimTo(pool, 0)
        return card.taken()

    yield "cuMemFree of a plain pointer", _beside_a_kernel(load, free("cuMemAlloc_v2"))
    yield "cuMemFree of a pool's pointer", _beside_a_kernel(load, free("cuMemAllocAsync"))
    yield "a trim with a free still queued", _beside_a_kernel(load, trim)
    kinds = {
        "non-blocking": busy,
        "blocking": cu.get("cuStreamCreate", 0),
        "per-thread": PER_THREAD,
    }
    for kind, stream in kinds.items():
        load.stream = stream
        name = f"another thread's query of the legacy stream, beside a {kind} one"
        yield name, _beside_a_kernel(load, query_legacy)


def releases():
    """What the card holds of a block freed in an idle stream, after a call and then a trim."""
    card = Card()
    cu, own = card.cu, card.stream
    pool = cu.get("cuDeviceGetDefaultMemPool", card.device)
    other, blocking = (cu.get("cuStreamCreate", flags) for flags in (1, 0))
    earlier, later, unrecorded = (cu.get("cuEventCreate", 2) for _ in range(3))
    wait = cu.cuStreamSynchronize

    def event_in(stream):
        cu.cuEventRecord(later, stream)
        return later

    def follower():
        cu.cuStreamWaitEvent(other, event_in(own), 0)
        return other

    steps = {
        "no call": (own, lambda: None),
        "a query of its stream": (own, lambda: attempt(cu.cuStreamQuery, own)),
        "a query of a later event": (own, lambda: attempt(cu.cuEventQuery, event_in(own))),
        "a plain free": (own, lambda: cu.cuMemFree_v2(cu.get("cuMemAlloc_v2", SIZE))),
        "a wait for its stream": (own, card.wait),
        "a wait for another stream": (own, lambda: wait(other)),
        "a wait for a stream that waits for it": (own, lambda: wait(follower())),
        "a wait for a later event": (own, lambda: cu.cuEventSynchronize(event_in(own))),
        "a wait for an earlier event": (own, lambda: cu.cuEventSynchronize(earlier)),
        "a wait for an unrecorded event": (own, lambda: cu.cuEventSynchronize(unrecorded)),
        "a wait for the context": (own, cu.cuCtxSynchronize),
        "a non-blocking stream, and a wait for the legacy one": (own, lambda: wait(LEGACY)),
        "a blocking stream, and a wait for the legacy one": (blocking, lambda: wait(LEGACY)),
        "the legacy stream, and a wait for a blocking one": (LEGACY, lambda: wait(blocking)),
        "the legacy stream, and a wait for a blocking one's event": (
            LEGACY,
            lambda: cu.cuEventSynchronize(event_in(blocking)),
        ),
    }
    allocators = {"a pool's pointer": "cuMemAllocAsync", "a plain pointer": "cuMemAlloc_v2"}
    for kind, (name, (stream, step)) in itertools.product(allocators, steps.items()):
        card.mark()
        pointer = cu.get(allocators[kind], SIZE, stream)
        cu.cuEventRecord(earlier, stream)
        cu.cuStreamSynchronize(stream)
        cu.cuMemFreeAsync(pointer, stream)
        step()
        held = card.taken()
        cu.cuMemPoolTrimTo(pool, 0)
        yield f"{kind}: {name}", [held, card.taken()]
        cu.cuCtxSynchronize()
    card.mark()
    cu.cuMemFreeAsync(cu.get("cuMemAllocAsync", SIZE, other), other)
    cu.cuStreamDestroy_v2(other)
    yield "a pool's pointer: its stream destroyed", card.taken()
