"""The records of the releases, and what counts as breaking one.

A record is a folder named for its release. Each YAML file in it maps subjects, such as a flag or a
JSON key, to facts about them. A later commit may add subjects and facts, and may lose none. A fact
that begins with "needs" is a demand on the user, so the rule for it is the reverse.
"""

from pathlib import Path

import pytest
import yaml

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/commit"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(release, name):
    return yaml.safe_load((release / f"{name}.yaml").read_bytes())


def write(release, name, content):
    text = yaml.safe_dump(content, default_flow_style=None, width=10**6, allow_unicode=True)
    (release / f"{name}.yaml").write_text(text, encoding="utf-8")


def breaks(recorded, present):
    """One sentence for each way in which a user of `recorded` would be let down by `present`."""
    found = [f"{subject} is gone" for subject in recorded if subject not in present]
    for subject in recorded.keys() & present.keys():
        old, new = recorded[subject], present[subject]
        added = [fact for fact in new if fact not in old]
        instead = f" (now: {', '.join(added)})" if added else ""
        lost = (fact for fact in old if fact not in new and not fact.startswith("needs "))
        found += [f"{subject} no longer {fact}{instead}" for fact in lost]
        found += [f"{subject} now {fact}" for fact in added if fact.startswith("needs ")]
    return sorted(found)


def losses(recorded, present, path=""):
    """One sentence for each value of a JSON document that has gone or changed. Keys may be new."""
    if isinstance(recorded, dict) and isinstance(present, dict):
        found = [f"{path}.{key} is gone" for key in recorded if key not in present]
        parts = [(f".{key}", recorded[key], present[key]) for key in recorded if key in present]
    elif isinstance(recorded, list) and isinstance(present, list):
        if len(recorded) != len(present):
            return [f"{path} had {len(recorded)} items, and has {len(present)}"]
        pairs = enumerate(zip(recorded, present, strict=True))
        found, parts = [], [(f"[{n}]", old, new) for n, (old, new) in pairs]
    else:
        same = type(recorded) is type(present) and recorded == present
        return [] if same else [f"{path} was {recorded!r}, and is {present!r}"]
    return found + [loss for step, old, new in parts for loss in losses(old, new, path + step)]
