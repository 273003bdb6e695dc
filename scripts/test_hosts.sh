#!/usr/bin/env bash
# Runs the tests that need mmdetection, mmrotate, detectron2 or Ultralytics, none of them compiled.
# They go into an environment of their own, on top of the one that `make` set up. Needs micromamba.
#
#   scripts/test_hosts.sh [arguments for pytest]
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$PWD/build/hosts

python -m venv --clear "$folder"
packages=$(echo "$folder"/lib/python3*/site-packages)
python -c 'import site; print(site.getsitepackages()[0])' >"$packages/development.pth"
"$folder/bin/pip" install --quiet "setuptools>=77,<81" mmdet==3.3.0 e2cnn \
  fvcore omegaconf hydra-core cloudpickle polars psutil requests ultralytics-thop
# Without their dependencies, since their OpenCV needs a display's libraries.
"$folder/bin/pip" install --quiet --no-deps mmrotate==1.0.0rc1 ultralytics==8.4.190

# The workarounds that docs/mmdetection.md and docs/detectron2.md give.
sed -i "s/mmdet_maximum_version = '3.1.0'/mmdet_maximum_version = '3.3.0'/" "$packages/mmrotate/__init__.py"
sed -i "s/from collections import Sequence/from collections.abc import Sequence/" \
  "$packages/mmrotate/models/detectors/refine_single_stage.py"
micromamba create --quiet --yes --no-deps --prefix "$folder/conda" --channel conda-forge "detectron2=0.6=cpu*_17"
cp -r "$folder"/conda/lib/python3*/site-packages/detectron2 "$packages"
rm "$packages"/detectron2/_C*.so

export PATH=$folder/bin:$PATH PYTHONPATH=$PWD YOLO_CONFIG_DIR=$folder
OMP_WAIT_POLICY=passive python -m pytest --numprocesses 2 --dist worksteal "$@" \
  tests/adapters/test_{mmengine,mmdet,detectron2,ultralytics}.py \
  tests/export/test_released.py::test_released_pickles_of_other_hosts_still_run[{mmdet,detectron2,ultralytics}] \
  tests/test_docs.py::test_snippets_run[{mmdetection,detectron2,ultralytics}.md]
