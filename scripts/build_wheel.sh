#!/usr/bin/env bash
# Builds dist/*.whl: every kernel, and a binding for each torch, for any Linux with glibc 2.28.
#
#   scripts/build_wheel.sh 2.11 2.12 ...
#
# Needs uv and nvcc. The compiler comes from conda-forge through micromamba, unless CXX names one
# that targets glibc 2.28, as in the manylinux image. WHEEL_ARCHITECTURES limits the GPUs.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/wheel machine=$(uname -m)

if [ -z "${CXX:-}" ]; then
  subdir=linux-${machine/x86_64/64}
  [ -d "$work/toolchain" ] || micromamba create --yes --quiet --prefix "$work/toolchain" \
    --channel conda-forge "gxx_$subdir=13" "sysroot_$subdir=2.28"
  # conda's compiler would write its own folder into each library's search path.
  sed -i -E 's/-rpath +[^ }]+//g' "$work"/toolchain/lib/gcc/*/*/specs
  export CXX=$work/toolchain/bin/$machine-conda-linux-gnu-g++

  # As manylinux's own compiler does, link to the oldest libstdc++ that we support, and take
  # whatever that lacks from the new one's archive. Exceptions stay with the system's runtime.
  [ -d "$work/runtime" ] || micromamba create --yes --quiet --no-deps --prefix "$work/runtime" \
    --channel conda-forge libstdcxx-ng=7.5
  mkdir -p "$work/link"
  echo "INPUT(\"$work/runtime/lib/libstdc++.so.6\" -l:libstdc++.a)" >"$work/link/libstdc++.so"
  export LDFLAGS="-L$work/link -Wl,--exclude-libs,libstdc++.a -Wl,--gc-sections"
fi

folders=
for version; do
  uv pip install --quiet --no-deps --target "$work/torch-$version" "torch==$version.*"
  folders+=${folders:+;}$work/torch-$version/torch
done

# Building from the sdist shows that it is complete, and leaves out whatever else is lying here.
rm -rf "$work/dist"
DETOPS_TORCH_DIR=$folders DETOPS_CUDA=1 TORCH_CUDA_ARCH_LIST=${WHEEL_ARCHITECTURES:-All} \
  DETOPS_AVX512=1 DETOPS_DEVELOP=0 CUDAHOSTCXX=$CXX LDFLAGS="${LDFLAGS:-} -s" \
  uv build --out-dir "$work/dist"

# This fails if a library needs a newer glibc or libstdc++. torch brings the two that are excluded.
uv tool run --with patchelf auditwheel repair --plat "manylinux_2_28_$machine" --only-plat \
  --exclude libc10.so --exclude libtorch_cpu.so --wheel-dir dist "$work"/dist/*.whl
