import os

import pytest
import torch

import detops_torch  # noqa: F401 (registers the operators)

os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler would write to stderr on every use
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# pytest shows only the Python frames of a crash. This adds the native ones, for every thread.
torch._C._set_print_stack_traces_on_fatal_signal(True)

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(params=os.environ.get("DETOPS_TEST_DEVICES", ",".join(DEVICES)).split(","))
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def repeatable():
    """Makes the deformable operators take their deterministic route on a GPU."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
