"""The long storm: python -m tests.faults.soak"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.faults.storm import SURVIVORS, Storm
from tests.support import Lab, isolation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    chosen = parser.parse_args()
    print(f"seed {chosen.seed}", flush=True)
    isolation.leave_slice()
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        storm = Storm(lab, chosen.seed)
        storm.rage(chosen.signals)
        storm.clear_up()
    survivors = storm.rows[:SURVIVORS]
    print(
        f"{storm.kills} kills, {storm.stops} stops, {storm.audits} audits, "
        f"{sum(row.rounds for row in storm.rows)} steps, "
        f"{sum(row.refusals for row in storm.rows)} refusals: no hang, overshoot or leak\n"
        f"a survivor's longest step: {max(r.longest_ns for r in survivors) / 1e6:.0f} ms, or "
        f"{max(r.longest_unqueued_ns for r in survivors) / 1e6:.0f} ms without its waits for a CPU "
        "(the aim is 100 ms)"
    )


if __name__ == "__main__":
    main()
