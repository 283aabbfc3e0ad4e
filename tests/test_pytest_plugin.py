import json
import sys

import pytest

from tests.support import MIB, ROOT
from tests.support.commands import HAMIPY, host, inside
from tests.support.plugin import junit, run_pytest

NO_DRIVER = {"HAMIPY_SIM_STATE": None, "LD_LIBRARY_PATH": None}
TOP = ("--hamipy-top", "2", "--junitxml", "out.xml")
XDIST = ("-p", "xdist.plugin", "-n", "2")

# The start of a user's test file.
CUDA = """
import ctypes, os, subprocess, sys, time, pytest
from ctypes import byref, c_size_t, c_void_p
budget = pytest.mark.gpu_memory

def cu(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name

def use(device=0):
    cu("cuInit", 0)
    cu("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
    cu("cuCtxSetCurrent", context)

class Buffer:
    at = None
    def __init__(self, mib, device=0):
        use(device)
        cu("cuMemAlloc_v2", byref(at := c_void_p()), c_size_t(mib << 20))
        self.at = at
    def __del__(self):
        if self.at:
            cu("cuMemFree_v2", self.at)
"""
OVER_AND_UNDER = """
@budget("500m")
def test_over(): Buffer(502)
@budget("500m")
def test_under(): Buffer(500)
"""
OVER = "GPU memory peaked at 502 MiB, over the budget of 500 MiB."


def write(lab, tests):
    (lab.folder / "test_user.py").write_text(CUDA + tests)


def slices_left(lab):
    return list((lab.folder / "home/slices").iterdir())


def test_the_fixture_works_without_a_gpu_only_when_asked_to(lab):
    example = ROOT / "examples/ci/test_memory_budget.py"
    output = run_pytest(host(lab), example, "--hamipy-sim", **NO_DRIVER)
    assert "hamipy: the GPU is simulated" in output
    assert "2 passed" in output
    assert "--hamipy-sim" in run_pytest(host(lab), example, "--tb=line", status=1, nvml="absent")


def test_a_run_that_does_not_use_it_loads_nothing_more(lab):
    test = lab.folder / "test_plain.py"
    test.write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = [n for n in sys.modules if n.startswith(('hamipy.', 'cuda', 'cffi'))]\n"
        "    assert ours == ['hamipy.pytest_plugin']\n"
    )
    assert "1 passed" in run_pytest(host(lab), test)


