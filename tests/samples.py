"""The package's sample calls, and helpers around them.

Run as a script with a device, it makes the calls that compute-sanitizer should see.
"""

import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import detops_torch
from detops_torch._check.sample import Sample as Sample
from detops_torch._check.sample import results_and_gradients
from detops_torch._check.sample import with_gradients as with_gradients
from detops_torch._check.samples import Sizes, all_samples


def names_where(test):
    return [name for name, sample in all_samples("cpu").items() if test(sample)]


NAMES = names_where(lambda sample: True)


def varying_axes(samples, others):
    """The dynamic_shapes of `Calls`: every axis on which two sets of samples differ."""
    pairs = zip(inputs_of(samples), inputs_of(others))
    axes = [[i for i in range(a.dim()) if a.size(i) != b.size(i)] for a, b in pairs]
    return (tuple(dict.fromkeys(varying, torch.export.Dim.DYNAMIC) for varying in axes),)


class Calls(torch.nn.Module):
    """Makes the calls of several samples, on the flat list of all their tensors."""

    def __init__(self, samples):
        super().__init__()
        self.calls = [
            sample._replace(tensors=[], module=None, empty_results=None) for sample in samples
        ]
        self.structure = torch.utils._pytree.tree_structure([sample.tensors for sample in samples])

    def forward(self, *flat):
        inputs = torch.utils._pytree.tree_unflatten(flat, self.structure)
        return tuple(leaves([call.call(*tensors) for call, tensors in zip(self.calls, inputs)]))


def inputs_of(samples):
    return tuple(tensor.clone() for sample in samples for tensor in leaves(sample.tensors))


def leaves(tree):
    return torch.utils._pytree.tree_leaves(tree)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "detops":
            self.calls.append((func, args))
        return func(*args, **kwargs or {})


def raw_calls(sample):
    """The operator calls behind a sample and its backward."""
    if sample.box_gradient:
        sample = sample._replace(differentiable=2)
    with Recorder() as recorder:
        results_and_gradients(sample)
    return recorder.calls


# Enough for vector loads, two patches of bins, and NMS's chunks, shortlist and both sorts.
REACHING = Sizes(
    count=20,
    side=20,
    channels=8,
    bins=(9, 2),
    zoom=3,
    candidates=5800,
    classes=9,
    limit=200,
    instances=3,
    batch=2,
)

if __name__ == "__main__":
    for dtype, sizes in [
        (torch.float32, Sizes()),
        (torch.float32, REACHING),
        (torch.half, REACHING),
    ]:
        for sample in all_samples(sys.argv[1], dtype, sizes, with_rle=True).values():
            results_and_gradients(sample)
            if leaves(sample.tensors)[0].dim() == 4:
                results_and_gradients(sample.channels_last())
    # So many are kept that NMS uses its grid.
    corners = torch.rand(8200, 2, device=sys.argv[1]) * 3000
    detops_torch.nms(torch.cat([corners, corners + 20], 1), corners[:, 0], 0.5)
