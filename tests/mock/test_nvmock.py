"""The mock itself."""

from tests.support import MIB, U64


def test_a_pod_runs_on_it(mock, driver):
    mock.machine(cards=2)
    pod = mock.pod("2000m", cores=30)
    worker = pod.worker(device=1)
    before = pod.held(1)
    worker.cuMemAlloc_v2(U64, 100 * MIB)
    assert pod.held(1) == before + 100 * MIB == mock.ledger().cards[1].peak
    assert pod.charged(1) >= 100 * MIB
    assert "2000MiB" in pod.run("nvidia-smi").stdout
    code = "from tests.nvmock import Machine; print(Machine.attach().ledger().cards[1].used)"
    assert int(pod.python(code)) == pod.held(1)
