#!/usr/bin/env bash
# Runs the operator tests under AddressSanitizer and UndefinedBehaviorSanitizer: first on the CPU
# kernels (at most AVX2), then on the emulated CUDA kernels. Needs GCC. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake -S . -B build/sanitize -G Ninja -DDETOPS_SANITIZE=1 -DDETOPS_DEVELOP=1 -DDETOPS_CUDA=0 \
  -DDETOPS_AVX512=0 -DDETOPS_TORCH_DIR="$(python -c "import torch; print(torch.__path__[0])")"
cmake --build build/sanitize --target detops detops_emulated

# Python has neither library, and ASan must find C++ exceptions when it starts.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
export LD_PRELOAD DETOPS_TEST_DEVICES=cpu UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:detect_stack_use_after_return=0

tests=(python -m pytest -q --capture=sys tests/ops -k "not opcheck and not script" "$@")
DETOPS_LIBRARY=$PWD/build/sanitize/libdetops.so "${tests[@]}"
DETOPS_LIBRARY=$PWD/build/sanitize/libdetops_emulated.so DETOPS_EMULATOR_ORDER=random "${tests[@]}"
