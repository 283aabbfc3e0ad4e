"""Record this commit as a release: `python -m tests.compat.record`, after `make build`."""

import gzip
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.compat import releases, stored_cache, stored_queues
from tests.compat.surfaces import SURFACES
from tests.support import ROOT, Lab, isolation


def git(*words):
    return subprocess.check_output(["git", "-C", ROOT, *words], text=True)


def record(release, scratch):
    def new_lab():
        return Lab(Path(tempfile.mkdtemp(dir=scratch)))

    for name, describe in SURFACES.items():
        with new_lab() as lab:
            releases.write(release, name, describe(lab))
    with new_lab() as lab:
        stored_cache.write(lab, release)
        content = stored_cache.read(lab, stored_cache.unpack(lab, release))
        releases.write(release, "cache-content", content)
    with new_lab() as lab:
        stored_queues.write(lab, release)
        content = stored_queues.read(stored_queues.unpack(lab, release))
        releases.write(release, "queues-content", content)
    (release / "commit").write_text(git("rev-parse", "HEAD"))


def refuse_private_names(release, scratch):
    names = [str(name).encode() for name in (scratch, ROOT, sys.prefix, socket.gethostname())]
    for path in filter(Path.is_file, release.rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for name in (name for name in names if re.search(re.escape(name) + rb"\b", content)):
            sys.exit(f"{path.name} would hold {name.decode()}, which is this machine's")


def main():
    release = releases.HERE / version("hamipy")
    if release.exists():
        sys.exit(f"{release.name} is recorded already, and a record never changes")
    if git("status", "--porcelain", "hamipy", "csrc"):
        sys.exit("commit the changes first: a record names the commit that it was made from")
    isolation.leave_slice()
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, "record")).mkdir()
        record(draft, scratch)
        refuse_private_names(draft, scratch)
        shutil.move(draft, release)
    print(f"recorded {release.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
