"""Write docs/reference from the source: `make docs`."""

from __future__ import annotations

import ast
import importlib
import inspect
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import GenericAlias, SimpleNamespace
from typing import Any, get_args, get_type_hints

import click
import yaml

from hamipy import kubectl, pytest_plugin
from hamipy.cli import COMMANDS, cli
from hamipy.coordinator import metrics
from hamipy.probe import list_checks, schema
from hamipy.queues import launch, submit
from hamipy.queues.manifests import bundle, documents, pods, table, workloads
from hamipy.sim.settings import RetiredSettings
from hamipy.views import run_report

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs/reference"
SETTINGS = ROOT / "csrc/sim/settings.h"
HEADER = "<!-- Generated from the source by `make docs`. -->"
Blocks = Iterator[str]


def _prose(text: str) -> str:
    """One line from a comment's or a docstring's several, safe in a table."""
    return " ".join(re.sub(r"\n *(\*|#) ", " ", text).split()).replace("|", r"\|")


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(_prose(str(cell)) for cell in line)} |" for line in lines)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _help(command: click.Command) -> Blocks:
    for part in inspect.cleandoc(command.help or "").split("\n\n"):
        yield f"```{part[1:]}\n```" if part.startswith("\b") else _prose(part)


def _option(option: click.Option, context: click.Context) -> tuple[str, str]:
    value = "" if option.is_flag else f" {option.make_metavar(context)}"
    default = f" Default: `{option.default}`." if option.show_default else ""
    return f"`{', '.join(option.opts + option.secondary_opts)}{value}`", f"{option.help}{default}"


def commands() -> Blocks:
    yield "# Commands"
    yield from _help(cli)
    yield _table(("Command", "What it does"), ((f"[{n}](#{n})", s) for n, s in COMMANDS.items()))
    for name in COMMANDS:
        command = cli.get_command(click.Context(cli), name)
        assert command
        context = click.Context(command)
        yield f"## {name}"
        yield f"`hamipy {name} {' '.join(command.collect_usage_pieces(context))}`"
        yield from _help(command)
        if options := [p for p in command.params if isinstance(p, click.Option) and not p.hidden]:
            yield _table(("Option", "Meaning"), (_option(one, context) for one in options))
    yield "## kubectl hamipy"
    yield inspect.cleandoc(kubectl.__doc__ or "")
    yield _table(("Command", "What it does"), ((f"`{n}`", s) for n, s in kubectl.VERBS.items()))
    yield "## pytest"
    rows = []

    def add(name: str, *, help: str, metavar: str = "", **_: object) -> None:
        rows.append((f"`{f'{name} {metavar}'.strip()}`", help % ()))

    parser: Any = SimpleNamespace(getgroup=lambda *_: SimpleNamespace(addoption=add))
    pytest_plugin.pytest_addoption(parser)
    yield _table(("Option", "Meaning"), rows)


def _variables(*patterns: str) -> str:
    """A variable is described where it is read, by a comment that starts `Variable NAME: `."""
    comment = r"(?s)/\* Variable ([^:]+): (.*?) \*/|# Variable ([^:]+): ([^\n]*(?:\n *# [^\n]*)*)"
    text = "".join(path.read_text() for one in patterns for path in sorted(ROOT.glob(one)))
    found = (filter(None, groups) for groups in re.findall(comment, text))
    return _table(("Variable", "Meaning"), ((_code(n.split(", ")), text) for n, text in found))


def _settings(text: str) -> Iterator[tuple[str, str, str]]:
    for comment, kind, inside in re.findall(r"(?s)/\* ([^\\]*?) \*/ \\\s+(\w+)\((.*?)\)\s", text):
        words = [word.strip('"') for word in inside.split(", ")]
        name, default = words[1:4:2] if kind == "NUMBER" else words
        if defined := re.search(rf"enum {{ {re.escape(default)} = (\d+)", SETTINGS.read_text()):
            default = defined[1]
        yield f"`HAMIPY_SIM_{name.upper()}`", default.partition("|")[0], comment


