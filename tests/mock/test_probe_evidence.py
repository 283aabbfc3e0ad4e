"""The probe never takes the mock for a card."""

from hamipy.probe import run_probe
from hamipy.probe.child import Patience, Worker
from hamipy.probe.schema import Card
from tests.support.commands import host


def test_the_real_libcuda_runs_the_witness_and_the_mock_computes_nothing(mock, driver):
    with Worker(host(mock).environment(), Patience(60)) as worker:
        worker.ask("start", ordinal=0)
        worker.ask("open_context")
        assert worker.ask("computes") is False
    assert mock.ledger().process(worker.process.pid).gpu_ns > 0


def test_the_level_follows_the_kernel_where_the_name_gives_nothing_away(mock, monkeypatch):
    def level():
        report = run_probe(memory="1g", only="memory.linear", environment=host(mock).environment())
        assert report.exit_code == 0, report.headline
        return report.tested.evidence

    assert level() == "mock"
    monkeypatch.setattr(Card, "mock", False)
    assert level() == "unknown"
    ask = Worker.ask
    monkeypatch.setattr(Worker, "ask", lambda w, do, **k: do == "computes" or ask(w, do, **k))
    assert level() == "card"
