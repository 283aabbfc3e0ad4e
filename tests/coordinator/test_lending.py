import pytest
from hypothesis import given
from hypothesis import strategies as st

from hamipy.coordinator.daemon import TICK
from hamipy.coordinator.lending import UNBOUNDED, Claim, Demand, divide


def busy(limit, may_borrow=True):
    return Claim(limit, UNBOUNDED, may_borrow)


@pytest.mark.parametrize(
    ("claims", "caps"),
    [
        ([], []),
        ([busy(20), busy(40)], [33, 67]),
        ([busy(20)], [100]),
        ([busy(20, may_borrow=False)], [0]),
        ([busy(20), busy(40, may_borrow=False)], [60, 0]),
        ([busy(10), busy(30), Claim(60, 20, False)], [20, 60, 0]),
        ([busy(50), busy(50)], [0, 0]),
        ([busy(70), busy(70)], [0, 0]),
        ([busy(20), busy(100)], [0, 0]),
        ([busy(20), Claim(100, 15, True)], [85, 0]),
    ],
)
def test_idle_time_is_lent_in_proportion(claims, caps):
    assert [grant.cap for grant in divide(claims)] == caps


demands = st.floats(0, 120) | st.just(UNBOUNDED)


@given(st.lists(st.builds(Claim, st.integers(1, 100), demands, st.booleans()), max_size=8))
def test_a_loan_is_never_at_an_owners_cost(claims):
    grants = divide(claims)
    assert sum(grant.share for grant in grants) < 100.001
    for claim, grant in zip(claims, grants, strict=True):
        assert grant.cap == 0 or (claim.may_borrow and claim.limit < grant.cap <= 100)
        if any(grant.cap for grant in grants):
            assert grant.share > min(claim.demand, claim.limit) - 0.001


def shares_over_time(owner_wants):
    """An owner of 70 beside a busy borrower of 20, on a card that takes turns between them."""
    demand, used, cap = Demand(0), 0, 20
    for step, wants in enumerate(owner_wants, 1):
        used += min(wants, 70, max(50, 100 - cap)) / 100 * TICK
        claim = Claim(70, demand.update(step * TICK, used, throttled=False), may_borrow=False)
        owner, borrower = divide([claim, busy(20)])
        demand.share, cap = owner.share, borrower.cap
        yield cap


@pytest.mark.parametrize("light", [2, 12, 32, 45])
def test_an_owner_that_wants_more_has_it_back_within_a_second(light):
    caps = list(shares_over_time([light] * 20 + [100] * 20))
    assert set(caps[10:20]) == {round(95 - 1.15 * light)}
    assert set(caps[20 + int(0.75 / TICK) - 1 :]) == {30}


def test_being_throttled_is_wanting_more():
    demand = Demand(0)
    assert demand.update(5, 0, throttled=False) == 5
    assert demand.update(6, 0, throttled=True) == UNBOUNDED
