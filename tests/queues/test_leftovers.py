"""Containers that outlive their worker."""

from hamipy.queues import leftovers

ENGINE = """
if [ "$1" = kill ]; then echo >> "$0"
elif [ "$(wc -l < "$0")" -lt 21 ]; then echo c0ffee
fi
"""


def test_a_container_that_is_slow_to_die_is_waited_for_and_named_once(tmp_path, capsys):
    kills = tmp_path / "kills"
    kills.touch()
    leftovers.stop_containers(["sh", "-c", ENGINE, str(kills)], "hamipy.pod=x-0", None)
    assert len(kills.read_text()) == 21
    assert capsys.readouterr().err.count("to stop c0ffee") == 1