def test_the_probes_checks_are_tests(lab):
    words = (lab.folder, "--hamipy-probe", "-v", "-k", "injection.library or views.cuda")
    output = run_pytest(host(lab), *words, "--hamipy-sim", **NO_DRIVER)
    assert "hamipy::injection.library PASSED" in output
    assert "hamipy::memory.linear" not in output
    unenforced = {"CUDA_DEVICE_MEMORY_LIMIT": "2000m"}
    unenforced["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = lab.folder / "slice.cache"
    output = run_pytest(host(lab), *words, status=1, **unenforced)
    assert "hamipy::injection.library FAILED" in output
    assert "mend:" in output


def test_a_full_card_is_no_pass(lab):
    lab.sim.add_neighbour(7500)
    words = ("--hamipy-probe", "--hamipy-memory", "2000m", "-k", "memory.linear")
    assert "1 failed" in run_pytest(host(lab), lab.folder, *words, status=1)


MEASURED = """
@pytest.fixture(scope="module")
def weights():
    yield Buffer(1000)

@budget("100m")
def test_first_makes_the_context(): Buffer(100)

@budget("100m")
def test_spike(): Buffer(300)

@budget("100m")
def test_fixture(weights): Buffer(100)

def test_failure_holds_memory():
    held = Buffer(400)
    assert not held

def test_after_a_failure():
    Buffer(200)

def test_garbage():
    held = Buffer(400)
    held.cycle = held

def test_after_garbage():
    import gc
    gc.collect()
    Buffer(200)

@pytest.mark.parametrize("turn", "ab")
def test_pool(turn):
    cu("cuDeviceGetDefaultMemPool", byref(pool := c_void_p()), 0)
    cu("cuMemPoolSetAttribute", pool, 4, byref(c_size_t(-1)))  # it keeps what is freed
    cu("cuMemAllocAsync", byref(at := c_void_p()), c_size_t(256 << 20), None)
    cu("cuMemFreeAsync", at, None)

def test_two_cards():
    both = Buffer(150, device=1), Buffer(120)

@pytest.fixture(scope="module")
def ready(): yield Buffer(1024)

def test_unfinished_work(ready):
    cu("cuMemsetD8Async", ready.at, 0, c_size_t(1 << 30), None)

@budget("1m")
def test_child():
    code = "import test_user; test_user.Buffer(600)"
    subprocess.run([sys.executable, "-c", code], check=True)
"""


def test_each_test_has_a_figure_of_its_own(lab):
    lab.machine(cards=(8192, 8192))
    write(lab, MEASURED)
    output = run_pytest(host(lab), *TOP, status=1)
    tests = junit(lab)
    assert {name: test["gpu_peak_memory_bytes"] / MIB for name, test in tests.items()} == {
        "first_makes_the_context": 100,
        "spike": 300,
        "fixture": 100,
        "failure_holds_memory": 400,
        "after_a_failure": 200,
        "garbage": 400,
        "after_garbage": 200,
        "pool[a]": 256,
        "pool[b]": 256,
        "two_cards": 150,
        "unfinished_work": 0,
        "child": 0,
    }
    assert [name for name in tests if "failure" in tests[name]] == ["spike", "failure_holds_memory"]
    assert "peaked at 300 MiB, over the budget of 100 MiB" in tests["spike"]["failure"]
    assert tests["spike"]["gpu_memory_budget_bytes"] == 100 * MIB
    assert tests["unfinished_work"]["gpu_seconds"] > 0 == tests["child"]["gpu_seconds"]
    assert "The test took no GPU memory" in output
    assert "1 warning" in output
    by_memory, by_time = output.split("most GPU memory")[1].split("most GPU time")
    assert [line.split("::")[1] for line in by_memory.splitlines() if "::" in line] == [
        "test_failure_holds_memory",
        "test_garbage",
    ]
    assert by_time.splitlines()[2].endswith("::test_unfinished_work")
    assert "Simulated driver" in by_time


@pytest.mark.parametrize("words", [(), XDIST], ids=["alone", "xdist"])
def test_a_marker_is_enough(lab, words):
    write(lab, OVER_AND_UNDER + "def test_pristine(): assert os.environ['SEEN'] == 'x'")
    (lab.folder / "conftest.py").write_text(
        "import atexit, os\n"
        "os.environ['SEEN'] = os.environ.get('SEEN', '') + 'x' * ('PYTEST_XDIST_WORKER' not in "
        "os.environ)\n"
        "open('log', 'a').write('+')\n"
        "atexit.register(lambda: open('log', 'a').write('-'))\n"
    )
    (lab.folder / "click.py").write_text("raise SystemExit('a module of the project')")
    output = run_pytest(host(lab), "--hamipy-sim", *words, status=1, **NO_DRIVER)
    assert output.count("starting again") == 1
    assert OVER in output
    assert "1 failed, 2 passed" in output
    assert "no tests ran" not in output
    log = (lab.folder / "log").read_text()
    assert log.count("+") == log.count("-")
    assert not slices_left(lab)


def test_an_interrupt_during_collection_ends_the_run(lab):
    write(lab, OVER_AND_UNDER)
    (lab.folder / "test_was_slow.py").write_text("raise KeyboardInterrupt")
    assert "starting again" not in run_pytest(host(lab), "--hamipy-sim", status=2, **NO_DRIVER)


def test_a_pod_needs_no_restart_even_if_it_may_be_parked(lab):
    write(lab, "use()" + OVER_AND_UNDER)
    output = run_pytest(lab.pod("2g", HAMIPY_PARK="on"), status=1)
    assert OVER in output
    assert "1 failed, 1 passed" in output
    assert "starting again" not in output


def test_a_marker_from_a_fixture_holds_even_in_an_audited_slice(lab):
    write(
        lab,
        """
@pytest.fixture
def late(request): request.applymarker(budget("100m"))

def test_pool(late):
    use()
    cu("cuDeviceGetDefaultMemPool", byref(pool := c_void_p()), 0)
    cu("cuMemAllocFromPoolAsync", byref(c_void_p()), c_size_t(256 << 20), pool, None)
""",
    )
    made, pod = inside(lab.bare(), "2g", mode="audit")
    with made:
        assert "peaked at 256 MiB" in run_pytest(pod, status=1)


def test_a_budget_that_cannot_be_checked_fails(lab):
    write(lab, '@budget("1g")\ndef test_idle(): pass\n@budget("1g")\ndef test_s(): pytest.skip()')
    output = run_pytest(host(lab), *TOP, status=1, nvml="absent")
    assert "--hamipy-sim simulates a GPU" in junit(lab)["idle"]["failure"]
    assert "1 failed, 1 skipped" in output
    assert "Nothing was measured" in output
    assert "this process has not used CUDA" in run_pytest(lab.pod("2g"), status=1)

    write(lab, OVER_AND_UNDER)
    main = ("-c", "import pytest, sys; print('once'); sys.exit(pytest.main(sys.argv[1:]))")
    output = run_pytest(host(lab), status=1, start=(sys.executable, *main))
    assert "Put `hamipy run --` before the command" in output
    assert "2 failed" in output
    assert output.count("once") == 1
    run = (*HAMIPY, "run", "--", sys.executable, *main)
    assert OVER in run_pytest(host(lab), status=1, start=run)


def test_a_marker_takes_one_size_with_a_unit(lab):
    bad = ["", "500", "'500'", "'-1m'", "'1.2.3g'", "'9'*30+'g'", "'1g', '2g'", "x='1g'"]
    good = ["'2m'", "'2 MiB'", "'2 MB'", "'0.5G'"]
    tests = (f"@budget({text})\ndef test_{n}(): Buffer(2)\n" for n, text in enumerate(bad + good))
    write(lab, "".join(tests) + "@budget('0m')\ndef test_none(): pass")
    run_pytest(lab.pod("2g"), "--junitxml", "out.xml", "--strict-markers", status=1)
    failures = [test.get("failure", "") for test in junit(lab).values()]
    assert all("give one size with a unit" in text for text in failures[: len(bad)])
    assert failures[len(bad) :] == [""] * 5


WORKERS = """
import json, pathlib

def note():
    use()
    cu("cuMemGetInfo_v2", byref(c_size_t()), byref(total := c_size_t()))
    seen = [total.value >> 20, os.environ["CUDA_DEVICE_SM_LIMIT"]]
    seen.append(os.environ["CUDA_DEVICE_MEMORY_SHARED_CACHE"])
    pathlib.Path(os.environ["PYTEST_XDIST_WORKER"] + ".json").write_text(json.dumps(seen))

note()

def meet(name):
    pathlib.Path(name + ".here").touch()
    deadline = time.monotonic() + 60
    while len(list(pathlib.Path().glob("*.here"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)

# xdist gives the first two to one worker, and the rest to the other.
@budget("700m")
def test_a():
    held = Buffer(700)
    meet("a")

def test_greedy(): Buffer(1000)

@budget("300m")
def test_b():
    held = Buffer(300)
    meet("b")

def test_crash(): os._exit(1)
"""


def test_each_worker_has_a_slice_and_a_new_worker_takes_it_over(lab):
    write(lab, WORKERS)
    options = "--hamipy-worker-memory auto --hamipy-worker-cores 40"
    pod = lab.pod("2400m", HAMIPY_HOME=lab.folder / "home", PYTEST_ADDOPTS=options)
    output = run_pytest(pod, *XDIST, *TOP, status=1)
    assert "each worker has a slice with 1200 MiB and 40% of GPU time" in output
    seen = [json.loads(path.read_text()) for path in lab.folder.glob("gw*.json")]
    assert [one[:2] for one in seen] == [[1200, "40"]] * 3
    assert len({one[2] for one in seen}) == 2
    tests = junit(lab)
    assert [tests[name]["gpu_peak_memory_bytes"] for name in "ab"] == [700 * MIB, 300 * MIB]
    assert "cuMemAlloc_v2" in tests["greedy"]["failure"]
    assert "2 failed, 2 passed" in output
    assert not slices_left(lab)


def test_the_queues_count_a_measured_workers_slice(lab):
    write(
        lab,
        """
def test_room():
    from hamipy.queues.machine import holds_room
    assert holds_room(os.environ)
""",
    )
    words = ("-p", "xdist.plugin", "-n", "1", "--hamipy-worker-memory", "1g", "--hamipy-sim")
    assert "no test used CUDA" in run_pytest(host(lab), *words, *TOP, **NO_DRIVER)


@pytest.mark.parametrize(
    ("size", "complaint"),
    [
        ("3g", "2 slices of 3072 MiB cannot fit in the 5192 MiB that card 0 has free"),
        ("2000", "no CUDA context fits in 2000 bytes"),
    ],
)
def test_slices_that_cannot_fit_are_refused(lab, size, complaint):
    lab.sim.add_neighbour(3000)
    assert complaint in run_pytest(host(lab), *XDIST, "--hamipy-worker-memory", size, status=4)


def test_the_fixture_keeps_a_machine_of_its_own_and_can_queue(lab):
    write(
        lab,
        """
@budget("7g")
def test_both(gpu_slice):
    held = Buffer(7000)
    job = [sys.executable, "-c", "import test_user; test_user.Buffer(3000)"]
    gpu_slice("4g", queue="default").run(job, check=True)
    with pytest.raises(Exception, match="gave up waiting"):
        gpu_slice("9g", queue="default", queue_timeout=0).run("true")
""",
    )
    assert "1 passed" in run_pytest(host(lab), "--hamipy-sim", **NO_DRIVER)
