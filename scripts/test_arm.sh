#!/usr/bin/env bash
# Cross-compiles for 64-bit Arm, and runs the operator tests on the NEON kernels under qemu.
#
#   scripts/test_arm.sh 2.11 [arguments for pytest]
#
# Needs uv, micromamba for an Arm Python, and Debian's g++-aarch64-linux-gnu and qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1 work=$PWD/build/arm
shift

[ -d "$work/python" ] || micromamba create --yes --quiet --prefix "$work/python" \
  --platform linux-aarch64 --channel conda-forge python=3.11 libgomp libstdcxx
uv pip install --quiet --python-platform aarch64-manylinux_2_28 --python-version 3.11 \
  --target "$work/packages" "torch==$version.*" torchvision onnx pytest shapely

cmake -S . -B "$work/build" -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DDETOPS_WERROR=1 -DDETOPS_CUDA=0 \
  -DDETOPS_TORCH_DIR="$work/packages/torch" -DCMAKE_INSTALL_PREFIX="$work/packages/detops_torch"
cmake --build "$work/build"
rm -rf "$work/packages/detops_torch"
git ls-files -z detops_torch | xargs -0 cp --parents --target-directory "$work/packages"
cmake --install "$work/build" >/dev/null

# -P and the empty pythonpath keep this checkout's own build out of the way.
arm_python=(env PYTHONPATH="$work/packages:$PWD/tests"
  qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$work/python/bin/python3.11" -P)
"${arm_python[@]}" -m detops_torch | grep "instruction set: *NEON"
# qemu would take an hour over the larger convolutions, and Arm runs torch's kernel for those.
OMP_WAIT_POLICY=passive "${arm_python[@]}" -m pytest -q -o pythonpath= tests/ops -m "not slow" \
  -k "not opcheck and not script and not fake and (not test_conv2d or random_shapes)" "$@"