def variables() -> Blocks:
    yield "# Variables"
    yield "[Which limits apply](../limits.md) says how values are written, and which setting wins."
    yield "## The library"
    yield _variables("csrc/slice/*.c", "csrc/shim/**/*.c")
    yield "## The commands"
    yield _variables("hamipy/**/*.py")
    yield "## The simulator"
    yield _variables("csrc/sim/*.c")
    yield "In Python, the setting `HAMIPY_SIM_NAME` is the keyword `name`. A flag is 0 or 1."
    _, machine, process = re.split(r"#define SIM_\w+_SETTINGS", SETTINGS.read_text())
    for title, part in (("Fixed when the machine is made", machine), ("For each process", process)):
        yield _table((title, "Default", "Meaning"), _settings(part))
    yield f"These are accepted, and have no effect: {_code(RetiredSettings.__annotations__)}."


def metric_names() -> Blocks:
    yield "# Metrics"
    yield inspect.cleandoc(metrics.__doc__ or "")
    state = metrics.NodeState(0, ())
    current = {family.name for family in metrics.families(state)}
    rows: dict[bool, list[tuple[str, ...]]] = {True: [], False: []}
    for family in metrics.families(state, legacy=True):
        name = family.name + "_total" * (family.type == "counter")
        rows[family.name in current].append((f"`{name}`", family.type, family.documentation))
    yield _table(("Name", "Type", "Meaning"), sorted(rows[True]))
    yield _table(("With `--legacy-metrics`", "Type", "Meaning"), rows[False])


def _records(hint: Any) -> Iterator[type]:
    """The classes with described fields that a type is made of, outermost first."""
    fields = (
        get_type_hints(hint) if type(hint) is not GenericAlias and isinstance(hint, type) else {}
    )
    if fields:
        yield hint
    for inner in (*get_args(hint), *fields.values()):
        yield from _records(inner)


def _json(top: type) -> Blocks:
    for record in dict.fromkeys(_records(top)):
        rows = []
        for name, hint in get_type_hints(record, include_extras=True).items():
            note, inner = get_args(hint)[-1], next(_records(get_args(hint)[0]), None)
            see = f" See {inner.__name__}." if inner else ""
            rows.append((f"`{name}`", getattr(note, "description", note) + see))
        yield f"**{record.__name__}.** {_prose(record.__doc__ or '')}"
        yield _table(("Key", "Meaning"), rows)


def _comment(path: str, start: str) -> Blocks:
    """The C comment that starts with these words."""
    text = (ROOT / path).read_text().partition(f"/* {start}")[2].partition(" */")[0]
    yield start + re.sub(r"\n \* ?", "\n", text)


def _layout() -> str:
    body = (ROOT / "csrc/slice/layout.h").read_text().partition("struct cache {")[2]
    members = re.findall(r"(?s)/\* (.*?) \*/\n[^;]*?(\w+)(?:\[.*?\])?;", body.partition("};")[0])
    prints = "".join(f'printf("%zu ", offsetof(struct cache, {name}));' for _, name in members)
    source = f'#include <stdio.h>\n#include "slice/layout.h"\nint main(void) {{ {prints} }}'
    with tempfile.TemporaryDirectory() as folder:
        build = ["cc", "-D_GNU_SOURCE", f"-I{ROOT}/csrc", "-xc", "-", "-o", f"{folder}/offsets"]
        subprocess.run(build, input=source, text=True, check=True)
        offsets = subprocess.check_output([f"{folder}/offsets"], text=True).split()
    rows = ((f"{int(at):,}", text) for at, (text, _) in zip(offsets, members, strict=True))
    return _table(("Offset", "Content"), rows)


