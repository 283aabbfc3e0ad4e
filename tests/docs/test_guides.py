"""The README and the guides that need no cluster, on the simulator."""

import os

import pytest

from tests.docs.walk import GUIDES, Walk
from tests.support import ROOT


@pytest.mark.parametrize(
    "page",
    [
        ROOT / "README.md",
        *(GUIDES / f"{name}.md" for name in ("try-it", "workstation", "ci-runner")),
    ],
    ids=lambda page: page.stem,
)
def test_a_reader_sees_what_the_page_shows(page, lab):
    home = lab.folder / "home"
    unprivileged = {"sudo ": "", "-g gpu": f"-g {os.getgid()}", "/var/lib/hamipy": home}
    variables = {"PATH": os.environ["PATH"], "HAMIPY_HOME": str(home)}
    with Walk(page, lab.folder, variables, unprivileged) as walk:
        try:
            walk.follow()
        finally:
            walk.run("hamipy delete --all")
