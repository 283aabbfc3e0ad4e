"""Faults that are known, as tests that must fail, and only by giving the wrong result."""

import pytest


class WrongResult(AssertionError):
    """The scene ran as it should, and what came of it is wrong."""


def judge(is_right, figure):
    if not is_right:
        raise WrongResult(figure)


def known_fault(reason):
    """A crash, a broken scene and the right result all fail a test that has this mark."""
    return pytest.mark.xfail(strict=True, raises=WrongResult, reason=reason)


def with_control(reason):
    """Run the test as the known fault, and again as its control, which must pass."""
    fault = pytest.param(False, id="fault", marks=known_fault(reason))
    return pytest.mark.parametrize("control", [fault, pytest.param(True, id="control")])
