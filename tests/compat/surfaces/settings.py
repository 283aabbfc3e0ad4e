"""The simulator's settings: the values that each name accepts, as a keyword and as a variable.

What a setting does follows the real driver, and so is not recorded.
"""

import typing
from ast import literal_eval

from hamipy.sim import Settings, Simulator
from tests.compat import releases

NUMBERS = (0, 1, 2.5, 64, 1024, 4096, 11000, 99000)


def _candidates(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    if hint in (int, float):
        return [number for number in NUMBERS if isinstance(number, int | hint)]
    return (False, True) if hint is bool else ([0],)


def _works(attempt, *arguments, **settings):
    try:
        attempt(*arguments, **settings)
    except (TypeError, ValueError):
        return False
    return True


def _tried():
    """Today's values, and those of the releases, whose names may be accepted but not declared."""
    values = {name: [*_candidates(hint)] for name, hint in typing.get_type_hints(Settings).items()}
    for release in releases.RELEASES:
        for subject, facts in releases.read(release, "sim-settings").items():
            known = values.setdefault(subject.removeprefix("HAMIPY_SIM_").lower(), [])
            spelt = (fact.removeprefix("accepts ") for fact in facts if fact.startswith("accepts "))
            known += [value for value in map(literal_eval, spelt) if value not in known]
    return values


def describe(lab):
    found = {}
    for name, values in _tried().items():
        machine = lab.new_path("machine")
        good = [v for v in values if _works(_make_and_remove, machine, **{name: v})]
        if not good:
            continue
        variable = f"HAMIPY_SIM_{name.upper()}"
        found[name] = [f"accepts {value!r}" for value in good]
        if all(_works(lab.sim.env_with, **{name: value}) for value in good):
            found[name].append("may differ between processes")
        found[variable] = [f"accepts {v!r}" for v in good if _starts(lab, variable, v)]
    return found


def _make_and_remove(folder, **settings):
    Simulator(folder, **settings).path.unlink()


def _starts(lab, variable, value):
    text = value[0] if isinstance(value, list) else int(value) if isinstance(value, bool) else value
    state = lab.new_path("state")
    process = lab.bare(HAMIPY_SIM_STATE=state, **{variable: text}).process()
    code = process.call("cuInit", 0)
    process.close()
    state.unlink(missing_ok=True)
    return code == 0
