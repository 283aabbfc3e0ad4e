"""Break a copy of the library in one place at a time, and see that a test notices."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from tests.faults import variant


def first_failure(folder, case):
    """The test that fails with this break, or None."""
    source = folder / "csrc" / case["file"]
    original = source.read_text()
    if original.count(case["old"]) != 1:
        sys.exit(f"{case['file']} must have {case['old']!r} exactly once: update breaks.yaml")
    source.write_text(original.replace(case["old"], case["new"]))
    library = variant.build(folder, "-O0 -g0 -w", folder / "csrc")
    source.write_text(original)
    result = variant.run_tests(library, "-x", "-rf", f"tests/{case['tests']}", "-k", case["only"])
    if result.returncode not in (0, 1):
        sys.exit(result.stdout + result.stderr)
    failed = re.search(r"^FAILED (\S+)", result.stdout, re.MULTILINE)
    return failed and failed[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the breaks' names")
    pattern = parser.parse_args().only
    cases = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    missed = 0
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(variant.ROOT / "csrc", Path(name, "csrc"))
        for case in (case for case in cases if re.search(pattern, case["name"])):
            failure = first_failure(Path(name), case)
            print(f"{case['name']}: {failure or 'NO TEST FAILED'}", flush=True)
            missed += not failure
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
