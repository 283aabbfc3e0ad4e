"""A seeded random program: processes and threads that take, share and free device memory."""

import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from tests.mock import sharing
from tests.mock.budget import PTX_HEAD, kernel_with_table
from tests.support import MIB, U64, DriverError, allocators, cuda

STACK_SIZE, HEAP_SIZE = 0, 2
# A heap that does not fit gives 701. libcuda 595 gives 999 for some contexts that do not fit.
REFUSALS = (cuda.OUT_OF_MEMORY, 701, 999)
WITH_MALLOC = f"""{PTX_HEAD}.extern .func (.param .b64 r) malloc(.param .b64 n);
.visible .global .align 8 .u64 sink;
.visible .entry work() {{
    .reg .b64 %p; .param .b64 n; .param .b64 r; st.param.b64 [n], 16;
    call.uni (r), malloc, (n); ld.param.b64 %p, [r]; st.global.u64 [sink], %p; ret; }}"""
# glibc then spoils what is freed, so that a use after a free fails every time.
SPOILING = {"GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}
THREADS = 28 * 1536  # that a card runs at once, each with a stack


def _table(size):
    """Compiling takes long for a large table, and libcuda keeps what it has compiled."""
    return kernel_with_table(min(32, 1 << (size // MIB).bit_length()) * MIB)


def module(worker, size):
    handle = worker.cuModuleLoadData(U64, _table(size))
    return lambda worker: worker.cuModuleUnload(handle)


def lazy_kernel(worker, size):
    library = worker.cuLibraryLoadData(U64, _table(size), None, None, 0, None, None, 0)
    cuda.launch(worker, worker.cuLibraryGetKernel(U64, library, "work"))
    worker.cuCtxSynchronize()
    return lambda worker: worker.cuLibraryUnload(library)


def own_pool(worker, size):
    """The pool is destroyed last: libcuda reads freed memory if a queued free ends a pool."""

    def free(worker):
        worker.cuMemFreeAsync(pointer, 0)
        worker.cuCtxSynchronize()
        worker.cuMemPoolDestroy(pool)

    pool = worker.cuMemPoolCreate(U64, cuda.pool_properties(worker.device))
    pointer = worker.cuMemAllocFromPoolAsync(U64, size, pool, 0)
    return free


def stack(worker, size):
    worker.cuCtxSetLimit(STACK_SIZE, 1024 + size // THREADS)
    return lambda worker: worker.call("cuCtxSetLimit", STACK_SIZE, 1024)


def heap(worker, size):
    """It has a context of its own, because a heap that is in use cannot be changed."""
    context = worker.cuCtxCreate_v2(U64, 0, worker.device)
    try:
        worker.cuCtxSetLimit(HEAP_SIZE, size)
        cuda.launch(worker, cuda.load_kernel(worker, text=WITH_MALLOC))
    except DriverError:
        worker.cuCtxDestroy_v2(context)
        raise
    worker.cuCtxPopCurrent_v2(U64)
    return lambda worker: worker.cuCtxDestroy_v2(context)


# The mock keeps managed memory on the host, and the shared `module` is no real PTX.
PATHS = {p.__name__: p for p in (*allocators.PATHS, module, own_pool, lazy_kernel, stack, heap)}
del PATHS["managed"]
# These kinds outlive a reset of the primary context.
LASTING = ("vmm", "vmm_mapped_and_released", "pool", "own_pool", "shared pool", "context", "heap")
ALONE = (*PATHS, *["free"] * 14, "trim", "wait", "keep_caches", "reset", "thread")
TOGETHER = (*ALONE, "start", "start", "kill", "exit", "fork", "end_child", "share_by_ipc")
TOGETHER += ("share_a_pool", *["export", "duplicate", "hand_over", "import_", "close", "close"] * 2)


class NotNow(Exception):
    """A step has nothing to act on."""


@dataclass(eq=False)
class Holding:
    card: int
    free: object
    kind: str


@dataclass(eq=False)
class Process:
    threads: list
    holdings: list = field(default_factory=list)
    descriptors: list = field(default_factory=list)
    had_descriptors: bool = False


class Program:
    """Its steps come from a shuffled deck, so that even a short program has some of each."""

    def __init__(self, pod, cards, seed, deck):
        self.pod, self.cards, self.chance, self.deck = pod, cards, random.Random(seed), deck
        self.processes, self.children, self.hand, self.outcomes = [], [], [], Counter()

    def step(self):
        """Take one step, and describe it and its result. `closed` then says whether it may have
        closed a descriptor of shared memory."""
        self.hand = self.hand or self.chance.sample(self.deck, len(self.deck))
        name = self.hand.pop() if self.processes else "start"
        self.closed, self.card = False, self.chance.randrange(self.cards)
        self.size = int(2 ** self.chance.uniform(*self.chance.choice([(8, 24), *[(25, 29)] * 3])))
        self.process = self.chance.choice(self.processes or [None])
        where = f"process {self.processes.index(self.process)}" if self.process else "nobody"
        try:
            self.allocate(name) if name in PATHS else getattr(self, name)()
            outcome = "done"
        except NotNow:
            outcome = "skipped"
        except DriverError as error:
            if error.code not in REFUSALS:
                raise
            outcome = "refused"
        self.outcomes[outcome] += 1
        return f"{name} by {where} on card {self.card}, {self.size} bytes: {outcome}"

    def pick(self, options, *, remove=False):
        if not options:
            raise NotNow
        index = self.chance.randrange(len(options))
        return options.pop(index) if remove else options[index]

    def worker(self, process=None):
        return self.pick((process or self.process).threads).use_device(self.card)

    def peer(self):
        return self.pick([process for process in self.processes if process is not self.process])

    def hold(self, process, kind, free):
        process.holdings.append(Holding(self.card, free, kind))

    def keep(self, process, descriptor):
        process.descriptors.append(descriptor)
        process.had_descriptors = True

    def allocate(self, name):
        self.hold(self.process, name, PATHS[name](self.worker(), self.size))

    def free(self):
        holding = self.pick(self.process.holdings)
        # libcuda keeps a descriptor of its own for a shared pool, and closes it with the pool.
        self.card, self.closed = holding.card, holding.kind == "shared pool"
        worker = self.worker()
        self.process.holdings.remove(holding)
        holding.free(worker)

    def trim(self):
        allocators.empty_caches(self.worker())

    def wait(self):
        self.worker().cuCtxSynchronize()

    def keep_caches(self):
        cuda.default_pool(self.worker(), self.card, caching=True)

    def reset(self):
        worker, holdings = self.worker(), self.process.holdings
        for holding in [h for h in holdings if h.card == self.card and h.kind not in LASTING]:
            holdings.remove(holding)
            if holding.kind == "mipmap":  # libcuda corrupts its heap if a reset ends one.
                holding.free(worker)
        worker.cuDevicePrimaryCtxReset_v2(self.card)

    def thread(self):
        self.process.threads.append(self.process.threads[0].thread())

    def start(self):
        if len(self.processes) == 4:
            raise NotNow
        loading = self.pick(["LAZY", "LAZY", "EAGER"])
        self.processes.append(Process([self.pod.process(CUDA_MODULE_LOADING=loading, **SPOILING)]))
        self.worker(self.processes[-1])

    def end(self, how):
        if len(self.processes) == 1:
            raise NotNow
        self.processes.remove(self.process)
        self.closed = self.process.had_descriptors
        getattr(self.pick(self.process.threads), how)()

    def kill(self):
        self.end("kill")

    def exit(self):
        self.end("exit")

    def fork(self):
        self.children.append((self.pick(self.process.threads).fork(), self.process))

    def end_child(self):
        child, parent = self.pick(self.children, remove=True)
        self.closed = parent.had_descriptors
        child.kill()

    def share_by_ipc(self):
        peer = self.peer()
        owner, importer = self.worker(), self.worker(peer)
        pointer = cuda.allocate(owner, self.size)
        self.hold(self.process, "ipc", lambda w: w.cuMemFree_v2(pointer))
        opened = sharing.open_ipc(owner, pointer, importer)
        self.hold(peer, "ipc", lambda w: w.cuIpcCloseMemHandle(opened))

    def share_a_pool(self):
        def free(pool, pointer, worker):
            worker.cuMemFree_v2(pointer)
            worker.cuMemPoolDestroy(pool)

        peer = self.peer()
        owner, importer = self.worker(), self.worker(peer)
        pool = sharing.exportable_pool(owner)
        pointer = owner.cuMemAllocFromPoolAsync(U64, self.size, pool, 0)
        owner.cuCtxSynchronize()
        imported = sharing.import_from_pool(owner, pool, pointer, importer)
        for process, held in ((self.process, (pool, pointer)), (peer, imported)):
            process.had_descriptors = True
            self.hold(process, "shared pool", partial(free, *held))

    def export(self):
        worker = self.worker()
        handle = sharing.exportable(worker, -(-self.size // cuda.PAGE) * cuda.PAGE)
        for _ in range(self.pick([1, 1, 2])):
            self.keep(self.process, sharing.export(worker, handle))
        if self.pick([True, False]):
            worker.cuMemRelease(handle)
        else:
            self.hold(self.process, "vmm", lambda worker: worker.cuMemRelease(handle))

    def descriptor(self, *, remove=False):
        """A thread of some process that has descriptors, and one of them."""
        self.process = self.pick([process for process in self.processes if process.descriptors])
        return self.process.threads[0], self.pick(self.process.descriptors, remove=remove)

    def duplicate(self):
        worker, descriptor = self.descriptor()
        self.keep(self.process, worker.call("dup", descriptor))

    def hand_over(self):
        worker, descriptor = self.descriptor()
        peer = self.peer()
        self.keep(peer, sharing.hand_over(worker, descriptor, peer.threads[0]))

    def import_(self):
        _, descriptor = self.descriptor()
        handle = sharing.import_handle(self.worker(), descriptor)
        self.hold(self.process, "vmm", lambda worker: worker.cuMemRelease(handle))

    def close(self):
        sharing.close(*self.descriptor(remove=True))
        self.closed = True
