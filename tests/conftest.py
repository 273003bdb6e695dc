import os

import pytest
import torch

import detops_torch  # noqa: F401 (registers the operators)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(params=os.environ.get("DETOPS_TEST_DEVICES", ",".join(DEVICES)).split(","))
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
