"""A slice that has a machine to itself, so that its charge must be the mock's ledger."""

import struct

from tests.support import MIB, U64, wait_for

# In csrc/slice/layout.h.
ROOM_WANTED, SLOTS, SLOT = 2031616 + 40, 2040448, struct.Struct("4xi32xI1044x")


class ExactSlice:
    """The limits are in MiB, one for each card. `variables` go to its processes."""

    def __init__(self, mock, *limits, context_overhead=0, **variables):
        self.machine = mock.machine(cards=len(limits), context_overhead=context_overhead)
        self.limits, self.overhead = [n * MIB for n in limits], context_overhead
        stated = {f"CUDA_DEVICE_MEMORY_LIMIT_{card}": n for card, n in enumerate(self.limits)}
        self.pod = mock.pod(**stated | variables)

    def used(self, card=0):
        return self.machine.ledger().cards[card].used

    def is_trimming(self):
        """A call for room returns once there is enough, though other trims may still go on."""
        with self.pod.cache.open("rb") as file:
            file.seek(ROOM_WANTED)
            (call,) = struct.unpack("I", file.read(4))
            file.seek(SLOTS)
            slots = SLOT.iter_unpack(file.read(64 * SLOT.size))
        late = {pid for pid, answered in slots if answered != call}
        late &= {process.pid for process in self.machine.ledger().processes if process.alive}
        return any(process.pid in late and process.uses for process in self.pod.read().processes)

    def excess(self):
        """By how much each card's charge is above the ledger. It must never be below."""
        wait_for(self.is_trimming, False)
        found = []
        for card, (truth, limit) in enumerate(
            zip(self.machine.ledger().cards, self.limits, strict=True)
        ):
            charged = self.pod.charged(card)
            figures = f"card {card}: charged {charged / MIB} MiB, ledger {truth.used / MIB}"
            assert truth.used <= min(charged, limit), figures
            # What the kernel driver takes for a context can be known only once it is taken.
            assert self.overhead or truth.peak <= limit, f"{figures}, peak {truth.peak / MIB}"
            found.append(charged - truth.used)
        return found

    def check(self):
        excess = [size / MIB for size in self.excess()]
        assert not any(excess), f"the charges are above the ledger by {excess} MiB"

    def check_after_a_close(self, worker):
        """Nothing shows that a descriptor's last copy is closed, until a process looks."""
        self.excess()
        worker.cuMemGetInfo_v2(U64, U64)
        self.check()
