#!/usr/bin/env bash
# Installs dist/*.whl beside each torch, with no compiler on the PATH, and runs the demo.
#
#   scripts/test_wheel.sh 2.11 2.16 ...
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

for version; do
  make_environment "$folder" "$version" pip scikit-image tqdm
  # A constraint in the user's pip configuration could replace torch.
  time PATH=$folder/bin PIP_CONFIG_FILE=/dev/null pip install --quiet --no-index dist/*.whl
  run_demo "$folder" | tee "$folder/log"
  grep -q "running torch: *$version\." "$folder/log"
  grep -q "the same count" "$folder/log"
done
