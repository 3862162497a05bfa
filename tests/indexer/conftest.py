import pytest
import torch


@pytest.fixture
def device(request):
    """Activates the backend that `on_each_device` or `on_each_gpu_scorer` gives."""
    backend = request.param
    if backend.scorer_products and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only sm90 has several scorers")
    with backend.active():
        yield backend.device
