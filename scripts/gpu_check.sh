#!/usr/bin/env bash
# Builds detops for this machine's GPU, and times, tests and sanitizes it there.
#
#   scripts/gpu_check.sh [all | step...] [results folder]
#
# The steps, most valuable first. With none named, those down to `check` run.
#   build      always runs; it takes a moment once it is done
#   roi_align, nms, model
#              time those against torchvision, and then a whole Mask R-CNN, stock and converted
#   check      python -m detops_torch check
#   tests      the operator and model tests, with a list of what was skipped
#   memcheck, racecheck, initcheck, synccheck
#              compute-sanitizer's tools
#   benchmark  times every row, or those that match ROWS
#
# Needs torch, torchvision, nvcc, CMake, Ninja and pytest, and no network. Without a GPU it rehearses
# on the CPU.
#
# The whole run ends within DEADLINE seconds. By default that is 9 minutes, which suits 16 cores, and
# more if later steps are named. After the build, a step may take its share of the time that is left,
# so one that hangs does not cost the others theirs. Output is logged as it comes.
set -uo pipefail
cd "$(dirname "$0")/.."

first_steps=(roi_align nms model check)
all_steps=("${first_steps[@]}" tests memcheck racecheck initcheck synccheck benchmark)
declare -A share=([build]=240 [roi_align]=45 [nms]=35 [model]=60 [check]=160 [tests]=300
  [memcheck]=120 [racecheck]=120 [initcheck]=120 [synccheck]=120 [benchmark]=240)

steps=() results=${OUT:-out/gpu}
for argument; do
  if [ "$argument" = all ]; then
    steps+=("${all_steps[@]}")
  elif [[ " build ${all_steps[*]} " == *" $argument "* ]]; then
    steps+=("$argument")
  elif [[ $argument == */* || -d $argument ]]; then
    results=$argument
  else
    echo "$argument is no step. Write a new folder as ./$argument; the steps are: ${all_steps[*]}" >&2
    exit 2
  fi
done
((${#steps[@]})) || steps=("${first_steps[@]}")
[ "${steps[0]}" = build ] || steps=(build "${steps[@]}")

shares_left=0
for step in "${steps[@]}"; do ((shares_left += share[$step])); done
deadline=${DEADLINE:-$((shares_left > 540 ? shares_left : 540))}
grace=3  # for a step to end once it is told to, before it is killed
failed=0
results=$(realpath -m "$results")
python=${PYTHON:-python3}
mkdir -p "$results"

note() {
  echo "$*" | tee -a "$results/summary.txt"
}

# logged LOG COMMAND...: runs the command of $step, within its share of the time.
logged() {
  local log=$results/$1.log start=$SECONDS verdict=passed
  local limit=$(((deadline - SECONDS) * share[$step] / shares_left - grace))
  [ "$step" != build ] || limit=$((deadline - SECONDS - grace))  # nothing can run without it
  ((shares_left -= share[$step]))
  echo "== $step" | tee -a "$log"
  timeout --kill-after "$grace" $((limit > 1 ? limit : 1)) "${@:2}" 2>&1 | tee -a "$log"
  case ${PIPESTATUS[0]} in
    0) ;;
    124 | 137) verdict="FAILED, stopped" failed=1 ;;
    *) verdict=FAILED failed=1 ;;
  esac
  note "$step: $verdict after $((SECONDS - start)) s"
  [ "$verdict" = passed ]
}

{ read -r torch_folder; read -r architecture; } < <(timeout 60 "$python" -c "import torch
print(torch.__path__[0])
if torch.cuda.is_available(): print('%d.%d' % torch.cuda.get_device_capability())")
device=${architecture:+cuda}
device=${device:-cpu}
note "device: $device"

export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} DETOPS_TEST_DEVICES=$device PYTHONUNBUFFERED=1

build() {
  logged build bash -c 'cmake "$@" && cmake --build build/gpu --target install' - \
    -S . -B build/gpu -G Ninja -DDETOPS_CUDA=1 -DDETOPS_AVX512=0 \
    -DTORCH_CUDA_ARCH_LIST="${architecture:-9.0}" -DCMAKE_CUDA_FLAGS=-lineinfo \
    -DCMAKE_INSTALL_PREFIX="$PWD/detops_torch" -DDETOPS_TORCH_DIR="$torch_folder"
}

# benchmark ROWS [OPTION...]
benchmark() {
  logged speed "$python" -m benchmarks "$@" --device "$device" --threads 2 --rounds 3 --baseline-only
}

run_tests() {
  local cores=$(nproc) parallel=()
  "$python" -c "import xdist" 2>/dev/null && parallel=(--numprocesses $((cores < 8 ? cores : 8)))
  OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive logged tests "$python" -m pytest -q -rfEs --tb=short \
    "${parallel[@]}" -m "not slow" tests/ops tests/test_{cuda,first_use}.py tests/models
}

sanitize() {
  local tool=()
  [ "$device" = cpu ] || tool=("$python" scripts/compute_sanitizer.py "$step")
  logged sanitizers "${tool[@]}" "$python" tests/samples.py "$device"
}

for step in "${steps[@]}"; do
  case $step in
    build) build >/dev/null || { tail -n 40 "$results/build.log" "$results/summary.txt"; exit 1; } ;;
    roi_align) benchmark '^(multi_scale_)?roi_align( backward)?, .* on ' ;;
    nms) benchmark '^(batched_|multiclass_)?nms, [0-9,]+ (boxes( of 80|$)|x)' ;;
    model) logged speed "$python" -m benchmarks.models 'Mask R-CNN$' --device "$device" ;;
    check) logged check "$python" -m detops_torch check --timeout 30 ;;
    tests) run_tests ;;
    *check) sanitize ;;
    benchmark) benchmark "${ROWS:-}" --json "$results/benchmark.json" ;;
  esac
done
cat "$results/summary.txt"
exit $failed
