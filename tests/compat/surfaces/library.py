"""The symbols that the library exports.

No user links against a hook. A program calls the driver's function, and relies on reaching it and
on the limits holding for it. So a hook may go on purpose, if all of this is true:

1. The limits and the views hold for that function by other means, or it never affected them.
2. retired-hooks.yaml lists it, under the test that shows the first point.
3. A program under the library still gets the driver's own function, which is checked here.

A symbol that the driver lacks, such as the mark by which tools know the library, can never go.
"""

import re

from hamipy import paths
from tests.compat import releases
from tests.support import ROOT
from tests.support.tools import exports


def retired():
    """{symbol: the test that stands in for its hook}"""
    listed = releases.read(releases.HERE, "retired-hooks") or {}
    return {symbol: test for test, symbols in listed.items() for symbol in symbols}


def _exists(test):
    file, _, name = test.partition("::")
    return (ROOT / file).is_file() and f"def {name}(" in (ROOT / file).read_text()


def describe(lab):
    found = {name: [] for name in exports(paths.library())}
    process = lab.pod("1g").process()
    for symbol, test in retired().items():
        assert re.match("(cu|nvml)[A-Z]", symbol), f"{symbol} is no hook, so it cannot be retired"
        assert _exists(test), f"{symbol} is retired on the word of {test}, which does not exist"
        driver = "libcuda.so.1" if symbol.startswith("cu") else "libnvidia-ml.so.1"
        if symbol in exports(paths.sim_dir() / driver):
            assert process.dlsym(process.dlopen(driver), symbol), f"{symbol} cannot be reached"
        found[symbol] = []
    return found
