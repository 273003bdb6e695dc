#!/usr/bin/env bash
# Builds detops for this machine's GPU, tests it there, runs compute-sanitizer, and benchmarks it.
#
#   scripts/gpu_check.sh [results folder]
#
# Needs torch, torchvision, nvcc, CMake and Ninja, and no network. If pytest is missing, bring it:
#   pip download --dest build/wheels pytest
# Without a GPU it rehearses the same steps on the CPU. Each step has a time limit; they add up
# to under 8 minutes, and TIME_FACTOR stretches them for a machine with few cores.
set -uo pipefail
cd "$(dirname "$0")/.."
results=$(realpath -m "${1:-${OUT:-out/gpu}}")
python=${PYTHON:-python3}
mkdir -p "$results"
: >"$results/summary.txt"
failed=0

step() {
  local name=$1 limit=$(($2 * ${TIME_FACTOR:-1})) start=$SECONDS verdict=passed
  shift 2
  timeout "$limit" "$@" >>"$results/$name.log" 2>&1 || { verdict="FAILED ($?)"; failed=1; }
  echo "$name: $verdict in $((SECONDS - start)) s" | tee -a "$results/summary.txt"
  [ "$verdict" = passed ] || { tail -n 30 "$results/$name.log"; return 1; }
}

architecture=$("$python" -c "import torch
if torch.cuda.is_available(): print('%d.%d' % torch.cuda.get_device_capability())")
device=${architecture:+cuda}
device=${device:-cpu}
echo "device: $device" | tee -a "$results/summary.txt"

export PYTHONPATH=$PWD:$PWD/build/gpu-packages DETOPS_TEST_DEVICES=$device
"$python" -c "import pytest" 2>/dev/null ||
  for wheel in build/wheels/*.whl; do "$python" -m zipfile -e "$wheel" build/gpu-packages; done

step build 20 cmake -S . -B build/gpu -G Ninja -DDETOPS_CUDA=1 -DDETOPS_AVX512=0 \
  -DTORCH_CUDA_ARCH_LIST="${architecture:-9.0}" -DCMAKE_CUDA_FLAGS=-lineinfo \
  -DCMAKE_INSTALL_PREFIX="$PWD/detops_torch" \
  -DDETOPS_TORCH_DIR="$("$python" -c "import torch; print(torch.__path__[0])")" || exit 1
step build 110 cmake --build build/gpu --target install || exit 1
"$python" -m detops_torch | tee -a "$results/summary.txt"

step tests 130 "$python" -m pytest -q -m "not slow" tests/ops tests/test_cuda.py tests/models

if [ $device = cuda ]; then
  for tool in memcheck racecheck; do
    # Without torch's caching allocator, every tensor has bounds of its own.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 step $tool 45 compute-sanitizer --tool $tool \
      --error-exitcode 1 --kernel-name kns=detops "$python" tests/samples.py cuda
  done
else
  step samples 45 "$python" tests/samples.py cpu
fi

step benchmark 110 "$python" -m benchmarks "${ROWS:-}" --device $device --threads 2 --rounds 3 \
  --baseline-only --json "$results/benchmark.json"
cat "$results/benchmark.log"
exit $failed
