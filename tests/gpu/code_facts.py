"""When the bare driver loads code, and takes what the code needs. Sizes are MiB."""

from ctypes import addressof, c_uint64, c_void_p

from tests.gpu.card import KIB, MIB, Card, attempt
from tests.gpu.memory_facts import STACK_PTX

STACK, PRINTF, HEAP = range(3)
GLOBALS_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .global .align 4 .b8 table[67108864];
.visible .entry kernel(.param .u64 unused) { st.global.u32 [table], 1; ret; }
"""
HEAP_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.extern .func (.param .b64 block) malloc(.param .b64 size);
.visible .global .align 8 .u64 sink;
.visible .entry kernel(.param .u64 unused)
{
    .reg .b64 %block;
    .param .b64 size;
    .param .b64 block;
    st.param.b64 [size], 16;
    call.uni (block), malloc, (size);
    ld.param.b64 %block, [block];
    st.global.u64 [sink], %block;
    ret;
}
"""
PRINTF_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.global .align 1 .b8 nothing[1];
.visible .entry kernel(.param .u64 unused)
{
    .reg .b64 %format;
    .param .b64 format;
    .param .b64 values;
    .param .b32 count;
    cvta.global.u64 %format, nothing;
    st.param.b64 [format], %format;
    st.param.b64 [values], 0;
    call.uni (count), vprintf, (format, values);
    ret;
}
"""


def launch(card, function):
    zero = c_uint64()
    parameters = (c_void_p * 1)(addressof(zero))
    card.cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, card.stream, parameters, None)


def _steps(card):
    """What the card has lost, in whole steps of 32 MiB: the code itself takes a little too."""
    return card.taken() // 32 * 32


def _loading(card):
    cu = card.cu

    def loaded(function):
        return cu.get("cuFuncIsLoaded", function) if card.version >= 12040 else None

    card.mark()
    module = cu.get("cuModuleLoadData", GLOBALS_PTX)
    yield "a module with 64 MiB of globals, loaded", _steps(card)
    function = cu.get("cuModuleGetFunction", module, b"kernel")
    yield "its function, looked up", [_steps(card), loaded(function)]
    cu.cuModuleUnload(module)
    yield "the module, unloaded", _steps(card)
    library = cu.get("cuLibraryLoadData", GLOBALS_PTX, 0, 0, 0, 0, 0, 0)
    yield "a library with 64 MiB of globals, loaded", _steps(card)
    kernel = cu.get("cuLibraryGetKernel", library, b"kernel")
    yield "its kernel, looked up", _steps(card)
    function = cu.get("cuKernelGetFunction", kernel)
    yield "the kernel's function, looked up", [_steps(card), loaded(function)]
    cu.cuLibraryUnload(library)
    library = cu.get("cuLibraryLoadData", GLOBALS_PTX, 0, 0, 0, 0, 0, 0)
    launch(card, cu.get("cuLibraryGetKernel", library, b"kernel"))
    yield "a library's kernel, launched with no look-up of its function", _steps(card)
    card.wait()


def _buffer(card, name, limit, ptx):
    cu = card.cu
    card.mark()
    cu.cuCtxSetLimit(limit, 256 * MIB)
    yield f"a {name} of 256 MiB, set", _steps(card)
    function = cu.get("cuModuleGetFunction", cu.get("cuModuleLoadData", ptx), b"kernel")
    yield f"a function that needs the {name}, looked up", _steps(card)
    if limit == HEAP:
        yield "a heap larger than the card, set", attempt(cu.cuCtxSetLimit, HEAP, card.free() * 2)
        yield "a heap larger than the card, launched with", attempt(launch, card, function)
        cu.cuCtxSetLimit(HEAP, 256 * MIB)
    launch(card, function)
    yield f"a function that needs the {name}, launched", _steps(card)
    card.wait()
    if limit == HEAP:
        yield "the device heap, lowered after that", attempt(cu.cuCtxSetLimit, HEAP, 8 * MIB)


def _stack(card):
    """A stack's size depends on the card, so these say only whether memory is held."""
    cu = card.cu
    card.mark()
    function = cu.get("cuModuleGetFunction", cu.get("cuModuleLoadData", STACK_PTX), b"deep")
    yield "a function with a stack of 4 KiB, looked up, holds memory", _steps(card) > 0
    launch(card, function)
    yield "launched, it holds memory", _steps(card) > 0
    card.wait()
    yield "finished, it holds memory", _steps(card) > 0
    for step, size in (("lowered", KIB), ("raised", 8 * KIB), ("lowered again", KIB)):
        cu.cuCtxSetLimit(STACK, size)
        yield f"the stack limit, {step}, holds memory", _steps(card) > 0


def code():
    card = Card()
    yield from _loading(card)
    yield from _stack(card)
    yield from _buffer(card, "device heap", HEAP, HEAP_PTX)
    yield from _buffer(card, "printf buffer", PRINTF, PRINTF_PTX)
