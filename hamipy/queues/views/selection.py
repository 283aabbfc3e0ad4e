"""kubectl's ways of naming objects: `TYPE[,TYPE] [NAME...]`, `TYPE/NAME...`, `-n` and `-l`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hamipy.queues.model import QueueError
from hamipy.queues.resources import suggestion
from hamipy.queues.views.objects import Item, Snapshot

_SHORT_NAMES = {
    "Node": "no",
    "Queue": "q",
    "Job": "vcjob vcjobs vj",
    "Deployment": "deploy",
    "PodGroup": "pg",
    "Pod": "po",
    "Event": "ev",
    "ResourceClaim": "",
    "ResourceClaimTemplate": "",
    "PriorityClass": "pc priorityclasses",
}
_KINDS = {
    word: kind
    for kind, short in _SHORT_NAMES.items()
    for word in (kind.lower(), f"{kind.lower()}s", *short.split())
}
_KEY = r"\s*([\w./-]+)\s*"
_TERMS = (
    re.compile(rf"{_KEY}(==?|!=)\s*([\w.-]*)\s*"),
    re.compile(rf"{_KEY}\s(in|notin)\s*\(([\w.,\s-]*)\)\s*"),
)
Labels = Mapping[str, str]


class NotFound(QueueError):
    exit_code = 1


@dataclass(frozen=True, slots=True)
class Query:
    targets: tuple[tuple[str, str], ...]
    """Kinds and names; an empty name stands for all."""
    namespace: str | None
    """None for all."""
    matches: Callable[[Labels], bool]

    @property
    def is_named(self) -> bool:
        return all(name for _, name in self.targets)

    def find(self, snapshot: Snapshot, *, missing_ok: bool = False) -> list[Item]:
        found = []
        listed: dict[tuple[str, str], list[Item]] = {}
        for kind in {kind for kind, _ in self.targets}:
            for item in snapshot.items(kind):
                if self.namespace in (None, item.namespace or self.namespace):
                    for name in {"", *_names(item)}:
                        listed.setdefault((kind, name), []).append(item)
        for kind, name in self.targets:
            items = listed.get((kind, name), [])
            if name and not items and not missing_ok and kind != "Event":
                hint = suggestion(name, (item.name for item in listed.get((kind, ""), ())))
                raise NotFound(f"{kind.lower()} {name[:70]!r} not found{hint}")
            found += [i for i in items if self.matches(i.body["metadata"].get("labels", {}))]
        return found


def _names(item: Item) -> tuple[str, ...]:
    """A group also answers to its job's name, and an event to its object's."""
    if item.kind == "Event":
        return item.name, item.body["involvedObject"]["name"]
    return (item.name, item.job.name) if item.kind == "PodGroup" and item.job else (item.name,)


def parse_query(words: Sequence[str], namespace: str | None, selector: str = "") -> Query:
    if not words:
        raise QueueError("name a type, such as job, pod, queue or node")
    if "/" in words[0]:
        pairs = [word.partition("/")[::2] for word in words]
        if not all(name for _, name in pairs):
            raise QueueError("give either TYPE NAME... or TYPE/NAME..., not both")
    else:
        types = ["job", "deployment", "pod"] if words[0] == "all" else words[0].split(",")
        if "" in words:
            raise QueueError("a name is empty")
        pairs = [(word, name) for word in types for name in words[1:] or [""]]
    targets = dict.fromkeys((_kind(word), name) for word, name in pairs)
    return Query(tuple(targets), namespace, _parse_selector(selector))


def _kind(word: str) -> str:
    plain = word.lower().partition(".")[0]
    if plain not in _KINDS:
        hint = suggestion(plain, _KINDS) or f"; there are {', '.join(_SHORT_NAMES).lower()}"
        raise QueueError(f"unknown type {word[:60]!r}{hint}")
    return _KINDS[plain]


def _parse_selector(selector: str) -> Callable[[Labels], bool]:
    tests = [_parse_term(term) for term in re.split(r",(?![^()]*\))", selector) if selector]
    return lambda labels: all(test(labels) for test in tests)


def _parse_term(term: str) -> Callable[[Labels], bool]:
    if bare := re.fullmatch(rf"\s*(!?){_KEY}", term):
        return lambda labels: (bare[2] in labels) != bool(bare[1])
    for pattern in _TERMS:
        if match := pattern.fullmatch(term):
            key, values = match[1], {value.strip() for value in match[3].split(",")}
            negated = match[2] in ("!=", "notin")
            return lambda labels: (labels.get(key) in values) != negated
    raise QueueError(f"cannot read the selector {term[:60]!r}; write key=value or key in (a,b)")


def follow_path(body: Any, expression: str) -> Any:
    """The plain part of JSONPath: `{.status.conditions[0].type}`, with `\\.` for a dot in a key."""
    path = expression.strip("'\"").removeprefix("{").removesuffix("}")
    step = r"\.((?:\\\.|[\w/-])+)|\[(\d{1,6})\]"
    if not re.fullmatch(f"(?:{step})+", path):
        raise QueueError(
            f"only plain paths such as {{.status.phase}} work, not {expression[:60]!r}"
        )
    for key, index in re.findall(step, path):
        try:
            body = body[key.replace("\\.", ".") if key else int(index)]
        except (LookupError, TypeError):
            return None
    return body
