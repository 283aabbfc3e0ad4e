"""Without a cluster. tests/cluster has the same against a real API server."""

import sys

import pytest

from hamipy.coordinator import pods
from tests.coordinator.files import HamiFile
from tests.coordinator.running import Daemon


def test_no_server_is_guessed(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert pods.connect(None, "node") is None


@pytest.mark.parametrize("content", ["", "{", "a: b"])
def test_a_bad_kubeconfig_is_one_line(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(pods.ClusterError, match=r"^cannot use .*config: [^\n]+$"):
        pods.connect(tmp_path / "config", "node")


def test_a_file_of_plain_text_is_called_no_kubeconfig(tmp_path):
    (tmp_path / "config").write_text("garbage")
    with pytest.raises(pods.ClusterError, match="it is not a kubeconfig file"):
        pods.connect(tmp_path / "config", "node")


def test_without_the_client_slices_are_labelled_by_uid(tmp_path):
    (tmp_path / "kubernetes.py").write_text("raise ImportError")
    (tmp_path / "config").touch()
    HamiFile(tmp_path / "vgpu/containers/uid_main/x.cache")
    options = "--kubeconfig", tmp_path / "config"
    with Daemon(tmp_path / "vgpu", *options, PYTHONPATH=str(tmp_path)) as daemon:
        assert daemon.page().pods() == {"uid"}
        assert "hamipy[kubernetes]" in daemon.output()
