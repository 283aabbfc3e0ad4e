import pytest
from click.testing import CliRunner

from hamipy.cli.set import command
from hamipy.coordinator.lookup import Lookup
from hamipy.coordinator.pods import Pod
from hamipy.errors import HamipyError
from tests.coordinator.files import MIB, A, B, HamiFile, OurFile
from tests.coordinator.running import hamipy
from tests.support import cuda


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def run(*options):
    return CliRunner().invoke(command, list(map(str, options)), catch_exceptions=False).output


def limits(file):
    return [(card.limit // MIB, card.cores) for card in file.read().cards]


def test_a_running_slice_grows_and_shrinks_at_its_next_call(lab):
    pod = lab.pod("1000m")
    worker = pod.worker()
    assert not cuda.fits(worker, 1200 * MIB)
    assert "memory 1000 MiB -> 2048 MiB" in run("--cache", pod.cache, "--memory", "2Gi")
    pointer = cuda.allocate(worker, 1200 * MIB)

    said = run("--cache", pod.cache, "--memory", "800m")
    assert "1456 MiB is in use, and nothing is freed" in said
    assert pod.held() == 1456 * MIB
    assert not cuda.fits(worker, 2 * MIB)
    worker.cuMemFree_v2(pointer)
    cuda.assert_room(worker, 544 * MIB)


@pytest.mark.parametrize("mib", [600, 3000])
def test_the_new_limit_outlasts_the_old_environment(lab, mib):
    pod = lab.pod("1000m")
    first = pod.worker()
    inside = hamipy("set", "--memory", f"{mib}m", **pod.environment())
    assert inside.returncode == 0, inside.stderr
    second = pod.worker()
    assert cuda.total(second) == mib * MIB
    first.kill()
    second.kill()
    assert cuda.total(pod.worker()) == mib * MIB


def test_one_card_or_all(tmp_path):
    file = OurFile(tmp_path / "x.cache", cores=30, cards=[A, B])
    assert run("--cache", file.path, "--cores", "50%", "--memory", "1g", "--device", "1") == (
        f"card 1 ({B}): memory 2000 MiB -> 1024 MiB, cores 30% -> 50%\n"
    )
    run("--cache", file.path, "--cores", "0", "--device", "gpu-aa")
    assert limits(file) == [(2000, 0), (1024, 50)]
    run("--cache", file.path, "--memory", "0")
    assert limits(file) == [(0, 0), (0, 50)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--memory", "3001m"], "at most 3000 MiB on card 1"),
        (["--memory", "0"], "at most 3000 MiB"),
        (["--memory", "1g", "--cores", "41"], "at most 40%"),
        (["--cores", "100"], "at most 40%"),
        (["--memory", "lots"], "--memory"),
        (["--memory", "2000"], "add a unit"),
        (["--memory", ""], "is empty"),
        (["--cores", "101"], "--cores"),
        (["--memory", "1g", "--device", "2"], "does not name one"),
        (["--memory", "1g", "--pod", "x"], "name the slice"),
        ([], "nothing to change"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, options, cause):
    file = OurFile(tmp_path / "x.cache", cores=30, cards=[A, B])
    file.set_card(1, limit_ceiling=3000 * MIB, cores_ceiling=40)
    with pytest.raises(HamipyError, match=cause):
        run("--cache", file.path, *options)
    assert limits(file) == [(2000, 30)] * 2


def test_hami_cores_file_is_refused(tmp_path):
    with pytest.raises(HamipyError, match="is HAMi-core's"):
        run("--cache", HamiFile(tmp_path / "x.cache").path, "--memory", "1g")


def test_a_cap_that_is_off_by_policy_says_so(tmp_path):
    file = OurFile(tmp_path / "x.cache", policy="disable")
    assert "has no effect" in run("--cache", file.path, "--cores", "10")


def test_by_pod(tmp_path):
    main, side = (OurFile(tmp_path / f"containers/uid_{name}/x.cache") for name in ("main", "side"))
    with pytest.raises(HamipyError, match="--container main; --pod uid --container side"):
        run("--root", tmp_path, "--pod", "uid", "--memory", "1g")
    with pytest.raises(HamipyError, match="give the pod's UID, or --kubeconfig"):
        run("--root", tmp_path, "--pod", "web", "--memory", "1g")
    run("--root", tmp_path, "--pod", "uid", "--container", "side", "--memory", "1g")
    assert (limits(main), limits(side)) == ([(2000, 0)], [(1024, 0)])


def test_a_name_in_two_namespaces_needs_its_namespace(tmp_path):
    for uid in "ab":
        OurFile(tmp_path / f"containers/{uid}_main/x.cache")
    lookup = Lookup([tmp_path])
    lookup.owners = lambda: {"a": Pod("one", "web"), "b": Pod("two", "web")}
    assert lookup.find("two/web", None)[0].owner == "b"
    with pytest.raises(HamipyError, match="several slices"):
        lookup.find("web", None)


def test_the_start_of_a_uid_as_the_node_view_shows_it_is_enough(tmp_path):
    one, other = (OurFile(tmp_path / f"containers/0123abcd-{end}_main/x.cache") for end in "ab")
    third = OurFile(tmp_path / "containers/fedc3210-c_main/x.cache")
    run("--root", tmp_path, "--pod", "fedc3210", "--memory", "1g")
    for name, refusal in (("0123abcd", "start of several ids"), ("fedc", "there is no slice")):
        with pytest.raises(HamipyError, match=refusal):
            run("--root", tmp_path, "--pod", name, "--memory", "3g")
    assert [limits(file) for file in (one, other, third)] == [[(2000, 0)]] * 2 + [[(1024, 0)]]
