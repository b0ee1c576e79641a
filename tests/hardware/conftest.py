import importlib.util

import pytest
import torch


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def port(request, monkeypatch):
    """Each test of the back end runs on its stand-in, and on a GPU where there is one."""
    if request.param == "simulated":
        monkeypatch.setattr("validator.hardware.client.PORT", "validator.hardware.simulated:SimulatedPort")
    elif not (torch.cuda.is_available() and importlib.util.find_spec("cupy")):
        pytest.skip("needs an NVIDIA GPU, a CUDA build of torch and CuPy")
    return request.param
