"""Records an archive that calls every operator, with its inputs and results.

    PYTHONPATH=tests python tests/export/released/record.py NAME.pt

Archives here stand for what users have saved. Add one when operators are added; never replace one.
"""

import io
import sys
import zipfile

import torch
from samples import Calls, all_samples, inputs_of

samples = list(all_samples("cpu", count=3, side=4).values())
inputs = inputs_of(samples)
traced, data = torch.jit.trace(Calls(samples), inputs), io.BytesIO()
torch.save((inputs, traced(*inputs)), data)
saved = zipfile.ZipFile(io.BytesIO(traced.save_to_buffer(_extra_files={"data": data.getvalue()})))

# The debug records hold the paths of this machine.
with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
    for name in saved.namelist():
        if not name.endswith(".debug_pkl"):
            archive.writestr(name, saved.read(name))
