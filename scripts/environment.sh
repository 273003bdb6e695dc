# Sourced by the scripts that test detops beside another torch.

# make_environment <folder> <torch version> [packages]
make_environment() {
  local folder=$1 version=$2
  shift 2
  uv venv --quiet --clear --python "$(command -v python)" "$folder"
  uv pip install --quiet --compile-bytecode --python "$folder" "torch==$version.*" torchvision "$@"
}

# run_demo <folder> [arguments]: from outside the checkout, with only the environment on the PATH.
run_demo() {
  local folder=$1 examples=$PWD/examples
  shift
  (
    cd "$folder"
    export PATH=$folder/bin DETOPS_CACHE_DIR=$folder/cache
    unset CXX
    python -m detops_torch
    python "$examples/mask_rcnn.py" "$@"
  )
}
