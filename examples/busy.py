"""Ask for all of the card's time, and say how much of it came.

hamipy run --cores 30 -- python examples/busy.py --seconds 5
"""

import argparse

from hamipy.probe.worker.driver import Driver
from hamipy.probe.worker.load import Load

KERNEL_NS = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2, help="how long to run (default: 2)")
    seconds = parser.parse_args().seconds

    cu = Driver()
    cu.cuInit(0)
    device = cu.get("cuDeviceGet", 0)
    cu.cuCtxSetCurrent(cu.get("cuDevicePrimaryCtxRetain", device))
    load = Load(cu, device)
    load.run(KERNEL_NS, 0, 0.2)  # spends what an idle slice has saved up
    passed, worked = load.run(KERNEL_NS, 0, seconds)[-1]
    print(f"Had {worked / passed:.0%} of the card's time.")


if __name__ == "__main__":
    main()
