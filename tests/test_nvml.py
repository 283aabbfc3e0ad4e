import subprocess
import sys

import pytest

from hamipy.nvml import NvmlError, find_card, list_cards
from hamipy.sim import Simulator
from hamipy.slice.launch import Slice
from tests.support import compile_c

MIB = 1 << 20


def test_cards_have_their_true_figures(tmp_path):
    sim = Simulator(tmp_path, cards=(8192, 4096), reserved_mib=100)
    sim.add_neighbour(1000, card=1)
    cards = list_cards(sim.env)
    assert [card.uuid for card in cards] == [card.uuid for card in sim.truth().cards]
    card = find_card("0000:02:00.0", cards)
    assert (card.index, card.total, card.used, card.free) == (1, 4096 * MIB, 1000 * MIB, 2996 * MIB)
    assert card.simulated


def test_a_slice_does_not_hide_the_card(tmp_path):
    env = Simulator(tmp_path).env | {"HAMIPY_HOME": str(tmp_path)}
    program = "import hamipy.nvml as n; print(n.list_cards()[0].total >> 20)"
    with Slice("1g", environment=env) as made:
        assert subprocess.check_output([sys.executable, "-c", program], env=made.env) == b"8192\n"


def test_the_environments_preloads_take_part(tmp_path):
    """One may be what leads to the driver, or to another one."""
    source = """#include <stdlib.h>
    __attribute__((constructor)) void choose(void) { setenv("HAMIPY_SIM_NVML", "gb10", 1); }"""
    preload = {"LD_PRELOAD": str(compile_c(source, name="choose.so"))}
    assert list_cards(Simulator(tmp_path).env | preload)[0].total is None


def test_what_nvml_cannot_tell_is_none(tmp_path):
    sim = Simulator(tmp_path)
    (card,) = list_cards(sim.env_with(nvml="unsupported"))
    assert (card.total, card.free, card.utilization) == (None, None, None)
    with pytest.raises(NvmlError, match="does not answer"):
        list_cards(sim.env_with(nvml="absent"))
