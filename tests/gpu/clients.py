"""Real frameworks in a slice: `python clients.py CASE [MOST_BYTES LEVEL]`. It needs nothing of
hamipy, so that any interpreter which has the framework can run it."""

import gc
import json
import os
import sys
import time

BLOCK = 64 << 20


def say(**answer):
    print("@", json.dumps(answer), flush=True)


def skip(reason):
    say(skip=reason)
    sys.exit()


def check_result(value, expected):
    """Only a card runs kernels. Elsewhere the value is still fetched, and means nothing."""
    assert value == expected or sys.argv[3] != "card", f"a kernel gave {value}, not {expected}"


def fill(allocate, is_oom, total, release=lambda blocks: None):
    """Twice, fill to the framework's own error and free it all. The parent looks after each."""
    for _ in range(2):
        blocks, error = [], ""
        try:
            while len(blocks) * BLOCK < int(sys.argv[2]):
                blocks.append(allocate())
        except Exception as caught:
            if not is_oom(caught):
                raise
            error = f"{type(caught).__name__}: {caught}"[:400]
        say(allocated=len(blocks) * BLOCK, error=error, total=total())
        sys.stdin.readline()
        release(blocks)
        del blocks
        gc.collect()
        say(freed=True)
        sys.stdin.readline()


def cuda_python():
    from cuda.bindings import driver as cu

    def check(code, *values):
        if code == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(code.name)
        assert code == cu.CUresult.CUDA_SUCCESS, code
        return values[-1] if values else None

    def allocate():
        pointer = check(*cu.cuMemAlloc(BLOCK))
        check(*cu.cuMemsetD8(pointer, 1, BLOCK))
        return pointer

    check(*cu.cuInit(0))
    check(*cu.cuCtxSetCurrent(check(*cu.cuDevicePrimaryCtxRetain(0))))
    fill(
        allocate,
        lambda error: isinstance(error, MemoryError),
        lambda: check(*cu.cuMemGetInfo()),
        lambda blocks: [check(*cu.cuMemFree(block)) for block in blocks],
    )


def import_torch():
    import torch

    if not torch.version.cuda:
        skip("this PyTorch is built without CUDA")
    return torch


