"""Records what users can save: a TorchScript archive, pickled models and exported programs.

    PYTHONPATH=tests python tests/export/released/record.py VERSION FOLDER

The files here stand for what users have saved. Add new ones with each release; never replace one.
"""

import base64
import io
import sys
import zipfile
from pathlib import Path

import torch
import torchvision.ops as tv
from detectors import FAMILIES, detector, pictures
from samples import Calls, all_samples, inputs_of

import detops_torch

VERSION, FOLDER = sys.argv[1], Path(sys.argv[2])
SAMPLES = all_samples("cpu", count=3, side=4)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def write(name, data):
    """Compressed, and without the debug records, which hold this machine's paths."""
    source = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(FOLDER / name, "x", zipfile.ZIP_DEFLATED) as archive:
        for entry in source.namelist():
            if not entry.endswith(".debug_pkl"):
                archive.writestr(entry, source.read(entry))


def small_detector(family):
    """Its larger weights repeat, so that they compress well."""
    model = detops_torch.convert(detector(family))
    for parameter in model.parameters():
        if parameter.numel() > 4000:
            parameter.copy_(parameter[torch.arange(len(parameter)) % 3])
    return model


def record_pickles():
    images = pictures((30, 40))
    detectors = [(model, model(images)) for model in map(small_detector, FAMILIES)]
    calls = [(sample.module, sample.tensors) for sample in SAMPLES.values() if sample.module]
    maps, rois = SAMPLES["ps_roi_pool"].tensors
    stock = tv.RoIAlign(2, 1, 2), tv.RoIPool(2, 1), tv.PSRoIAlign(2, 1, 2), tv.PSRoIPool(2, 1)
    calls += [(detops_torch.convert(pooler), (maps, rois)) for pooler in stock]
    pyramid = detops_torch.MultiScaleRoIAlign(["0"], 2, 2, aligned=True, spatial_scales=[0.7])
    calls.append((pyramid, ({"0": maps}, [rois[:, 1:]], [(4, 5)])))
    # FX graphs name the helpers that they call.
    calls.append((torch.fx.symbolic_trace(detops_torch.RoIAlign(2)), (maps, rois)))
    for indices in (False, True):
        pool = detops_torch.MaxPool2d(2, return_indices=indices)
        calls += [(pool, (maps,)), (torch.fx.symbolic_trace(pool), (maps,))]
    modules = [(module, inputs, module(*inputs)) for module, inputs in calls]
    write(
        f"pickled-{VERSION}.pt",
        saved({"images": images, "detectors": detectors, "modules": modules}),
    )


def record_program(name, model, inputs, example, **options):
    program, file = torch.export.export(model, example, **options), io.BytesIO()
    for node in program.graph.nodes:
        node.meta = {
            key: value for key, value in node.meta.items() if key in ("val", "unbacked_bindings")
        }
    program.example_inputs = None
    data = base64.b64encode(saved((inputs, model(*inputs)))).decode()
    torch.export.save(program, file, extra_files={"data": data})
    write(f"{name}-{VERSION}.pt2", file.getvalue())


def record_archive(model, inputs):
    traced = detops_torch.jit.trace(model, inputs)
    data = saved((inputs, traced(*inputs)))
    write(f"{VERSION}.pt", traced.save_to_buffer(_extra_files={"data": data}))


with torch.no_grad():
    operators, inputs = Calls(SAMPLES.values()), inputs_of(SAMPLES.values())
    record_pickles()
    record_program("operators", operators, inputs, inputs)
    any_size = ([dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)],)
    images = (pictures((20, 30)),), (pictures((100, 140)),)
    record_program("mask_rcnn", small_detector("mask_rcnn"), *images, dynamic_shapes=any_size)
    record_archive(operators, inputs)
