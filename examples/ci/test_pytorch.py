"""PyTorch's tests with budgets, four at a time on one card:

pytest examples/ci/test_pytorch.py -n 4 --hamipy-worker-memory auto --hamipy-top 5
"""

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def model():
    """What a fixture holds is no part of a test's figure."""
    layers = torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 10)
    return torch.nn.Sequential(*layers).cuda()


@pytest.mark.gpu_memory("200m")
@pytest.mark.parametrize("batch", [1024, 4096])
def test_inference(model, batch):
    with torch.no_grad():
        assert model(torch.randn(batch, 1024, device="cuda")).shape == (batch, 10)


@pytest.mark.gpu_memory("500m")
@pytest.mark.parametrize("batch", [1024, 4096])
def test_a_training_step(model, batch):
    model(torch.randn(batch, 1024, device="cuda")).sum().backward()
    assert model[0].weight.grad.shape == (4096, 1024)
    model.zero_grad()