def formats() -> Blocks:
    yield "# Formats"
    yield "Sizes are bytes, and a limit of 0 is none. Keys may be added, so ignore unknown ones."
    yield "## The report of run"
    yield from _json(run_report.RunReport)
    yield "## The report of probe"
    yield from _json(schema.Document)
    yield from _json(schema.Comparison)
    yield "## The cache file"
    yield from _comment("csrc/slice/layout.h", "The cache file is")
    yield _layout()
    yield "## A node's modes"
    yield from _comment("csrc/slice/orders.c", "The node's orders")


def manifests() -> Blocks:
    yield "# Manifest fields"
    yield (
        "[Queues](../queues.md#what-a-manifest-means) says what the honoured fields mean here. An "
        "ignored field gets a notice, and a field that is not listed is refused. A file is YAML or "
        f"JSON of up to {documents.MAX_BYTES >> 20} MiB, nested up to {documents.MAX_DEPTH} deep, "
        f"with up to {documents.MAX_VALUES:,} values and {documents.MAX_EXPANDED_BYTES >> 20} MiB "
        f"once its aliases are expanded. One `apply` takes up to {bundle.MAX_OBJECTS:,} objects "
        f"and {bundle.MAX_PODS:,} pods, a job {workloads.MAX_PODS:,} pods, and a pod "
        f"{pods.MAX_CONTAINERS} containers. Once `$(NAME)` is expanded, one value may have "
        f"{launch.MAX_TEXT >> 10} KiB, a container {launch.MAX_TEXT >> 16} MiB, and one `apply` "
        f"{submit.MAX_EXPANSION >> 20} MiB."
    )
    rows = []
    for part, entries in yaml.safe_load(
        Path(table.__file__).with_suffix(".yaml").read_text()
    ).items():
        like = [f"All of {entries['like']}."] if "like" in entries else []
        cells = []
        for verdict in ("honoured", "harmless", "refused"):
            lines = (line.partition(" | ") for line in entries.get(verdict, ()))
            cells.append(
                [
                    _code(word.partition(":")[0] for word in names.split()) + f": {why}" * bool(why)
                    for names, _, why in lines
                ]
            )
        rows.append((part, *("<br>".join(cell) for cell in (like + cells[0], *cells[1:]))))
    yield _table(("In", "Honoured", "Ignored", "Refused"), rows)


def checks() -> Blocks:
    yield "# The probe's checks"
    yield "[How the probe judges](../probe.md) gives the method and the tolerances."
    rows = ((f"`{one.name}`", "yes" * one.quick, one.summary) for one in list_checks())
    yield _table(("Check", "In `--quick`", "It passes if"), rows)


def _outline(node: ast.stmt) -> ast.stmt:
    """A definition with only its signatures, its public fields and their docstrings."""
    if isinstance(node, ast.FunctionDef):
        node.body = node.body[:1] if ast.get_docstring(node) else [ast.Expr(ast.Constant(...))]
    elif isinstance(node, ast.ClassDef):
        node.decorator_list = []
        node.body = [_outline(one) for one in node.body if _is_public(one)]
    return node


def _is_public(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == "__init__" or not node.name.startswith("_")
    return isinstance(node, ast.AnnAssign | ast.Expr)


def python() -> Blocks:
    yield "# Python"
    for name in ("hamipy", "hamipy.slice", "hamipy.probe", "hamipy.sim"):
        module = importlib.import_module(name)
        sources = (inspect.getsource(getattr(module, one)) for one in module.__all__)
        outlines = (ast.unparse(_outline(ast.parse(source).body[0])) for source in sources)
        yield f"## {name}"
        yield inspect.cleandoc(module.__doc__ or "")
        yield "```python\n" + "\n\n\n".join(outlines) + "\n```"


def render() -> dict[Path, str]:
    pages = {
        page.__name__: page for page in (commands, variables, formats, manifests, checks, python)
    }
    pages["metrics"] = metric_names
    return {
        FOLDER / f"{name}.md": "\n\n".join([HEADER, *page()]) + "\n" for name, page in pages.items()
    }


if __name__ == "__main__":
    for file, content in render().items():
        file.write_text(content)
