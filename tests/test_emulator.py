"""The CUDA kernels, run on the CPU. See tests/emulator/emulator.h."""

import pytest
from support import EMULATOR, KERNEL_TESTS, extended, needs_emulator, output_of, run_python

pytestmark = [pytest.mark.slow, needs_emulator]


def run_emulated(order, *arguments):
    settings = {"DETOPS_LIBRARY": str(EMULATOR), "DETOPS_EMULATOR_ORDER": order}
    return output_of(run_python(*arguments, DETOPS_TEST_DEVICES="cpu", **settings))


@pytest.mark.parametrize("order", [extended("forward"), extended("reverse"), "random"])
def test_operators_pass(order):
    assert " passed" in run_emulated(order, "-m", "pytest", "-qx", *KERNEL_TESTS)


@pytest.mark.parametrize("order", ["forward", "reverse", "random"])
def test_planted_faults_are_caught(order):
    script = """
import torch, detops_torch
for fault in [0, 1, 2, 3, 4, 0]:
    try:
        result = torch.ops.detops_emulator.reverse(100 * fault, fault)
        print("right" if result.equal(100 * fault + torch.arange(63, -1, -1)) else "wrong")
    except RuntimeError as error:
        print(error)
"""
    assert run_emulated(order, "-c", script).splitlines() == [
        "right",
        "wrong",
        "emulator: not every thread reached a barrier",
        "emulator: a kernel wrote out of bounds",
        "detops: a CUDA launch failed: invalid configuration argument",
        "right",
    ]


def test_shared_pieces():
    script = """
import torch, detops_torch
ops = torch.ops.detops_emulator
torch.manual_seed(0)
elements, terms = torch.randint(5, (3000,)), torch.randn(3000) * 10 ** torch.randint(4, (3000,))
exact = torch.zeros(6, dtype=torch.float64).index_add_(0, elements, terms.double())
atomic = [ops.scatter(elements, terms, 6, False) for _ in range(2)]
ordered = [ops.scatter(elements, terms, 6, True) for _ in range(2)]
torch.testing.assert_close(atomic[0], exact.float(), rtol=0, atol=0.2)
assert not atomic[0].equal(atomic[1]), "the emulator should have changed the order"
assert ordered[0].equal(ordered[1]) and ordered[0].equal(exact.float())

edges = [1, 2, 3, 7, 49, 641, 65535, 65536, 65537, 2**30 - 1, 2**30, 2**30 + 1, 2**31 - 1]
for divisor in edges:
    last_multiple = (2**31 - 1) // divisor * divisor
    for number in [0, *edges, last_multiple - 1, last_multiple]:
        assert ops.divide(number, divisor) == number // divisor
"""
    run_emulated("random", "-c", script)
