"""scripts/gpu_check.sh and its helper, with stand-ins for the tools that they run."""

import os
import subprocess

import pytest
from support import ROOT, output_of, run_python

pytestmark = pytest.mark.slow

REPORT = """========= Uninitialized __global__ memory read of size 4 bytes
=========     at void {kernel}<float>(float *)+0x90
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: detops::DeviceContext::argsort_rows() [0x1] in libdetops.so
=========
"""


def with_tools(folder, **scripts):
    for name, script in scripts.items():
        (folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name.replace("_", "-")).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize("kernel, status", [("cub::DeviceRadixSort", 0), ("detops::cuda::pool", 1)])
def test_initcheck_is_judged_by_our_own_frames(tmp_path, kernel, status):
    path = with_tools(tmp_path, compute_sanitizer=f"echo '{REPORT.format(kernel=kernel)}'")
    process = run_python("scripts/compute_sanitizer.py", "initcheck", "true", PATH=path)
    assert (process.returncode, kernel in process.stdout) == (status, bool(status))


def test_a_step_that_hangs_costs_only_its_share(tmp_path):
    python = 'case "$*" in *roi_align*) sleep 1000 ;; esac'
    path = with_tools(tmp_path, cmake="", stand_in=python)
    settings = os.environ | {"PATH": path, "PYTHON": "stand-in", "DEADLINE": "30"}
    command = [ROOT / "scripts" / "gpu_check.sh", tmp_path]
    assert subprocess.run(command, env=settings, capture_output=True, timeout=99).returncode == 1
    verdicts = [line.partition(" after")[0] for line in (tmp_path / "summary.txt").open()][1:]
    later = [f"{step}: passed" for step in ("nms", "model", "check")]
    assert verdicts == ["build: passed", "roi_align: FAILED, stopped", *later]


def test_a_missing_peer_costs_only_its_own_column():
    script = """
import runpy, sys
sys.modules["pycocotools"] = None
sys.argv = ["benchmarks", "rle|mask_", "--threads", "2", "--rounds", "1"]
runpy.run_module("benchmarks", run_name="__main__")
"""
    table = output_of(run_python("-c", script))
    assert table.count("| 2 threads |") == 5 and "pycocotools" not in table
