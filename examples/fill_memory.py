"""Take GPU memory in steps until the driver refuses.

hamipy run --memory 2000m --report -- python examples/fill_memory.py
"""

import argparse
import subprocess
import sys

from cuda.bindings import driver

MIB = 1 << 20
STEP = 200 * MIB


def check(status, *values):
    if status != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"CUDA failed: {status.name}")
    return values[0] if len(values) == 1 else values


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mib", type=int, help="take this much, and fail if it is refused")
    parser.add_argument("--smi", action="store_true", help="run `hamipy smi` while holding it")
    options = parser.parse_args()

    check(*driver.cuInit(0))
    context = check(*driver.cuDevicePrimaryCtxRetain(check(*driver.cuDeviceGet(0))))
    check(*driver.cuCtxSetCurrent(context))
    free, total = check(*driver.cuMemGetInfo())
    print(f"The card shows {total // MIB} MiB, of which {free // MIB} MiB are free.", flush=True)

    # Never more than a step past what the card shows: other tenants may be using it.
    wanted = options.mib * MIB if options.mib else total + STEP
    taken = 0
    while taken < wanted:
        status, _pointer = driver.cuMemAlloc(min(STEP, wanted - taken))
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            break
        check(status)
        taken += min(STEP, wanted - taken)
    print(f"Took {taken // MIB} MiB{f', then got {status.name}' if status else ''}.", flush=True)

    if options.smi:
        subprocess.run([sys.executable, "-m", "hamipy", "smi"], check=True)
    return 1 if options.mib and taken < wanted else 0


if __name__ == "__main__":
    sys.exit(main())
