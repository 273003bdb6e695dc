#!/usr/bin/env bash
# Records the manual's tables and charts, in about an hour. Nothing else may run meanwhile.
#
# Needs the peers in benchmarks/requirements.txt, and the environment of `make test-hosts`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=.venv/bin/python hosts=build/hosts/bin/python into=benchmarks/recorded

$python -m benchmarks --fresh --rounds 5 --json $into/operators.json
for script in runtimes extensions onnx_graphs; do
  $python -m benchmarks.$script --json $into/$script.json
done
$python -m benchmarks.models --fresh 'frozen|SSD' --json $into/torchvision.json
$python -m benchmarks.models --host transformers --fresh '^De' --json $into/transformers.json
for host in mmdet detectron2 ultralytics; do
  $hosts -m benchmarks.models --host $host --json $into/$host.json
done
$python -m benchmarks.page
