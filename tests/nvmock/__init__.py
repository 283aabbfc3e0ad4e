"""A mock of NVIDIA's kernel driver, on which the real libcuda runs with no GPU.

docs/contributing.md says how to run it. This package imports only the standard library, so that any
interpreter on the mock can use it. A process on the mock passes it on to its children, whatever
environment it gives them.

Each card is a GA106 with 28 SMs and 8192 MiB, of which programs can have 7936. The driver 595 is
that libcuda over the kernel driver, NVML and nvidia-smi of 535.

Settings, which each process reads from its own environment:

    NVMOCK_KERNEL_NS          How long an ordinary kernel runs.
    NVMOCK_COPY_GBPS          The copy engine's speed, or 0 for instant. It is not GPU time.
    NVMOCK_CONTEXT_OVERHEAD   Bytes that the kernel driver itself takes for each context.
    NVMOCK_UNLISTED_OVERHEAD  With 1, a process's figure leaves those out, as the open modules'
                              source does. No card has shown which is right.
    NVMOCK_LOG                1: the ledger and unknown requests. 2: ioctls. 3: kernels and
                              semaphores. 4: every method. NVMOCK_LOG_FILE replaces stderr.
    NVMOCK_TID                With 1, NVML lists the thread that initialized CUDA.
    NVMOCK_HOST_PIDS          With 1, pids are raised by 5,000,000, as a container sees the host's.
    NVMOCK_ZERO_BYTES         With 1, every process is listed with 0 bytes.

A process that calls nvmock_refuse_video(1) meets a full card until it calls it with 0. Two kernels
are known by their launch. One of 168 blocks of 256 threads runs for its first parameter in
nanoseconds, if that is under 4,000,000,000. One with the parameters 0x6d6565746d656574, an address
and a count adds 1 to the word at that address, and waits until it reaches the count.

What is not modelled:

- Kernels' results. libcuda's own memset and copy kernels are imitated by their shape, and such a
  memset writes only its first and last 64 KiB. Large ones last as at 500 GB/s.
- A card's timing. Busy processes share the card evenly, with no turns.
- The kernel driver's own memory, but for the fixed overhead. A context's size here is no evidence.
- Managed memory on the card, MME macros, array tiling, pid namespaces, MIG, MPS, peer access,
  device utilization, clocks, power, and programs that bypass libc.
- A process that is stopped inside an ioctl holds up the others. One that is killed there does not.
- Over 256 live processes with contexts, 65,535 processes, 8,191 open device files or 65,535 blocks.

To add a request, run the client and read `unknown_requests()`. Find the number in
.downloads/driver-550/source, answer as that source does, and use its names. In src/, an ioctl goes
in rm/ioctls.c, a control in rm/*_controls.c, a class in rm/classes.c, a heap request in rm/heap.c,
and a UVM request in uvm.c.
"""

from tests.nvmock.build import DRIVERS, MockError
from tests.nvmock.ledger import Ledger, UnknownRequest
from tests.nvmock.machine import Machine

__all__ = ["DRIVERS", "Ledger", "Machine", "MockError", "UnknownRequest"]
