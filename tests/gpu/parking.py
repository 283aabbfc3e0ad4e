"""Parking: that nothing is lost, and what it costs beside the driver's own calls."""

import os
import sys
import time

from examples import notebooks
from hamipy.probe.worker.driver import Lacking
from hamipy.slice import ParkError
from hamipy.slice.launch import Slice
from tests.gpu.card import Card, say
from tests.gpu.frameworks import CARD_NOISE, settled_use
from tests.gpu.rig import HERE, MIB, Skip

MOST_TIMES, MOST_MORE = 1.1, 0.050


def holder(mib):
    """A child. It makes the calls that each line names, and `wake` is any CUDA call."""
    card = Card("resolver")
    size = int(mib) * MIB
    card.cu.cuMemsetD8_v2(card.cu.get("cuMemAlloc_v2", size), 1, size)
    card.cu.cuCtxSynchronize()
    steps = Card("dlsym").cu
    say(ready=True)
    for line in sys.stdin:
        began = time.monotonic()
        try:
            for step in line.strip('"\n').split():
                if step == "wake":
                    card.free()
                else:
                    getattr(steps, f"cuCheckpointProcess{step}")(os.getpid(), None)
        except Lacking as error:
            say(skip=str(error))
        say(seconds=time.monotonic() - began)


def parkable(rig):
    if (rig.card.cuda_version or 0) < 12080:
        raise Skip("the checkpoint calls came with driver 570")
    made = Slice(rig.limit, 50, [rig.card.uuid], environment=rig.host, parkable=True)
    return rig.stack.enter_context(made)


def tensors(rig):
    rig.need_cudart()
    inside, before = parkable(rig), settled_use(rig)
    child = rig.start(inside.env, rig.python_with("torch"), HERE / "clients.py", "torch_parked")
    noise, rounds, misses = CARD_NOISE if rig.level == "card" else 0, [], []
    for first_call in child.receive()["calls"]:
        held = settled_use(rig) - before
        try:
            inside.park()
        except ParkError as error:
            return {"summary": str(error), "misses": [str(error)]}
        left = settled_use(rig) - before
        is_same = child.ask(first_call)["same"]
        back = settled_use(rig) - before
        rounds.append({"call": first_call, "held": held, "left": left, "back": back})
        claims = {"the card kept some": left <= noise, "the tensors differ": is_same}
        claims["it did not all come back"] = abs(back - held) <= noise
        misses += [f"{miss}, with {first_call}" for miss, holds in claims.items() if not holds]
    summary = f"{held // MIB} MiB on the card, {left // MIB} while parked, then {back // MIB}"
    return {"summary": summary, "rounds": rounds, "stderr": child.stderr(), "misses": misses}


def sharing(rig):
    """The example, with notebooks so small that the host can hold them."""
    inside = parkable(rig)
    child = rig.module(inside.env, "parking", 200)
    child.receive()
    each = sum(card.used for card in inside.read().cards) // MIB
    child.process.kill()
    child.process.wait()
    settled_use(rig)
    cells = list(notebooks.share(200, each * 5 // 2, rig.bare))
    claims = {
        "a notebook lost its count": [cell.runs for cell in cells] == [1] * 8 + [2] * 8,
        "they did not take turns": all(len(cell.on_card) <= 2 for cell in cells),
    }
    return {
        "summary": f"8 notebooks of {each} MiB in the room of 2; the slowest cell took "
        f"{max(cell.seconds for cell in cells):.1f} s",
        "cells": [cell._asdict() for cell in cells],
        "misses": [miss for miss, holds in claims.items() if not holds],
    }


def cost(rig):
    """Page faults on the host make a round up to four times slower, so the quickest counts."""
    inside, mib = parkable(rig), 64 if rig.brief else 1024
    bare, ours = (rig.module(env, "parking", mib) for env in (rig.bare, inside.env))
    bare.receive(), ours.receive()
    samples = {name: ([], []) for name in ("park", "wake")}
    for is_ours in (0, 1) if rig.brief else (0, 1, 1, 0) * 10:
        began = time.monotonic()
        inside.park() if is_ours else bare.ask("Lock Checkpoint")
        samples["park"][is_ours].append(time.monotonic() - began)
        woken = ours.ask("wake") if is_ours else bare.ask("Restore Unlock")
        samples["wake"][is_ours].append(woken["seconds"])
    quickest = {name: map(min, both) for name, both in samples.items()}
    lines = {
        f"to {name} {mib} MiB takes {1000 * taken:.0f} ms, and the driver's own calls "
        f"{1000 * least:.0f} ms": taken <= MOST_TIMES * least + MOST_MORE
        for name, (least, taken) in quickest.items()
    }
    misses = [f"it took too long: {line}" for line, is_met in lines.items() if not is_met]
    return {"summary": "; ".join(lines), "seconds_bare_and_ours": samples, "misses": misses}


SECTIONS = {"parking.torch": tensors, "parking.notebooks": sharing, "parking.cost": cost}

if __name__ == "__main__":
    holder(sys.argv[1])
