"""Arrays cost what the card loses, in every shape and format."""

import re

import pytest

from tests.support import GIB, MIB, U64, OutOfMemory
from tests.support.cuda import (
    CONTEXT,
    CUBEMAP,
    DEFERRED,
    FLOAT,
    LAYERED,
    SPARSE,
    UINT8,
    array_shape,
    assert_room,
    packed,
)
from tests.support.tools import nvidia_include


def formats():
    header = (nvidia_include() / "cuda.h").read_text()
    found = re.findall(r"CU_AD_FORMAT_(\w+)\s*=\s*(0x\w+)", header)
    return {name: int(value, 16) for name, value in found if name != "MAX"}


@pytest.mark.parametrize("nvml", ["full", "absent"])
def test_every_format(lab, nvml):
    pod = lab.pod("1g")
    worker = pod.worker(nvml=nvml)
    start = pod.charged()
    assert len(formats()) > 60
    for name, form in formats().items():
        handle = worker.cuArray3DCreate_v2(U64, array_shape(3000, 3000, form=form, channels=4))
        assert pod.charged() - start == pod.held() - CONTEXT > 0, name
        worker.cuArrayDestroy(handle)
    assert pod.charged() == start


@pytest.mark.parametrize(
    "shape",
    [
        array_shape(100000, 0),
        array_shape(1, 65536, form=UINT8),
        array_shape(129, 129, 129),
        array_shape(1, 1, 2048, flags=LAYERED),
        array_shape(513, 513, 6, flags=CUBEMAP),
        array_shape(100, 100, 60, flags=CUBEMAP | LAYERED),
    ],
    ids=["line", "column", "solid", "layers", "cube", "cubes"],
)
def test_padding_faces_and_levels_are_charged(lab, shape):
    pod = lab.pod("1g")
    worker = pod.worker()
    worker.cuArray3DCreate_v2(U64, shape)
    assert pod.charged() == pod.held() > CONTEXT
    worker.cuMipmappedArrayCreate(U64, shape, 99)
    assert pod.charged() == pod.held()


def test_small_arrays_cost_the_pages_that_they_keep(lab):
    pod = lab.pod("1g")
    worker = pod.worker()
    handles = [worker.cuArray3DCreate_v2(U64, array_shape(256, 256)) for _ in range(20)]
    for handle in handles:
        assert pod.charged() == pod.held() > CONTEXT
        worker.cuArrayDestroy(handle)
    assert pod.charged() == CONTEXT


def test_a_large_array_is_refused_before_the_card_loses_it(lab):
    worker = lab.pod("1g").worker()
    with pytest.raises(OutOfMemory):
        worker.cuArray3DCreate_v2(U64, array_shape(1024, 1024, 1024))
    assert lab.sim.truth().process(worker.pid).peak < GIB


def test_the_32_bit_descriptors(lab):
    pod = lab.pod("1g")
    worker = pod.worker(legacy_abi_works=True)
    worker.cuArrayCreate(U64, packed("4I", 8192, 8192, FLOAT, 1))
    worker.cuArray3DCreate(U64, packed("6I", 512, 512, 256, FLOAT, 1, 0))
    assert_room(worker, GIB - CONTEXT - 512 * MIB)


@pytest.mark.parametrize("flag", [SPARSE, DEFERRED])
@pytest.mark.parametrize("holds", [True, False])
def test_an_unbacked_array_is_paid_for_by_its_tiles_alone(lab, flag, holds):
    pod = lab.pod("1g")
    worker = pod.worker(binding_holds_memory=holds)
    worker.cuArray3DCreate_v2(U64, array_shape(32768, 32768, flags=flag))
    array = worker.cuArray3DCreate_v2(U64, array_shape(4096, 4096, flags=flag))
    assert pod.charged() == CONTEXT
    tiles = worker.cuMemCreate(U64, 64 * MIB, packed("4i8x2xH4x", 1, 0, 1, 0, 1), 0)
    mapping = packed("i4xQi4x32x2i2Q4I", 0, array, 0, 1, 0, tiles, 0, 1, 0, 0, 0)
    worker.cuMemMapArrayAsync(mapping, 1, 0)
    assert pod.charged() == CONTEXT + 64 * MIB
    worker.cuMemRelease(tiles)
    assert_room(worker, GIB - CONTEXT - 64 * MIB * holds)
    worker.cuArrayDestroy(array)
    assert_room(worker, GIB - CONTEXT)
