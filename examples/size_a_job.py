"""Find the smallest memory limit that a command runs under, with the Python API.

python examples/size_a_job.py python examples/fill_memory.py --mib 1200

With no GPU, put --sim before the command.
"""

import sys

from hamipy import GpuSlice

MIB = 1 << 20


def main(command):
    sim = command[0] == "--sim"
    command = command[sim:]

    unlimited = GpuSlice(sim=sim).run(command, check=True)
    print(unlimited.report)
    if any(card.took_what_it_saw for card in unlimited.cards):
        return "Its peak follows the limit, so try limits one by one."

    limited = GpuSlice(memory=unlimited.enough_memory, sim=sim).run(command, check=True)
    print(f"It runs in {unlimited.enough_memory // MIB}m, with {limited.refusals} refusals.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
