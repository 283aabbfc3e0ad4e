"""GPU memory budgets and workers' slices, with the real PyTorch and CuPy."""

import pytest

from tests.support import MIB, ROOT, download
from tests.support.commands import host
from tests.support.plugin import junit, run_pytest

TOP = ("--hamipy-top", "3", "--junitxml", "out.xml")

FRAMEWORKS = """
import cupy, pytest, torch

def tensor(mib): return torch.ones(mib << 20, dtype=torch.uint8, device="cuda")
def array(mib): return cupy.empty(mib << 20, dtype="uint8")
either = pytest.mark.parametrize("make", [tensor, array])

@pytest.mark.parametrize("turn", "ab")
def test_training(turn):
    layer = torch.nn.Linear(1024, 1024, device="cuda")
    layer(torch.ones(4096, 1024, device="cuda")).sum().backward()

@either
def test_large(make): make(600)

@either
@pytest.mark.gpu_memory("100m")
def test_after_a_larger_one(make): make(100)

@pytest.mark.gpu_memory("100m")
def test_over():
    held = tensor(300)

def test_after_a_failure(): tensor(200)

@pytest.fixture
def pinned(make):
    make(600)
    return make(20)  # a part of the cached block, which then cannot be given back

@either
def test_in_a_fixtures_block(make, pinned): make(400)

@pytest.fixture
def graph():
    square = torch.ones(512, 512, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        square @ square
    with torch.cuda.graph(graph, stream=stream):
        square @ square
    return graph, square, torch.cuda.memory_allocated()

def test_a_graph_keeps_its_workspace(graph):
    assert torch.cuda.memory_allocated() == graph[2]
"""


@pytest.fixture
def shell(mock):
    """Our pytest, with the frameworks' packages."""
    (packages,) = download("frameworks").glob("lib/*/site-packages")
    return host(mock, PYTHONPATH=packages)


def test_a_figure_does_not_depend_on_earlier_tests(mock, shell):
    (mock.folder / "test_user.py").write_text(FRAMEWORKS)
    run_pytest(shell, *TOP, status=1)
    tests = junit(mock)
    peaks = {name: test["gpu_peak_memory_bytes"] / MIB for name, test in tests.items()}
    assert peaks.pop("training[a]") == peaks.pop("training[b]") > 32
    assert peaks == {
        "large[tensor]": 600,
        "large[array]": 600,
        "after_a_larger_one[tensor]": 100,
        "after_a_larger_one[array]": 100,
        "over": 300,
        "after_a_failure": 200,
        "in_a_fixtures_block[tensor]": 400,
        "in_a_fixtures_block[array]": 400,
        "a_graph_keeps_its_workspace": 0,
    }
    assert {name: test["failure"] for name, test in tests.items() if "failure" in test} == {
        "over": "GPU memory peaked at 300 MiB, over the budget of 100 MiB."
    }
    assert tests["training[b]"]["gpu_seconds"] > 0


GREEDY = """
import pytest, torch

def test_greedy():
    assert torch.cuda.mem_get_info()[1] == 1984 << 20
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
"""


def test_four_workers_share_one_card(mock, shell):
    example = (ROOT / "examples/ci/test_pytorch.py").read_text()
    (mock.folder / "test_user.py").write_text(example + GREEDY)
    workers = ("-p", "xdist.plugin", "-n", "4", "--hamipy-worker-memory", "auto")
    output = run_pytest(shell, *workers, *TOP)
    assert "each worker has a slice with 1984 MiB" in output
    assert "5 passed" in output
    peaks = {name: test["gpu_peak_memory_bytes"] for name, test in junit(mock).items()}
    assert 0 < peaks["inference[1024]"] < peaks["inference[4096]"] < peaks["a_training_step[4096]"]
    assert sum(process.cards[0].peak > 0 for process in mock.ledger().processes) == 4
    assert not list((mock.folder / "home/slices").iterdir())