def torch_fill():
    torch = import_torch()

    def release(blocks):
        check_result({block[-1].item() for block in blocks}, {1})
        blocks.clear()
        torch.cuda.empty_cache()

    torch.ones(1, device="cuda").item()  # its kernel loads now, and not in a full slice
    fill(
        lambda: torch.ones(BLOCK // 4, device="cuda"),
        lambda error: isinstance(error, torch.cuda.OutOfMemoryError),
        lambda: torch.cuda.get_device_properties(0).total_memory,
        release,
    )


def torch_graphs():
    torch = import_torch()
    source, graph = torch.ones(2048, 2048, device="cuda"), torch.cuda.CUDAGraph()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        source @ source + 1
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = source @ source + 1
        time.sleep(0.3)  # long enough for the library's own threads to wake inside the capture
    source.fill_(2)
    for _ in range(200):
        graph.replay()
    check_result(result[-1, -1].item(), 4 * 2048 + 1)
    torch_fill()


def torch_loader():
    """Its workers are forked from a process that has a context, and outlive the filling."""
    torch = import_torch()
    rows = torch.arange(64 * 256.0).reshape(64, 256)
    torch.ones(1, device="cuda")
    options = {"num_workers": 2, "pin_memory": True, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(rows, batch_size=8, persistent_workers=True, **options)
    for _ in range(2):
        copies = [batch.cuda(non_blocking=True).cpu() for batch in loader]
        assert torch.cat(copies).equal(rows)
    torch_fill()


def _borrow(pipe):
    torch = import_torch()
    tensor = pipe.recv()
    seen = tensor[:4].cpu()
    tensor[:4].copy_(seen.flip(0))
    torch.cuda.synchronize()
    pipe.send(seen.tolist())
    pipe.recv()


def torch_sharing():
    """Another process reads and writes a tensor of 256 MiB, and holds it during the filling."""
    torch = import_torch()
    spawn = torch.multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    spawn.Process(target=_borrow, args=(theirs,), daemon=True).start()
    theirs.close()
    tensor = torch.empty(BLOCK, device="cuda")
    tensor[:4].copy_(torch.arange(4.0))
    ours.send(tensor)
    assert ours.recv() == [0, 1, 2, 3]
    assert tensor[:4].tolist() == [3, 2, 1, 0]
    torch_fill()


def triton_kernel():
    global tl  # Triton looks a kernel's names up among the module's
    import triton
    import triton.language as tl

    torch = import_torch()

    @triton.jit
    def double(values, WIDTH: tl.constexpr):
        places = values + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
        tl.store(places, 2 * tl.load(places))

    values = torch.ones(1 << 20, device="cuda")
    for _ in range(10):
        double[(1024,)](values, WIDTH=1024)
    check_result((values.min().item(), values.max().item()), (1024, 1024))
    torch_fill()


def jax_fill():
    import jax

    device, fraction = jax.devices("gpu")[0], float(os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"])
    check_result(jax.jit(lambda x: x * x)(jax.numpy.arange(4)).tolist(), [0, 1, 4, 9])
    fill(
        lambda: jax.numpy.ones(BLOCK // 4, "float32").block_until_ready(),
        lambda error: "RESOURCE_EXHAUSTED" in str(error),
        lambda: round(device.memory_stats()["bytes_limit"] / fraction),
    )


def cupy_fill():
    import cupy

    def release(blocks):
        blocks.clear()
        cupy.get_default_memory_pool().free_all_blocks()

    check_result(cupy.arange(4).sum().item(), 6)
    fill(
        lambda: cupy.ones(BLOCK // 4, "float32"),
        lambda error: isinstance(error, cupy.cuda.memory.OutOfMemoryError),
        lambda: cupy.cuda.runtime.memGetInfo()[1],
        release,
    )


def torch_parked():
    """For each request, make that call first, and then read the tensors back."""
    torch = import_torch()
    written = [torch.randn(size) for size in (10, 1 << 16, 1 << 23)]
    tensors = [tensor.cuda() for tensor in written]
    square, event, graph = torch.ones(64, 64).cuda(), torch.cuda.Event(), torch.cuda.CUDAGraph()
    layer, image = torch.nn.Conv2d(3, 8, 3).cuda(), torch.ones(1, 3, 32, 32).cuda()
    with torch.cuda.graph(graph):
        square + square
    calls = {
        "a copy": lambda: tensors[0].cpu(),
        "an event's query": event.query,
        "a product": lambda: square @ square,
        "a backward pass": lambda: layer(image).sum().backward(),
        "a graph": graph.replay,
    }
    event.record()
    for call in calls.values():
        call()
    torch.cuda.synchronize()
    say(calls=list(calls))
    for request in map(json.loads, sys.stdin):
        calls[request]()
        say(same=all(map(torch.equal, written, (tensor.cpu() for tensor in tensors))))


def matmul():
    """For each request, products a second: large ones keep the card busy, small ones the CPU."""
    torch = import_torch()
    matrices = {True: torch.rand(4096, 4096, device="cuda"), False: torch.rand(64, 64).cuda()}
    for matrix in matrices.values():
        (matrix @ matrix).sum().item()
    say(ready=True)
    for request in map(json.loads, sys.stdin):
        matrix, count, began = matrices[request["large"]], 0, time.monotonic()
        batch = 8 if request["large"] else 1000
        while time.monotonic() - began < request["seconds"]:
            for _ in range(batch):
                matrix @ matrix
            torch.cuda.synchronize()
            count += batch
        say(rate=count / (time.monotonic() - began))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
