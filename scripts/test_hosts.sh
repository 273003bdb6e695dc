#!/usr/bin/env bash
# Runs the adapters' tests beside mmdetection, mmrotate, detectron2 and Ultralytics, none of them
# compiled, in an environment of their own. Needs micromamba.
#
#   scripts/test_hosts.sh [arguments for pytest]
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
folder=$PWD/build/hosts

make_environment "$folder" 2.14 pytest pytest-xdist shapely "setuptools<81" \
  mmcv-lite==2.1.0 mmengine==0.10.7 mmdet==3.3.0 e2cnn ultralytics==8.4.190 \
  fvcore omegaconf hydra-core cloudpickle
uv pip install --quiet --python "$folder" --no-deps mmrotate==1.0.0rc1
packages=$(echo "$folder"/lib/python3*/site-packages)

# The workarounds that docs/mmdetection.md and docs/detectron2.md give.
sed -i "s/mmdet_maximum_version = '3.1.0'/mmdet_maximum_version = '3.3.0'/" "$packages/mmrotate/__init__.py"
sed -i "s/from collections import Sequence/from collections.abc import Sequence/" \
  "$packages/mmrotate/models/detectors/refine_single_stage.py"
micromamba create --quiet --yes --no-deps --prefix "$folder/conda" --channel conda-forge "detectron2=0.6=cpu*_17"
cp -r "$folder"/conda/lib/python3*/site-packages/detectron2 "$packages"
rm "$packages"/detectron2/_C*.so

export PATH=$folder/bin:$PATH PYTHONPATH=$PWD DETOPS_CACHE_DIR=$PWD/build/bindings
export YOLO_CONFIG_DIR=$folder
OMP_WAIT_POLICY=passive pytest --numprocesses 2 --dist worksteal tests/adapters "$@" \
  tests/export/test_released.py::test_released_pickles_of_other_hosts_still_run[{mmdet,detectron2,ultralytics}] \
  tests/test_docs.py::test_snippets_run[{mmdetection,detectron2,ultralytics}.md]
