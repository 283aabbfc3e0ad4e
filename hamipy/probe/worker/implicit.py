"""Kernels for which libcuda takes memory by itself, with no call that allocates."""

from __future__ import annotations

from hamipy.probe.worker.driver import Driver

_HEAD = """
.version 7.0
.target sm_50
.address_size 64
"""
# Each kernel stores to a variable, so that the compiler keeps what it is here for.
WITH_MALLOC = f"""{_HEAD}
.extern .func (.param .b64 block) malloc(.param .b64 size);
.visible .global .align 8 .u64 sink;
.visible .entry work()
{{
    .reg .b64 %block;
    .param .b64 size;
    .param .b64 block;
    st.param.b64 [size], 16;
    call.uni (block), malloc, (size);
    ld.param.b64 %block, [block];
    st.global.u64 [sink], %block;
    ret;
}}
"""
WITH_FRAME = f"""{_HEAD}
.visible .global .align 4 .u32 sink;
.visible .entry work()
{{
    .local .align 4 .b8 frame[BYTES];
    .reg .b32 %word;
    .reg .b64 %at, %offset;
    ld.volatile.global.u32 %word, [sink];
    cvt.u64.u32 %offset, %word;
    mov.u64 %at, frame;
    add.u64 %at, %at, %offset;
    st.local.u32 [%at], %word;
    ld.local.u32 %word, [frame];
    st.volatile.global.u32 [sink], %word;
    ret;
}}
"""
WITH_TABLE = f"""{_HEAD}
.visible .global .align 4 .b8 table[BYTES];
.visible .entry work()
{{
    st.volatile.global.u32 [table], 1;
    ret;
}}
"""
_STACK_SIZE, _HEAP_SIZE = 0, 2


def sized(text: str, size: int) -> bytes:
    return text.replace("BYTES", str(size)).encode()


def grow_heap(cu: Driver, size: int) -> None:
    """The first launch of a kernel that calls malloc takes the whole heap."""
    if cu.get("cuCtxGetLimit", _HEAP_SIZE) != size:
        # Loading malloc adds about 512 bytes to every thread's stack, which is over 100 MiB on a
        # large card. So much is given up first, so that only the heap is new.
        cu.cuCtxSetLimit(_STACK_SIZE, 512)
        cu.cuCtxSetLimit(_HEAP_SIZE, size)
    _run_module(cu, WITH_MALLOC.encode())


def grow_stack(cu: Driver, size: int, threads: int) -> None:
    """A launch gives the kernel's frame to each of the `threads` that the card can hold."""
    frame = cu.get("cuCtxGetLimit", _STACK_SIZE) + size // threads // 16 * 16
    _run_module(cu, sized(WITH_FRAME, frame))


def load_lazily(cu: Driver, size: int) -> None:
    """cudart loads kernels in this way. Their variables reach the card at the first launch."""
    library = cu.get("cuLibraryLoadData", sized(WITH_TABLE, size), None, None, 0, None, None, 0)
    _run(cu, cu.get("cuLibraryGetKernel", library, b"work"))


def _run_module(cu: Driver, text: bytes) -> None:
    _run(cu, cu.get("cuModuleGetFunction", cu.get("cuModuleLoadData", text), b"work"))


def _run(cu: Driver, kernel: int) -> None:
    cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, None, None)
    cu.cuCtxSynchronize()
