#!/usr/bin/env bash
# Installs from source beside an older torch, with pip and with uv. That torch must stay.
#
#   scripts/test_install.sh 2.11
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
version=$1 work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export DETOPS_DEVELOP=0 DETOPS_CACHE_DIR=$work/environment/cache

check() {
  make_environment "$work/environment" "$version" pip scikit-image tqdm
  time "$@"
  (cd "$work" && environment/bin/python -c "import detops_torch")  # under uv, this compiles
  run_demo "$work/environment" --steps 20 | tee "$work/log"
  grep -q "running torch: *$version\." "$work/log"
}

uv build --quiet --sdist --out-dir "$work"
check "$work/environment/bin/pip" install --quiet "$(echo "$work"/*.tar.gz)[torchvision]"
DETOPS_CUDA=0 check uv pip install --python "$work/environment" --no-cache "git+file://$PWD"
