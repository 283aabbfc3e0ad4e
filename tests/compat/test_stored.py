"""What a release stored opens whole."""

from tests.compat import releases, stored_cache, stored_queues
from tests.compat.releases import each_release, losses
from tests.queues.build import job, using
from tests.support import MIB
from tests.support.cuda import CONTEXT, assert_room, total


@each_release
def test_the_cache_file_reads_whole(lab, release):
    present = stored_cache.read(lab, stored_cache.unpack(lab, release))
    assert losses(releases.read(release, "cache-content"), present) == []


@each_release
def test_the_library_takes_the_cache_file_up_with_its_limits_and_history(lab, release):
    lab.machine(cards=stored_cache.CARDS)
    path = stored_cache.unpack(lab, release)
    worker = lab.pod(CUDA_DEVICE_MEMORY_SHARED_CACHE=path).worker()
    recorded = releases.read(release, "cache-content")["read_cache"]
    present = stored_cache.read(lab, path)["read_cache"]
    lasting = ("uuid", "limit", "cores", "peak", "refusals", "busy_seconds", "throttled_seconds")
    cards = [{name: card[name] for name in lasting} for card in recorded["cards"]]
    assert losses({"cards": cards, "failures": recorded["failures"]}, present) == []
    assert [total(worker, 0), total(worker, 1)] == [2000 * MIB, 2500 * MIB]
    assert_room(worker, 2000 * MIB - CONTEXT)


@each_release
def test_the_queue_store_reads_whole(lab, release):
    present = stored_queues.read(stored_queues.unpack(lab, release))
    assert losses(releases.read(release, "queues-content"), present) == []


@each_release
def test_after_a_restart_the_jobs_end_and_the_queues_work_on(lab, release):
    recorded = releases.read(release, "queues-content")
    jobs = (item for item in recorded["objects"] if item["kind"] == "Job")
    expected = {one["metadata"]["name"]: one["status"]["state"]["phase"] for one in jobs}
    endings = {"Aborting": "Aborted", "Completing": "Completed", "Terminating": "Terminated"}
    endings |= dict.fromkeys(("Pending", "Running", "Restarting"), "Failed")
    with stored_queues.unpack(lab, release) as site:
        assert site.phases() == {name: endings.get(was, was) for name, was in expected.items()}
        assert stored_queues.read_logs(site) == recorded["logs"]
        script = "echo $CUDA_DEVICE_MEMORY_LIMIT_0"
        new = job(
            "new", command=script, pod=using("shared"), queue="team", priorityClassName="high"
        )
        site.apply(new, options=["--wait"])
        assert site("logs", "job/new") == "1024m\n"
