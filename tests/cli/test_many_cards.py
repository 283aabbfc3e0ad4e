"""The commands on a machine with more cards than one slice can use."""

import json

import pytest

from hamipy.coordinator.scan import scan
from tests.support import GIB, MIB
from tests.support.commands import HAMIPY, hamipy, host, inside
from tests.support.cuda import CONTEXT, assert_room, fits


@pytest.fixture(autouse=True)
def uuids(lab):
    return [card.uuid for card in lab.machine(card_count=32).truth().cards]


def limits(output):
    return {card["index"]: card["memory"]["limit"] for card in json.loads(output)["cards"]}


def test_run_takes_any_sixteen_cards(lab):
    devices = [f"--device={n}" for n in range(1, 32, 2)]
    output = hamipy(host(lab), "run", "--memory=1g", *devices, "--", *HAMIPY, "smi", "--json")
    assert limits(output) == dict.fromkeys(range(1, 32, 2), GIB)
    assert "at most 16" in hamipy(host(lab), "run", *devices, "--device=0", "true", status=2)


def test_run_with_no_card_named_limits_each_and_says_that_some_must_be_chosen(lab):
    assert "at most 16 of these 32 cards" in hamipy(host(lab), "run", "--memory=1g", "true")
    shell = host(lab, CUDA_VISIBLE_DEVICES="31")
    output = hamipy(shell, "run", "--memory=1g", "--", *HAMIPY, "smi", "--json")
    assert limits(output) == dict.fromkeys(range(32), GIB)


def test_set_and_the_node_go_by_nvmls_index(lab, uuids):
    made, pod = inside(host(lab), "1g", devices=[3, 19])
    with made:
        assert hamipy(pod, "set", "--memory=2g", "--device=19").startswith(f"card 19 ({uuids[19]})")
        assert limits(hamipy(pod, "smi", "--json")) == {3: GIB, 19: 2 * GIB}
        assert "19 (GPU-" in hamipy(pod, "set", "--memory=2g", "--device=1", status=2)
        cards = json.loads(hamipy(host(lab), "smi", "--node", "--json"))["cards"]
        assert [card["index"] for card in cards if card["slices"]] == [3, 19]
        (found,) = scan([lab.folder / "home"]).slices
        assert [card.uuid for card in found.snapshot.cards] == [uuids[3], uuids[19]]


def test_a_program_is_limited_on_a_high_card_and_why_names_it(lab):
    made, pod = inside(host(lab), "1g", devices=[19])
    with made:
        worker = pod.worker()
        assert_room(worker, GIB - CONTEXT)
        assert not fits(worker, GIB + MIB)
        assert "Out of memory on card 19" in hamipy(pod, "why")
        assert [card.index for card in made.usage().cards] == [19]
