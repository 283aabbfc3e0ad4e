"""The Python API: names, signatures, attributes and their types."""

import collections.abc
import dataclasses
import importlib
import inspect
import types
import typing

from typing_extensions import Self, Unpack

from hamipy import CommandError, GpuSlice
from hamipy.slice import CacheFile

MODULES = ("hamipy", "hamipy.probe", "hamipy.sim", "hamipy.slice")
# How a check runs is the probe's own affair.
ONLY = {"hamipy.probe.Check": ("name", "group", "summary")}
PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__")
_ONLY_FOR_TYPE_CHECKERS = {"Self": Self, "Unpack": Unpack, "GpuSlice": GpuSlice}


def _hints(thing):
    return typing.get_type_hints(thing, localns=_ONLY_FOR_TYPE_CHECKERS)


def _alternatives(hint):
    """A union's members, spelt alike in every version of Python and whatever alias names them."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [name for part in parts for name in _alternatives(part)]
    if origin is typing.Literal:
        return [repr(part) for part in parts]
    if hint in (None, type(None), ...):
        return ["..." if hint is ... else "None"]
    name = getattr(origin or hint, "__name__", None) or str(hint).rpartition(".")[2]
    if origin is collections.abc.Callable:
        return [f"Callable to {_spell(parts[-1])}"]
    return [f"{name}[{', '.join(map(_spell, parts))}]" if parts else name]


def _spell(hint):
    return " or ".join(sorted(_alternatives(hint)))


def _gives(hint):
    """A new word in a set of words is an addition. Any other new type is not."""
    if typing.get_origin(hint) is typing.Literal:
        return [f"may give {word}" for word in _alternatives(hint)]
    return [f"gives {_spell(hint)}"]


def describe_function(name, function, hints=None):
    hints = _hints(function) if hints is None else hints
    found = {name: _gives(hints["return"]) if "return" in hints else []}
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(parameters, 1):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            found[name].append(f"takes more {'key' * (p.kind is p.VAR_KEYWORD)}words")
            continue
        facts = [f"accepts {one}" for one in _alternatives(hints.get(p.name, typing.Any))]
        facts += [f"is argument {place}"] * (p.kind is not p.KEYWORD_ONLY)
        facts += ["is a keyword"] * (p.kind is not p.POSITIONAL_ONLY)
        if p.default is p.empty:
            found[name].append(f"needs {p.name}")
        elif isinstance(p.default, int | float | str | tuple | None):
            facts.append(f"defaults to {p.default!r}")
        found[f"{name}({p.name})"] = facts
    return found


def _ours(hint):
    """The package's classes that occur in a type."""
    if inspect.isclass(hint) and hint.__module__.startswith("hamipy."):
        return [hint]
    return [found for part in typing.get_args(hint) for found in _ours(part)]


def _members(name, kind):
    """(name, type) of each attribute and property, and (name, function) of each method."""
    fields = _hints(kind)
    for member in ONLY.get(name) or sorted({*dir(kind), *fields}):
        if member.startswith("_") and member not in PROTOCOLS:
            continue
        value = getattr(kind, member, None)
        if member in fields:
            yield member, fields[member]
        elif isinstance(value, property):
            yield member, _hints(value.fget)["return"]
        elif inspect.isfunction(value) or inspect.ismethod(value):
            yield member, value


def describe_class(name, kind, public=()):
    """A class that is not `public` but is handed out is described where users come upon it."""
    bases = (base for base in kind.__mro__[1:-1] if base in public or not _ours(base))
    found = {name: [f"is a {base.__name__}" for base in bases]}
    if typing.is_typeddict(kind):  # The simulator's settings are tried one by one elsewhere.
        return found
    if kind in public and name not in ONLY:
        is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
        if is_record or inspect.isfunction(kind.__init__):
            hints = _hints(kind if is_record else kind.__init__)
            made = describe_function(name, kind, {k: v for k, v in hints.items() if k != "return"})
            found = made | {name: found[name] + made[name]}
    for member, value in _members(name, kind):
        path = f"{name}.{member}"
        if member in PROTOCOLS:
            found[path] = []
            continue
        if inspect.isroutine(value):
            found |= describe_function(path, value)
            value = _hints(value).get("return")
        else:
            found[path] = _gives(value)
        for inner in (one for one in _ours(value) if one not in public and one is not kind):
            found |= describe_class(f"{path}:{inner.__name__}", inner, public)
    return found


def _instance_attributes(lab, public):
    gpu = GpuSlice("1g", environment=lab.bare(HAMIPY_HOME=lab.folder / "home").environment())
    with gpu.open() as made, CacheFile(made.cache) as file:
        instances = {"hamipy.Slice": made, "hamipy.slice.CacheFile": file}
        instances["hamipy.sim.Simulator"] = lab.sim
        instances["hamipy.CommandError"] = CommandError("failed", gpu.run("true"))
    found = {}
    for name, instance in instances.items():
        for member, value in vars(instance).items():
            if not member.startswith("_"):
                found[f"{name}.{member}"] = [f"gives {type(value).__name__}"]
                inner = type(value[0] if isinstance(value, list) else value)
                if _ours(inner) and inner not in public:
                    found |= describe_class(f"{name}.{member}:{inner.__name__}", inner, public)
    return found


def describe(lab):
    modules = map(importlib.import_module, MODULES)
    things = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    public = list(things.values())
    found = _instance_attributes(lab, public)
    for name, thing in things.items():
        if inspect.isclass(thing):
            found |= describe_class(name, thing, public)
        else:
            found |= describe_function(name, thing) if callable(thing) else {name: []}
    return found
