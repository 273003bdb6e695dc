#!/usr/bin/env bash
# Builds detops for this machine's GPU, and times, tests and sanitizes it there.
#
#   scripts/gpu_check.sh [step...] [results folder]
#
# The steps, most valuable first. With none named, all run.
#   build      always runs; it takes a moment once it is done
#   roi_align, nms, model
#              time those against torchvision, and then a whole Mask R-CNN, stock and converted
#   check      python -m detops_torch check
#   tests      the operator and model tests
#   memcheck, racecheck, initcheck, synccheck
#              compute-sanitizer's tools
#   benchmark  times every row, or those that match ROWS
#
# Needs torch, torchvision, nvcc, CMake and Ninja, and no network. If pytest is missing, bring it:
#   pip download --dest build/wheels pytest pytest-xdist
# Output is logged as it comes, so a step that is cut short keeps what it had. The time limits are
# only against hangs, and TIME_FACTOR stretches them. Without a GPU it rehearses on the CPU.
set -uo pipefail
cd "$(dirname "$0")/.."

all_steps=(roi_align nms model check tests memcheck racecheck initcheck synccheck benchmark)
steps=() results=${OUT:-out/gpu}
for argument; do
  if [[ " build ${all_steps[*]} " == *" $argument "* ]]; then
    steps+=("$argument")
  elif [[ $argument == */* || -d $argument ]]; then
    results=$argument
  else
    echo "$argument is no step. Write a new folder as ./$argument; the steps are: ${all_steps[*]}" >&2
    exit 2
  fi
done
((${#steps[@]})) || steps=("${all_steps[@]}")
results=$(realpath -m "$results")
python=${PYTHON:-python3}
mkdir -p "$results"
failed=0

note() {
  echo "$*" | tee -a "$results/summary.txt"
}

# logged NAME LOG SECONDS COMMAND...
logged() {
  local name=$1 log=$results/$2.log limit=$(($3 * ${TIME_FACTOR:-1})) start=$SECONDS verdict=passed
  shift 3
  echo "== $name" | tee -a "$log"
  timeout "$limit" "$@" 2>&1 | tee -a "$log" || { verdict="FAILED ($?)"; failed=1; }
  note "$name: $verdict in $((SECONDS - start)) s"
  [ "$verdict" = passed ]
}

architecture=$("$python" -c "import torch
if torch.cuda.is_available(): print('%d.%d' % torch.cuda.get_device_capability())")
device=${architecture:+cuda}
device=${device:-cpu}
note "device: $device"

export PYTHONPATH=$PWD:$PWD/build/gpu-packages${PYTHONPATH:+:$PYTHONPATH}
export DETOPS_TEST_DEVICES=$device PYTHONUNBUFFERED=1

build() {
  logged configure build 120 cmake -S . -B build/gpu -G Ninja -DDETOPS_CUDA=1 -DDETOPS_AVX512=0 \
    -DTORCH_CUDA_ARCH_LIST="${architecture:-9.0}" -DCMAKE_CUDA_FLAGS=-lineinfo \
    -DCMAKE_INSTALL_PREFIX="$PWD/detops_torch" \
    -DDETOPS_TORCH_DIR="$("$python" -c "import torch; print(torch.__path__[0])")" &&
    logged build build 600 cmake --build build/gpu --target install
}

# benchmark NAME ROWS [OPTION...]
benchmark() {
  logged "$1" speed 600 "$python" -m benchmarks "$2" --device "$device" --threads 2 --rounds 3 \
    --baseline-only "${@:3}"
}

run_tests() {
  if ! "$python" -c "import pytest, xdist" 2>/dev/null; then
    for wheel in build/wheels/*.whl; do "$python" -m zipfile -e "$wheel" build/gpu-packages; done
  fi
  local cores=$(nproc) parallel=()
  "$python" -c "import xdist" 2>/dev/null && parallel=(--numprocesses $((cores < 8 ? cores : 8)))
  OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive logged tests tests 600 "$python" -m pytest -q \
    --tb=short "${parallel[@]}" -m "not slow" tests/ops tests/test_cuda.py tests/models
}

sanitize() {
  local command=(compute-sanitizer --tool "$1" --error-exitcode 1 --print-limit 20)
  # initcheck must see torch's kernels too, or what they wrote would count as unwritten.
  [ "$1" = initcheck ] || command+=(--kernel-name kns=detops)
  local name=$1
  [ "$device" = cuda ] || command=() name="the samples for $1, without the tool"
  # Without torch's caching allocator, every tensor has bounds of its own.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 logged "$name" sanitizers 300 "${command[@]}" \
    "$python" tests/samples.py "$device"
}

build >/dev/null || { tail -n 40 "$results/build.log"; exit 1; }
for step in "${steps[@]}"; do
  case $step in
    roi_align) benchmark roi_align '^(multi_scale_)?roi_align( backward)?, .* on ' ;;
    nms) benchmark nms '^(batched_|multiclass_)?nms, [0-9,]+ (boxes( of 80|$)|x)' ;;
    model) logged model speed 300 "$python" -m benchmarks.models 'Mask R-CNN' --device "$device" ;;
    check) logged check check 600 "$python" -m detops_torch check ;;
    tests) run_tests ;;
    *check) sanitize "$step" ;;
    benchmark) benchmark benchmark "${ROWS:-}" --json "$results/benchmark.json" ;;
  esac
done
cat "$results/summary.txt"
exit $failed
