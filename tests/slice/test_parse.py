"""Limits as people type them."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hamipy.slice import LimitError, parse_cores, parse_size
from tests.support import GIB, MIB

SIZES = {
    2000 * MIB: ["2000m", "2000M", "2000MiB", "2000Mi", "2000 MB", "2097152000", "2048000k"],
    2 * GIB: ["2G", "2Gi", "2gb", " 2g ", '"2G"', "'2G'", "2G\r", "2g\n", '"2G"\r', "\t2 GiB"],
    1536 * MIB: ["1.5g", "1.50Gi"],
    512 * MIB: ["0.5G", ".5g"],
    8 * GIB: ["08G"],
    10 * MIB: ["010m"],
    0: ["0", "", "0m", " ", '""', "0.0g"],
}
NOT_SIZES = ["lots", "1,5g", "-1", "-0", "1e9", "0x10m", "2 000m", "2gg", "g", ".", "1.g", "1.5"]
NOT_SIZES += ["1.2.3g", "2g 1g", "50%", '"2g', "\uff12g", "2g;", "0.0000001k", "2\0g"]
NOT_SIZES += [str(2**63), str(2**64), str(2**64 + GIB), f"{2**34}g", "9" * 5000]


@pytest.mark.parametrize("size", SIZES)
def test_sizes(size):
    assert {text: parse_size(text) for text in SIZES[size]} == dict.fromkeys(SIZES[size], size)


@pytest.mark.parametrize("text", NOT_SIZES, ids=lambda text: ascii(text[:24]))
def test_anything_else_is_refused_with_the_name_and_the_forms(text):
    with pytest.raises(LimitError, match=r"^THE_LIMIT=.*2000m.*2Gi.*1\.5g.*$"):
        parse_size(text, "THE_LIMIT")


@given(st.integers(1, 10**6), st.text("0123456789", min_size=1, max_size=30), st.integers(1, 4))
def test_fractions_are_exact(whole, digits, power):
    number = f"{whole}.{digits}"
    assert parse_size(number + " kmgt"[power]) == int(Fraction(number) * 1024**power)


@given(st.text("0123456789.,-+ kmgibe\"'\n\x1b"))
def test_a_size_never_turns_into_no_limit(text):
    try:
        size = parse_size(text)
    except LimitError as error:
        message = str(error)
    else:
        message = ""
        assert (size > 0) == any(digit in text for digit in "123456789")
    assert message.isprintable()


def test_cores():
    texts = ["30", "30%", " 30 % ", '"30"\r', "030", "100", "0", ""]
    assert [parse_cores(text) for text in texts] == [30, 30, 30, 30, 30, 100, 0, 0]


@pytest.mark.parametrize("text", ["half", "-1", "101", "0.3", "30m", "%", "30%%", str(2**64 + 30)])
def test_other_cores_are_refused(text):
    with pytest.raises(LimitError, match=r"^THE_CAP=.*30%"):
        parse_cores(text, "THE_CAP")
