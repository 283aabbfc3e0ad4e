"""Requests to the kernel driver, made one at a time and with no library of NVIDIA's in between."""

import errno
import os

import pytest

from tests.faults import variant
from tests.mock import raw
from tests.mock.exact import ExactSlice
from tests.mock.raw import Client
from tests.support import INT, MIB, U64, cuda, wait_for

LIMIT, BLOCK = 1000, 600 * MIB
NEW_NAMESPACE = -1


@pytest.fixture
def inside(mock):
    return ExactSlice(mock, LIMIT)


def holds(inside, size):
    inside.check()
    assert inside.used() == size


@pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "wrapped"])
@pytest.mark.parametrize("form", ["class", "long class", "heap"])
def test_each_form_is_charged_refused_and_released(inside, form, wrapped):
    client = Client(inside.pod.process(), wrapped=wrapped)
    first = client.allocate(LIMIT * MIB - 4 * MIB, form)
    assert not client.allocate(4 * MIB + 1, form)
    # Each is given whole pieces, of 2 MiB or 64 KiB.
    small = [client.allocate(size, form) for size in (2 * MIB, 2 * MIB - 3 * 2**16 + 1, 4097)]
    holds(inside, LIMIT * MIB - 2**16)
    assert not client.allocate(2**16 + 1, form)
    small.append(client.allocate(1, form))
    holds(inside, LIMIT * MIB)
    client.free(first)
    holds(inside, 4 * MIB)
    for handle in small:
        client.free(handle)
    holds(inside, 0)


def test_a_request_that_fits_only_until_it_is_rounded_is_refused(mock):
    inside = ExactSlice(mock, 3)
    client = Client(inside.pod.process())
    assert not client.allocate(2 * MIB + 1)
    for size in (2 * MIB, MIB - 2**17, 4096):
        assert client.allocate(size)
    assert not client.allocate(2**16 + 1)
    holds(inside, 3 * MIB - 2**16)  # No piece is under 64 KiB.


