"""The manual's links, its generated pages, and the rules by which guides are followed."""

import re

import pytest

from release import reference
from tests.docs.walk import GUIDES, Walk, matches
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def sources(*folders):
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return "".join(path.read_text() for path in files if path.suffix in (".py", ".c", ".h"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def test_the_reference_is_what_the_source_gives():
    rendered = reference.render()
    assert set(rendered) == set(reference.FOLDER.iterdir())
    stale = [path.name for path, text in rendered.items() if path.read_text() != text]
    assert not stale, "run `make docs`"


def test_every_variable_and_option_is_explained():
    used = set(re.findall(r'"(HAMIPY_[A-Z_]*[A-Z])"', sources("hamipy", "csrc")))
    listed = set(re.findall(r"`(\w+)`", (reference.FOLDER / "variables.md").read_text()))
    assert "HAMIPY_HOME" in used
    assert used - listed == set()
    assert "| None" not in (reference.FOLDER / "commands.md").read_text()


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
            linked |= {target} if page == PAGES[0] else set()
    assert set(PAGES[1:]) - linked == set()
    named = re.findall(r"docs/[\w/-]+\.md", sources("hamipy", "csrc", "tests", "benchmarks"))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_a_guide_has_no_command_that_is_not_run():
    kinds = {
        kind for page in GUIDES.iterdir() for kind in re.findall(r"```(\w+)", page.read_text())
    }
    assert kinds == {"console", "python", "yaml"}


@pytest.mark.parametrize(
    ("shown", "seen", "expected"),
    [
        ("Took 200 MiB\nin 0.5 s (pid 7)", "Took 200 MiB in 12.25 s  (pid 4126)\n", True),
        ("first\n...\nlast", "first\nsecond\nlast", True),
        ("Took 200 MiB", "Took 300 MiB", False),
        ("first", "first\nsecond", False),
        ("", "a warning", False),
    ],
)
def test_what_counts_as_the_same_output(shown, seen, expected):
    assert bool(matches(shown, seen)) == expected


@pytest.mark.parametrize("block", ["$ echo yes\nno\n", "$ false\n", "$ false\n$ echo $?\n2\n"])
def test_a_wrong_page_fails(tmp_path, block):
    (page := tmp_path / "page.md").write_text(f"```console\n{block}```\n")
    with (
        Walk(page, tmp_path, {"PATH": "/bin"}) as walk,
        pytest.raises(AssertionError, match="exits"),
    ):
        walk.follow()
