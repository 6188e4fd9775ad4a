import pytest
import torch
from helpers.emulated_graphs import emulate_cuda_graphs

from stagesweep.trainables.fast_path.engine_cache import release_device_memory


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def graphs(request, monkeypatch):
    """Makes training use graphs: real ones on a GPU, and emulated ones on a CPU."""
    if request.param == "emulated":
        if torch.cuda.is_available():
            pytest.skip("a GPU has real graphs")
        emulate_cuda_graphs(monkeypatch)
    return request.param


@pytest.fixture(autouse=True)
def release_engines():
    yield
    release_device_memory()
