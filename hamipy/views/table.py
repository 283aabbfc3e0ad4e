"""The tables of `hamipy smi`. They are plain text, since rich would double its start-up time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hamipy.nvml import CardInfo
from hamipy.views.model import CardView, NodeCard, NodeView, SliceView
from hamipy.views.terms import audit_note
from hamipy.views.text import SIMULATED, WIDTH, count, duration, fit, mib, percent, wrap

_INSIDE = WIDTH - 4
_COLUMNS = (28, 21, 20)
_RULE = "+" + "-" * (WIDTH - 2) + "+"
_DOUBLE_RULE = "|" + "=" * (WIDTH - 2) + "|"


def _line(text: str) -> str:
    return f"| {fit(text, _INSIDE)} |"


def _row(left: str, middle: str, right: str) -> str:
    return f"| {fit(left, _COLUMNS[0])} | {middle:>{_COLUMNS[1]}} | {right:>{_COLUMNS[2]}} |"


def _column_rule(fill: str, edge: str) -> str:
    return edge + "+".join(fill * (width + 2) for width in _COLUMNS) + edge


def _banner(infos: Sequence[CardInfo], simulated: bool) -> list[str]:
    driver, cuda = (infos[0].driver_version, infos[0].cuda_version) if infos else ("", None)
    version = f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "N/A"
    left = "hamipy smi (simulated)" if simulated else "hamipy smi"
    right = f"Driver Version: {driver or 'N/A'}   CUDA Version: {version}"
    return [_RULE, _line(left + right.rjust(_INSIDE - len(left)))]


def memory_text(card: CardView) -> str:
    return f"{'~' * card.estimated}{mib(card.used)} / {mib(card.total)}"


def cores_text(card: CardView) -> str:
    cap = percent(card.cores_lent or card.cores) if card.cores else "none"
    return f"{percent(card.utilization)} / {'off' if card.throttle == 'cap off' else cap}"


def card_title(info: CardInfo) -> str:
    return f"GPU {info.index}  {info.name or info.uuid}" if info.index >= 0 else info.uuid


def granted_text(card: NodeCard) -> str:
    memory, cores = card.granted
    over = ", more than it has" if memory > (card.info.total or memory) else ""
    slices = count(len(card.tenants), "slice")
    return f"{slices}; caps add up to {cores}%, limits to {mib(memory)}{over}"


def tenant_text(view: SliceView, card: CardView) -> str:
    """Whose slice it is, and what a node's operator would not expect of it."""
    idle = card.idle_seconds
    parts = [view.owner, view.enforcer if view.format != "hamipy" else ""]
    parts += [f"mode {card.modes}"] * bool(card.modes)
    if view.format:
        parts.append("no work yet" if idle is None else f"idle {duration(idle)}" * (idle > 2))
    parts += [f"{view.started_off} began in off"] * bool(view.started_off)
    return "; ".join(filter(None, [*parts, *card.moves, card.parking_note]))


def _card_rows(card: CardView) -> Iterator[str]:
    info, refusals = card.info, "N/A" if card.refusals is None else card.refusals
    yield _row(f"{info.index:>3}  {info.name or info.uuid}", memory_text(card), cores_text(card))
    yield _row(
        f"     {info.bus_id or 'N/A'}",
        f"{mib(card.peak)} {refusals:>8}",
        f"{duration(card.gpu_seconds)} {duration(card.throttled_seconds):>10}",
    )
    yield _column_rule("-", "+")


def _process_table(cards: Sequence[CardView]) -> list[str]:
    def row(card: object, pid: object, name: str, busy: str, used: str) -> str:
        return _line(f"{card:>3} {pid:>9}  {fit(name, 38)} {busy:>8} {used:>12}")

    rows = [
        row(
            card.info.index,
            one.pid,
            one.name,
            "parked" if one.parked else percent(one.utilization),
            mib(one.used),
        )
        for card in cards
        for one in card.processes
    ]
    head = [_RULE, _line("Processes:"), row("GPU", "PID", "Process name", "GPU-Util", "GPU Memory")]
    return [*head, _DOUBLE_RULE, *(rows or [_line("No running processes found")]), _RULE]


def _card_notes(card: CardView) -> Iterator[str]:
    where = f"Card {card.info.index}"
    if card.throttle in ("throttled", "paused", "cap off", "cap lifted"):
        yield f"{where}: {card.throttle}; {card.throttle_reason}."
    elif card.cores_lent:
        yield f"{where}: the coordinator has lent it time above its cap of {card.cores}%."
    if card.parking_note:
        yield f"{where}: {card.parking_note}."
    if card.moves:
        yield f"{where}: {' and '.join(card.moves)} by `hamipy set`."
    if note := audit_note(card.audit_refusals, card.audit_delay_seconds):
        yield f"{where}: {note}."
    if card.grace:
        yield f"{where}: the coordinator lets it go {mib(card.grace)} over its limit."


def _footnotes(notes: Sequence[str], simulated: bool) -> list[str]:
    return [wrap(note) for note in [*notes, *[SIMULATED] * simulated]]


def render_slice(view: SliceView) -> str:
    lines = [
        *_banner([card.info for card in view.cards], view.simulated),
        _column_rule("-", "|"),
        _row("GPU  Name", "Memory-Usage", "GPU-Util / Cap"),
        _row("     Bus-Id", "Peak  Refused", "GPU-Time  Throttled"),
        _column_rule("=", "|"),
        *([row for card in view.cards for row in _card_rows(card)] or [_line("No cards"), _RULE]),
        "",
        *_process_table(view.cards),
    ]
    notes = [note for card in view.cards for note in _card_notes(card)] + view.notes
    return "\n".join(lines + _footnotes(notes, view.simulated))


def _tenant_row(name: str, memory: str, cores: str, refused: object, state: str) -> str:
    return _line(f"{fit(name, 22)} {memory:>20} {cores:>11} {refused:>7}  {state}")


def _node_card(card: NodeCard) -> Iterator[str]:
    info = card.info
    whole = f"{mib(info.used)} / {mib(info.total)}   {percent(info.utilization):>4} busy"
    yield _RULE
    yield _line(f"{fit(card_title(info), _INSIDE - len(whole) - 1)} {whole}")
    yield _line(granted_text(card))
    if card.tenants:
        yield _line("")
        yield _tenant_row("Slice", "Memory-Usage", "Util / Cap", "Refused", "State")
        yield _DOUBLE_RULE
    for view, part in card.tenants:
        refusals = "N/A" if part.refusals is None else part.refusals
        name = "+ " * view.nested + view.name
        yield _tenant_row(name, memory_text(part), cores_text(part), refusals, part.throttle)
        yield from map(_line, wrap(tenant_text(view, part), "  ", width=_INSIDE).splitlines())


def render_node(view: NodeView) -> str:
    lines = _banner([card.info for card in view.cards], view.simulated)
    lines += [line for card in view.cards for line in _node_card(card)] or [_line("No slices")]
    nested = any(tenant.nested for card in view.cards for tenant, _ in card.tenants)
    notes = ["+ marks a slice inside another, which is charged too."] * nested + view.notes
    return "\n".join([*lines, _RULE, *_footnotes(notes, view.simulated)])