@pytest.mark.parametrize(
    "ask",
    [
        lambda client, size: client.heap(raw.RANGED, "40xQ", size),
        lambda client, size: client.heap(raw.TILED, "16x2I", size // 4096, 4096),
    ],
    ids=["ranged", "tiled"],
)
def test_the_heaps_other_forms_are_refused_at_the_limit(inside, ask):
    """The mock does not know them, so one that fits is passed on and fails there."""
    client = Client(inside.pod.process())
    assert ask(client, LIMIT * MIB + cuda.PAGE) == raw.NO_MEMORY
    assert ask(client, LIMIT * MIB) == raw.INVALID_ARGUMENT
    holds(inside, 0)


@pytest.mark.parametrize(("parent", "left"), [("subdevice", 110), ("device", 10), ("client", 10)])
def test_a_parents_free_releases_its_descendants_and_no_others(inside, parent, left):
    worker = inside.pod.process()
    client, other = Client(worker), Client(worker)
    other.allocate(10 * MIB)
    for _ in range(50):
        client.allocate(2 * MIB)
        client.allocate(4 * MIB, parent=client.subdevice)
    holds(inside, 310 * MIB)
    client.free(getattr(client, parent))
    holds(inside, left * MIB)


def test_a_free_that_fails_releases_nothing(inside):
    client = Client(inside.pod.process())
    handle, fd = client.allocate(BLOCK), client.fd
    client.fd = -1
    for doomed in (handle, client.device, client.client):
        with pytest.raises(OSError, match=os.strerror(errno.EBADF)):
            client.free(doomed)
        holds(inside, BLOCK)
    client.fd = fd
    client.free(handle)
    holds(inside, 0)


@pytest.mark.parametrize("last", ["the original", "a duplicate", "a child's"])
def test_memory_lasts_until_the_last_copy_of_its_descriptor_is_closed(inside, last):
    worker = inside.pod.process()
    client, other = Client(worker), Client(worker)
    client.allocate(BLOCK)
    copy = worker.call("dup", client.fd) if last != "a child's" else None
    closes = [(worker, copy) if copy else (worker.fork(), client.fd), (worker, client.fd)]
    (first, first_fd), (second, second_fd) = closes if last == "the original" else closes[::-1]
    assert first.call("close", first_fd) == 0
    assert not other.allocate(BLOCK)
    holds(inside, BLOCK)
    assert second.call("close", second_fd) == 0
    if last == "the original":  # The close of a copy is seen only once the room is needed.
        holds(inside, 0)
    assert other.allocate(BLOCK)
    holds(inside, BLOCK)


@pytest.mark.parametrize("end", ["free", "kill"])
def test_duplicates_keep_memory_charged_once_until_the_last_ends(inside, end):
    owner, first, second, newcomer = (Client(inside.pod.process()) for _ in range(4))
    handle = owner.allocate(BLOCK)
    holds_of = {owner: handle} | {one: one.duplicate(owner, handle) for one in (first, second)}
    for client, held in holds_of.items():
        assert not newcomer.allocate(BLOCK)
        newcomer.free(newcomer.allocate(LIMIT * MIB - BLOCK))
        holds(inside, BLOCK)
        client.free(held) if end == "free" else client.worker.kill()
    holds(inside, 0)
    assert newcomer.allocate(LIMIT * MIB)


def with_short_parameters(client):
    """The mock does not check their size, and so gives the memory."""
    address = client.worker.keep(cuda.packed("64xQ56x", 2 * MIB))
    client.ask(
        raw.ALLOC, "4IQ2I", client.client, client.device, 99, raw.VIDEO_MEMORY, address, 8, 0
    )


def under_an_unnamed_card(client):
    client.allocate(2 * MIB, parent=client.make(client.client, raw.DEVICE, cuda.packed("56x")))


UNKNOWN = {
    "the kernel driver has an unknown size": lambda client: client.ask(
        raw.HEAP, "3I180x", 0, 0, raw.SIZED
    ),
    "is of an unknown kind": lambda client: client.heap(99, ""),
    "video memory has an unknown size": with_short_parameters,
    "names an unknown card": under_an_unnamed_card,
}


@pytest.mark.parametrize("reason", UNKNOWN)
def test_an_unknown_request_before_the_self_test_is_named_and_ends_the_path(inside, reason):
    worker = inside.pod.process()
    UNKNOWN[reason](Client(worker))
    assert f"{reason}, so memory that is not CUDA's may escape the limit" in worker.output()
    worker.use_device()
    assert [process.memory_path for process in inside.pod.read().processes] == ["api"]
    inside.check()


def test_an_unknown_request_after_the_self_test_is_refused(inside):
    worker = inside.pod.worker()
    client, before = Client(worker), inside.used()
    for ask in UNKNOWN.values():
        with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
            ask(client)
    (line,) = worker.output().splitlines()
    assert "unknown size, so it is refused: upgrade hamipy, or set HAMIPY_MEMORY_PATH=api" in line
    holds(inside, before)
    cuda.assert_room(worker, LIMIT * MIB - before)


@pytest.mark.parametrize("started", [False, True], ids=["alone", "beside CUDA"])
def test_another_devices_request_with_the_same_letter_is_passed_on(inside, started):
    """Framebuffers use 'F' too."""
    worker = inside.pod.worker() if started else inside.pod.process()
    fd = worker.call("open", "/dev/null", os.O_RDWR)
    for number in (0, raw.FREE, raw.CONTROL, raw.ALLOC, raw.DUPLICATE, raw.HEAP):
        for size in (0, 16, 28, 32, 48, 56, 184):
            argument = cuda.packed("184s", b"\x55" * 184)
            assert worker.call("ioctl", fd, raw.request_number(number, size), argument) == -1
            assert (worker.errno, bytes(argument)) == (errno.ENOTTY, b"\x55" * 184), (number, size)
    worker.use_device()
    assert [process.memory_path for process in inside.pod.read().processes] == ["kernel"]
    assert worker.output() == ""


def test_a_request_that_succeeds_leaves_errno_alone(inside):
    worker = inside.pod.process()
    client = Client(worker)
    client.send(raw.HEAP, "3I76xQ88x", client.client, client.device, raw.SIZED, BLOCK)
    assert (worker.receive(), worker.errno) == (0, errno.EDOM)
    holds(inside, BLOCK)


@pytest.mark.parametrize(
    ("name", "setting", "refused"),
    [
        ("libnvidia-glcore.so.550", None, False),
        ("libnvcuvid.so.1", "charge", False),
        ("libnvidia-glcore.so.550", "refuse", True),
        ("libnvidia-opencl.so.1", None, True),
    ],
)
def test_graphics_memory_is_charged_and_refused_only_if_asked(inside, name, setting, refused):
    worker = inside.pod.process(HAMIPY_GRAPHICS_MEMORY=setting)
    client = Client(worker, worker.dlsym(worker.dlopen(raw.caller(name)), "ask"))
    beside = inside.pod.worker()
    context, first = inside.used(), client.allocate(BLOCK)
    assert cuda.nvml_processes(beside) == {worker.pid: BLOCK, beside.pid: context}
    assert bool(client.allocate(BLOCK)) != refused
    assert inside.pod.charged() == inside.used() == context + BLOCK * (1 if refused else 2)
    assert len(inside.pod.read().failures) == refused
    assert cuda.fits(beside, cuda.PAGE) == refused
    client.free(first)
    assert inside.pod.charged() == inside.used()
    cuda.assert_room(beside, LIMIT * MIB - inside.used())


@pytest.mark.parametrize("way", ["RTLD_DEEPBIND", "RTLD_DEEPBIND, lazily", "dlmopen"])
def test_a_libcuda_that_is_bound_straight_to_libc_is_held_to_the_limit(inside, way):
    """It is a fake: the real one, loaded in this way, would be outside the mock."""
    worker, library = inside.pod.process(), raw.caller("libcuda-fake.so")
    if way == "dlmopen":
        handle = worker.call("dlmopen", NEW_NAMESPACE, library, os.RTLD_NOW, result=U64)
    else:
        binding = os.RTLD_LAZY if "lazily" in way else os.RTLD_NOW
        handle = worker.dlopen(library, binding | os.RTLD_DEEPBIND)
    assert handle
    assert worker.call(worker.dlsym(handle, "cuInit"), 0) == 0
    client = Client(worker, worker.dlsym(handle, "ask"))
    assert client.allocate(BLOCK)
    assert not client.allocate(BLOCK)
    holds(inside, BLOCK)


def test_other_threads_go_on_while_requests_are_blocked_for_good(mock):
    inside = ExactSlice(mock, LIMIT, LD_PRELOAD=raw.with_meddler())
    worker = inside.pod.worker()
    context, free_client = inside.used(), Client(worker)

    def block(number, request):
        client, flag = Client(worker.thread()), worker.keep(INT())
        fields = request(client)
        client.worker.call("block", number, flag)
        client.send(*fields)
        wait_for(lambda: worker.peek(flag, INT), 1)
        free_client.free(free_client.allocate(100 * MIB))
        assert cuda.fits(worker, 100 * MIB)
        assert not cuda.fits(worker, LIMIT * MIB)

    def freeing(client, handle):
        return raw.FREE, "4I", client.client, client.client, handle, 0

    def new_subdevice(client):
        client.free(client.subdevice)
        return raw.ALLOC, "4IQ8x", client.client, client.device, 99, raw.SUBDEVICE, 0

    block(raw.HEAP, lambda c: (raw.HEAP, "3I76xQ88x", c.client, c.device, raw.SIZED, 200 * MIB))
    block(raw.FREE, lambda c: freeing(c, c.allocate(50 * MIB)))
    block(raw.FREE, lambda c: c.allocate(30 * MIB) and freeing(c, c.client))
    block(raw.CONTROL, lambda c: (raw.CONTROL, "3I20x", c.client, c.client, raw.GET_FEATURES))
    block(raw.CONTROL, new_subdevice)  # The library then asks for the card's UUID itself.
    # What is asked for is charged already, and what is being freed is charged still.
    assert (inside.used(), inside.pod.charged()) == (context + 80 * MIB, context + 280 * MIB)
    worker.cuCtxDestroy_v2(worker.cuCtxCreate_v2(U64, 0, 0))
    cuda.assert_room(worker, (LIMIT - 280) * MIB - context)


def test_the_real_libcuda_breaks_no_lock_rule_on_a_debug_build(tmp_path):
    chosen = "blocked_for_good or duplicates or deleted or (idle_pool and 595) or failed_self_test"
    files = __file__, "tests/mock/test_memory_paths.py"
    variant.assert_lock_rules(tmp_path, *files, "-k", chosen)
