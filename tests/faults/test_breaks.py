"""`make breaks` is too slow for the suite, so this keeps its list in step with the source."""

from pathlib import Path

import yaml

from tests.faults import variant


def test_each_break_fits_exactly_one_place_in_the_source():
    cases = yaml.safe_load(Path(__file__).with_name("breaks.yaml").read_text())
    places = {
        case["name"]: (variant.ROOT / "csrc" / case["file"]).read_text().count(case["old"])
        for case in cases
    }
    assert places == dict.fromkeys(places, 1)
