#!/usr/bin/env bash
# Runs the tests beside another torch. They use this checkout's kernels, and import compiles the
# binding.
#
#   scripts/test_torch.sh 2.16 [arguments for pytest]
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
version=$1 folder=$PWD/build/torch-$1
shift

make_environment "$folder" "$version" --requirement <(grep -v '^torch' requirements-dev.txt)
export PATH=$folder/bin:$PATH PYTHONPATH=$PWD DETOPS_CACHE_DIR=$PWD/build/bindings
python -m detops_torch
OMP_WAIT_POLICY=passive pytest --numprocesses 2 --dist worksteal "$@"
