"""The last words of `hamipy run --report`."""

from __future__ import annotations

from hamipy.slice.usage import CardUsage, Usage
from hamipy.views.terms import audit_note
from hamipy.views.text import MIB, count, duration, size, wrap


def _line(label: str, text: str) -> str:
    return wrap(text, " " * 16, first=f"  {label:<14}")


def _card_lines(card: CardUsage, seconds: float) -> list[str]:
    limit = f"of {size(card.limit)}" if card.limit else "with no limit"
    share = f"{100 * card.gpu_seconds / max(seconds, 1e-9):.0f}% of {duration(seconds)}"
    cap = f"by the cap of {card.cores}%" if card.cores else "with no cap"
    enough = f"--memory {card.enough_memory // MIB}m" if card.enough_memory else "no memory"
    if card.is_lower_bound:
        enough = f"at least {enough}: an allocation failed, and more may have followed it"
    lines = [
        _line("Peak memory", f"{size(card.peak_memory)} {limit}"),
        _line("Refusals", f"{card.refusals}{'; `hamipy why` explains' if card.refusals else ''}"),
        _line("GPU time", f"{duration(card.gpu_seconds)}, {share}"),
        _line("Throttled", f"{duration(card.throttled_seconds)} {cap}"),
        _line("Enough", enough),
    ]
    if note := audit_note(card.audit_refusals, card.audit_delay_seconds):
        lines.append(_line("Audit", note))
    if card.took_what_it_saw:
        caution = (
            "The program asked how much memory there is and took most of it, as vLLM and JAX "
            "do. Its peak may follow the limit and not its need: try a smaller one."
        )
        lines.append(_line("Caution", caution))
    return lines


def render_report(usage: Usage) -> str:
    title = f"hamipy report{' (simulated)' if usage.simulated else ''}"
    used = [card for card in usage.cards if card.peak_memory or card.refusals]
    if not used:
        return f"{title}: {count(len(usage.cards), 'card')}, unused in {duration(usage.seconds)}"
    blocks = ([f"{title}, card {card.index}", *_card_lines(card, usage.seconds)] for card in used)
    return "\n".join(line for block in blocks for line in block)
