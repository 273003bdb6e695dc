#!/usr/bin/env bash
# Builds the CPU kernels and the binding with clang 16 or newer, with warnings as errors, and runs
# the operator tests on them. CLANG names the compiler. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake -S . -B build/clang -G Ninja -DCMAKE_CXX_COMPILER="${CLANG:-clang++}" -DDETOPS_WERROR=1 \
  -DDETOPS_CUDA=0 -DDETOPS_TORCH_DIR="$(python -c "import torch; print(torch.__path__[0])")"
cmake --build build/clang
DETOPS_LIBRARY=$PWD/build/clang/libdetops.so DETOPS_TEST_DEVICES=cpu \
  pytest -q tests/ops -k "not opcheck and not script" "$@"
