"""`make test-gpu`: what only a real card can show. docs/contributing.md says how to run it.

The sections, of which `--only` takes the start of a name:

    facts.*       The same program on the bare driver and on the simulator. A difference is no
                  failure: it names a simulator setting to change, or behaviour to add.
    charge.*      The slice's charge on each path beside NVML's figure, after each of 12 steps.
    probe.*       The probe, quick and full, and with no enforcer, where it must fail.
    nvidia-smi    Its figures inside a full slice.
    frameworks.*  Each fills a slice to its own out-of-memory error, frees, and does it again.
    timing.*      The card's turn, and the cost of the calls that the meter makes.
    two-cards.*   Two ranks wait for each other while the queue of one is full.
    parking.*     Nothing is lost, and it takes at most 1.1 times the driver's own calls.
    spin.*        Shares within 3 points of their caps, priority, and under 1% of overhead.
    matmul.*      The same with PyTorch. A card that lowers its clock makes these read high.

The slices have 4096 MiB, or half of a smaller card. On a card, memory may be 64 MiB off, since
NVML's figures include what the kernel driver takes. A rehearsal allows no difference, but its
timing is not a card's, so spin, matmul and parking.cost may fail there. A section whose framework,
compiler, libcudart or nvidia-smi is absent is skipped.

The report has `version`, `level` (simulator, mock or card), `simulated`, `card`, `seconds` and
`sections`. A section has `status` (pass, fail, skip or error), `summary`, `seconds`, its
measurements, and `misses` if it failed.

charge.ioctls also writes REPORT-ioctls.jsonl, for comparison with the mock. Its first line has
`level` and `card`. A request has `request`, `fd`, `result` and, in hexadecimal, `before`, `after`
and up to 4,096 bytes of `parameters`. The end of a step has `step`, `named` (whether calls gave the
size of all that is held), `listed` (NVML's bytes) and `lost` (what the card has lost).
"""
