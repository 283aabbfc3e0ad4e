from hypothesis import given
from hypothesis import strategies as st

from hamipy.coordinator.feedback import BLOCKED, CROWDED, FREE, Contender, decide


def slice_on(cards, priority=1, active=True, lingering=False):
    return Contender(priority, frozenset(cards), active, lingering)


contenders = st.builds(slice_on, st.sets(st.sampled_from("abc")), st.integers(0, 3), st.booleans())


@given(st.lists(contenders, max_size=8))
def test_every_verdict_is_the_row_of_the_monitors_table(slices):
    verdicts = decide(slices)
    pairs = list(zip(slices, verdicts, strict=True))
    active = [one for one, verdict in pairs if one.active and not verdict.blocked]
    for one, verdict in pairs:
        ranks = [[other.priority for other in active if card in other.cards] for card in one.cards]
        higher = any(rank < one.priority for on_card in ranks for rank in on_card)
        crowded = any(on_card.count(one.priority) >= 2 for on_card in ranks)
        assert verdict == (BLOCKED if higher else CROWDED if crowded else FREE)


def test_a_paused_slice_pauses_nobody():
    slices = [slice_on("a", 0), slice_on("ab", 1), slice_on("b", 2)]
    assert decide(slices) == [FREE, BLOCKED, FREE]


def test_a_lingering_slice_crowds_but_does_not_pause():
    slices = [slice_on("a", 0, False, True), slice_on("a"), slice_on("a", 1, False, True)]
    assert decide(slices) == [FREE, CROWDED, CROWDED]
