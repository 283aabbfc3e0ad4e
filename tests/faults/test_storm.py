"""The short form of `make soak`."""

from tests.faults.storm import Storm


def test_kills_and_stops_cause_no_hang_overshoot_or_leak(lab):
    storm = Storm(lab, seed=1)
    storm.rage(200)
    storm.clear_up()
    assert storm.audits
    assert sum(row.refusals for row in storm.rows), "the limit was never reached"
