"""The children that use the driver API: `python -m tests.gpu.child NAME [ARGUMENT]`."""

import json
import sys
from collections import ChainMap

from hamipy.probe.worker.driver import CudaError, Driver, Lacking
from hamipy.probe.worker.load import Load
from tests.gpu import (
    call_facts,
    capture_facts,
    code_facts,
    handle_facts,
    memory_facts,
    stream_facts,
)
from tests.gpu.card import Card, say


def hog():
    card = Card()
    load = Load(card.cu, card.device)
    load.run(20_000_000, 0, 0)
    say(ready=True)
    load.run(20_000_000, 0, 60)


def spin():
    """For each request, as clients.py's matmul: work a second, here in seconds of GPU time."""
    card = Card("resolver")
    load = Load(card.cu, card.device)
    say(ready=True)
    for request in map(json.loads, sys.stdin):
        nanoseconds = 1_000_000 if request["large"] else 20_000
        seconds, work = load.run(nanoseconds, 0, request["seconds"])[-1]
        say(rate=work / seconds)


def collect(facts):
    found = {}
    try:
        for name, value in facts:
            found[name] = value
    except (CudaError, Lacking) as error:
        found["stopped"] = str(error)
    say(facts=found, version=Driver("dlsym").get("cuDriverGetVersion"))


if __name__ == "__main__":
    modules = (call_facts, capture_facts, code_facts, handle_facts, memory_facts, stream_facts)
    function = ChainMap(globals(), *map(vars, modules))[sys.argv[1]]
    if facts := function(*sys.argv[2:]):
        collect(facts)
