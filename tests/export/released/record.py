"""Records an archive that calls every operator, with its inputs and results.

    PYTHONPATH=tests python tests/export/released/record.py NAME.pt

Archives here stand for what users have saved. Add one when operators are added; never replace one.
"""

import sys

import torch
from samples import Calls, all_samples, inputs_of

samples = list(all_samples("cpu", count=3, side=4).values())
inputs = inputs_of(samples)
archive = torch.jit.trace(Calls(samples), inputs)
for method, tensors in (("inputs", inputs), ("expected", archive(*inputs))):
    archive._c._register_attribute(f"_{method}", torch.ListType.ofTensors(), list(tensors))
    archive._c._define(
        archive._actual_script_module._concrete_type,
        f"def {method}(self):\n  return self._{method}\n",
        None,
    )
torch._C._jit_pass_inline(archive.graph)
archive.save(sys.argv[1])
