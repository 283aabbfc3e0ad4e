import sys

from tests.support import ROOT
from tests.support.commands import host

NO_DRIVER = {"HAMIPY_SIM_STATE": None, "LD_LIBRARY_PATH": None}


def run_pytest(lab, *words, status=0, **changes):
    settings = lab.folder / "pytest.ini"
    settings.touch()
    command = (sys.executable, "-m", "pytest", "-c", settings, "-p", "hamipy.pytest_plugin")
    result = host(lab, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1).run(*command, *words, **changes)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def test_the_fixture_works_without_a_gpu_only_when_asked_to(lab):
    example = ROOT / "examples/ci"
    output = run_pytest(lab, example, "--hamipy-sim", **NO_DRIVER)
    assert "hamipy: the GPU is simulated" in output
    assert "2 passed" in output
    assert "--hamipy-sim" in run_pytest(lab, example, "--tb=line", status=1, nvml="absent")


def test_a_run_that_does_not_use_it_loads_nothing_more(lab):
    test = lab.folder / "test_plain.py"
    test.write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = [n for n in sys.modules if n.startswith(('hamipy.', 'cuda', 'cffi'))]\n"
        "    assert ours == ['hamipy.pytest_plugin']\n"
    )
    assert "1 passed" in run_pytest(lab, test)


def test_the_probes_checks_are_tests(lab):
    words = (lab.folder, "--hamipy-probe", "-v", "-k", "injection.library or views.cuda")
    output = run_pytest(lab, *words, "--hamipy-sim", **NO_DRIVER)
    assert "hamipy::injection.library PASSED" in output
    assert "hamipy::memory.linear" not in output
    unenforced = {"CUDA_DEVICE_MEMORY_LIMIT": "2000m"}
    unenforced["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = lab.folder / "slice.cache"
    output = run_pytest(lab, *words, status=1, **unenforced)
    assert "hamipy::injection.library FAILED" in output
    assert "mend:" in output


def test_a_full_card_is_no_pass(lab):
    lab.sim.add_neighbour(7500)
    words = ("--hamipy-probe", "--hamipy-memory", "2000m", "-k", "memory.linear")
    assert "1 failed" in run_pytest(lab, lab.folder, *words, status=1)
