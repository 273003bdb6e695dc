"""Whole models of other libraries, for `benchmarks.models` and for the tests.

Each module has these names.

    MODELS                the names of its models
    TRAINED               those that also get a training step
    sizes(name)           a large and a small image for one, or only the large
    build(name, size)     the stock model
    predict(model, size)
    train(model, size)    the loss and its backward
    script(model, size)   if the library has TorchScript: a call that predicts with it
"""

import os

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", HF_HUB_DISABLE_TELEMETRY="1")
