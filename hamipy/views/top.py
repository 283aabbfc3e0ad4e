"""One frame of `hamipy top`."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from hamipy.views.model import CardView, NodeCard, NodeView, SliceView
from hamipy.views.table import card_title, cores_text, granted_text, memory_text, tenant_text
from hamipy.views.text import count, duration, fit, mib, percent, printable, size, wrap
from hamipy.views.why import explain

_HISTORY = 500
_LABEL = 9
_FIGURES = 22
_FAILURES_SHOWN = 3
_STATE_STYLES = {
    "throttled": "bold yellow",
    "paused": "bold red",
    "cap off": "yellow",
    "parked": "cyan",
}
_KINDS = ("contexts", "allocations", "pools", "graphs", "other")


class Glyphs(NamedTuple):
    full: str
    empty: str
    mark: str
    rule: str
    levels: str


UNICODE = Glyphs("█", "░", "┃", "─", "▁▂▃▄▅▆▇█")
ASCII = Glyphs("#", ".", "|", "-", "_.:-=+*#")


def _share(part: int | None, whole: int | None) -> float:
    return min(part / whole, 1) if part and whole else 0


def _heat(share: float) -> str:
    return "red" if share >= 0.9 else "yellow" if share >= 0.75 else "green"


def _cap(card: CardView) -> int:
    applies = card.cores and card.throttle not in ("cap off", "cap lifted")
    return card.cores_lent or card.cores if applies else 100


class Screen:
    """Draws views, and remembers them for the history."""

    def __init__(self, glyphs: Glyphs) -> None:
        self._glyphs = glyphs
        self._history: dict[tuple[str, str], deque[float]] = defaultdict(
            lambda: deque(maxlen=_HISTORY)
        )
        self._width = 80

    def record(self, view: SliceView | NodeView) -> None:
        """History is each card's use, as a share of what it may have."""
        for card in view.cards:
            whole = card.info if isinstance(card, NodeCard) else card
            cap = 100 if isinstance(card, NodeCard) else _cap(card)
            self._history[card.info.uuid, "memory"].append(_share(whole.used, whole.total))
            self._history[card.info.uuid, "time"].append(_share(whole.utilization, cap))

    def draw(self, view: SliceView | NodeView, width: int, height: int | None) -> list[Text]:
        """The lines of a frame. Where the whole does not fit `height`, cards get a line each."""
        self._width = max(width, 50)
        for compact in (False, True):
            lines = list(self._frame(view, compact))
            if height is None or len(lines) <= height:
                break
        if self._glyphs is ASCII:
            for line in lines:
                line.plain = line.plain.encode("ascii", "replace").decode()
        return lines

    def _frame(self, view: SliceView | NodeView, compact: bool) -> Iterator[Text]:
        title = Text.assemble(
            ("hamipy top", "bold"), ("  simulated driver" * view.simulated, "cyan")
        )
        yield title + time.strftime("%H:%M:%S").rjust(self._width - len(title))
        if isinstance(view, NodeView):
            for card in view.cards:
                yield from self._node_card(card, compact)
        else:
            yield from self._compact(view.cards) if compact else self._cards(view.cards)
            yield from self._failures(view.cards)
            yield from self._processes(view.cards)
        for note in view.notes:
            yield from (Text(line, "yellow") for line in wrap(note).splitlines())

    def _heading(self, title: str) -> Text:
        rule, title = self._glyphs.rule, printable(title)
        rest = rule * (self._width - len(title) - 4)
        return Text.assemble((rule * 2, "dim"), (f" {title} ", "bold"), (rest, "dim"))

    def _bar(self, share: float, width: int, style: str, mark: float = 1) -> Text:
        cells = [(self._glyphs.empty, "dim")] * width
        filled = max(round(share * width), share > 0)
        cells[:filled] = [(self._glyphs.full, style)] * filled
        if mark < 1:
            cells[min(round(mark * width), width - 1)] = (self._glyphs.mark, "bold")
        return Text.assemble(*cells)

    def _memory_bar(self, used: int | None, total: int | None, width: int) -> Text:
        return self._bar(_share(used, total), width, _heat(_share(used, total)))

    def _time_bar(self, card: CardView, width: int) -> Text:
        style = "yellow" if card.throttle == "throttled" else "green"
        return self._bar(_share(card.utilization, 100), width, style, _cap(card) / 100)

    def _gauge(self, label: str, bar: Text, figures: str) -> Text:
        return Text.assemble(label.ljust(_LABEL), bar, figures.rjust(_FIGURES))

    def _trend(self, uuid: str, what: str, figures: str) -> Text:
        width, levels = self._width - _LABEL - _FIGURES, self._glyphs.levels
        shares = list(self._history[uuid, what])[-width:]
        marks = "".join(levels[round(share * (len(levels) - 1))] for share in shares)
        return self._gauge(" history", Text.assemble((marks.rjust(width), "cyan")), figures)

    def _cards(self, cards: Sequence[CardView]) -> Iterator[Text]:
        width = self._width - _LABEL - _FIGURES
        for card in cards:
            kinds = zip(card.by_kind or (), _KINDS, strict=False)
            held = ", ".join(f"{name} {mib(amount)}" for amount, name in kinds if amount)
            waited = f"throttled {duration(card.throttled_seconds)}"
            yield self._heading(card_title(card.info))
            memory = self._memory_bar(card.used, card.total, width)
            yield self._gauge("Memory", memory, memory_text(card))
            yield self._trend(card.info.uuid, "memory", f"peak {mib(card.peak)}")
            yield Text(f"{' in use':<{_LABEL}}{held or 'N/A' if card.used else 'nothing'}")
            yield self._gauge("GPU time", self._time_bar(card, width), cores_text(card))
            yield self._trend(card.info.uuid, "time", waited)
            yield Text(" state".ljust(_LABEL)) + self._state(card)
            if card.parking_note:
                yield Text(" parking".ljust(_LABEL) + card.parking_note)

    def _state(self, card: CardView) -> Text:
        reason = f": {card.throttle_reason}" if card.throttle_reason else ""
        return Text.assemble((card.throttle, _STATE_STYLES.get(card.throttle, "")), reason)

    def _brief(self, name: str, width: int, card: CardView) -> Text:
        bar = max((self._width - width - 50) // 2, 0)
        return Text.assemble(
            f"{fit(name, width)} ",
            self._memory_bar(card.used, card.total, bar) if bar else "",
            f"{memory_text(card):>21} ",
            self._time_bar(card, bar) if bar else "",
            f"{cores_text(card):>12}",
            (f"{'-' if card.refusals is None else card.refusals:>4} ", "red" * bool(card.refusals)),
            (card.throttle, _STATE_STYLES.get(card.throttle, "")),
        )

    def _brief_header(self, name: str, width: int) -> Text:
        bar = max((self._width - width - 50) // 2, 0)
        return Text(
            f"{name:<{width}} {'Memory':>{bar + 21}} {'Util / Cap':>{bar + 12}} OOM State", "bold"
        )

    def _compact(self, cards: Sequence[CardView]) -> Iterator[Text]:
        yield self._brief_header("GPU", 3)
        yield from (self._brief(f"{card.info.index:>3}", 3, card) for card in cards)

    def _node_card(self, card: NodeCard, compact: bool) -> Iterator[Text]:
        info, width = card.info, self._width - _LABEL - _FIGURES
        memory, busy = f"{mib(info.used)} / {mib(info.total)}", percent(info.utilization)
        yield self._heading(card_title(info) + f"  {memory}  {busy}" * compact)
        names = 20 + max(self._width - 80, 0) // 2
        if not compact:
            yield self._gauge("Memory", self._memory_bar(info.used, info.total, width), memory)
            yield self._trend(info.uuid, "memory", "")
            bar = self._bar(_share(info.utilization, 100), width, "green")
            yield self._gauge("GPU time", bar, busy)
            yield self._trend(info.uuid, "time", "")
            yield Text(granted_text(card))
            yield from [self._brief_header("Slice", names)] if card.tenants else []
        for view, part in card.tenants:
            yield self._brief("+ " * view.nested + view.name, names, part)
            if not compact:
                yield Text(f"  {printable(tenant_text(view, part))}", "dim")

    def _failures(self, cards: Sequence[CardView]) -> Iterator[Text]:
        if all(card.refusals is None for card in cards):
            return
        yield self._heading(count(sum(card.refusals or 0 for card in cards), "refusal"))
        failures = sorted((f for card in cards for f in card.failures), key=lambda f: -f.time)
        for failure in failures[:_FAILURES_SHOWN]:
            age = duration(max(time.time() - failure.time, 0))
            what = f"{failure.name} ({failure.pid}), {failure.call} of {size(failure.request)}"
            why = explain(failure).summary
            yield Text.assemble(f"{age:>7} ago  ", (why, "red"), f": {printable(what)}")

    def _processes(self, cards: Sequence[CardView]) -> Iterator[Text]:
        listed = [(card.info.index, one) for card in cards for one in card.processes]
        yield self._heading(count(len(listed), "process"))
        if listed:
            yield Text(f"GPU {'PID':>8} {'Memory':>10} {'Util':>5}  Command", "bold")
        for index, one in sorted(listed, key=lambda entry: -(entry[1].used or 0)):
            figures = f"{index:>3} {one.pid:>8} {mib(one.used):>10} {percent(one.utilization):>5}"
            yield Text(f"{figures}  {printable(one.command)}")
