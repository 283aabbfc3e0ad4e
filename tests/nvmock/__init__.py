"""A mock of NVIDIA's kernel driver, on which the real libcuda runs with no GPU; see docs/mock.md.

This package imports only the standard library, so that any interpreter on the mock can use it.
"""

from tests.nvmock.build import DRIVERS, MockError
from tests.nvmock.ledger import Ledger, UnknownRequest
from tests.nvmock.machine import Machine

__all__ = ["DRIVERS", "Ledger", "Machine", "MockError", "UnknownRequest"]
