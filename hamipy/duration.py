import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,9}(?:\.\d+)?)(ms|[smhd]|$)"


def duration(text: str) -> float:
    """Seconds, from `90`, `90s` or `1h30m`. It serves as the type of an option."""
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration, such as 90s, 10m or 1h30m")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in re.findall(_PART, text))
