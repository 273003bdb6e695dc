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
"$folder/bin/pip" install --quiet "setuptools>=77,<81" mmdet==3.3.0 \
  fvcore omegaconf hydra-core cloudpickle polars psutil requests ultralytics-thop
# Without their dependencies, since their OpenCV needs a display's libraries.
"$folder/bin/pip" install --quiet --no-deps ultralytics==8.4.190
# The maintained forks have the same names, so they go into a folder that only their tests see.
"$folder/bin/pip" install --quiet --no-deps --target "$folder/forks" faster-coco-eval imaug \
  onedl-mmengine==0.10.12 onedl-mmcv==2.3.6 onedl-mmdetection==3.5.1 onedl-mmrotate==1.2.1

# The workaround that docs/detectron2.md gives.
micromamba create --quiet --yes --no-deps --prefix "$folder/conda" --channel conda-forge "detectron2=0.6=cpu*_17"
cp -r "$folder"/conda/lib/python3*/site-packages/detectron2 "$packages"
rm "$packages"/detectron2/_C*.so

export PATH=$folder/bin:$PATH PYTHONPATH=$PWD YOLO_CONFIG_DIR=$folder
OMP_WAIT_POLICY=passive python -m pytest --numprocesses 2 --dist worksteal "$@" \
  tests/adapters/test_{mmengine,mmdet,detectron2,ultralytics}.py \
  tests/export/test_released.py::test_released_pickles_of_other_hosts_still_run[{mmdet,detectron2,ultralytics}] \
  tests/test_docs.py::test_snippets_run[{mmdetection,detectron2,ultralytics}.md]
PYTHONPATH=$folder/forks:$PWD OMP_WAIT_POLICY=passive python -m pytest --numprocesses 2 "$@" \
  tests/adapters/test_{mmcv,mmcv_composed,mmdet}.py -k "not slow or Oriented or every_step"
