name: Tools
description: Python, micromamba, and room on the disk for torch and CUDA.

runs:
  using: composite
  steps:
    - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      shell: bash
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: mamba-org/setup-micromamba@v2
      with:
        environment-name: cuda
        create-args: --channel conda-forge cuda-nvcc=13 cuda-cudart-dev=13
        init-shell: none
    - run: ln -s "$MAMBA_ROOT_PREFIX/envs/cuda" "$RUNNER_TEMP/cuda" && echo "CUDACXX=$RUNNER_TEMP/cuda/bin/nvcc" >>"$GITHUB_ENV"
      shell: bash
