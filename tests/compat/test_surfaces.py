"""Programs written against a release keep working."""

import pytest

from tests.compat import releases
from tests.compat.surfaces import SURFACES


@pytest.mark.parametrize("surface", SURFACES)
def test_nothing_that_was_released_is_lost(lab, surface):
    present = SURFACES[surface](lab)
    assert releases.RELEASES
    broken = [
        f"Since {release.name}: {sentence}"
        for release in releases.RELEASES
        for sentence in releases.breaks(releases.read(release, surface), present)
    ]
    assert not broken, "\n".join(broken)
