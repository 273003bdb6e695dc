"""The choices that a build makes: CUDA architectures, and how many compilers run."""

import os
import runpy
import subprocess

import pytest
from support import ROOT, run_python

EVERY = "7.5;8.0;9.0+PTX;10.0;12.0"


def tool(path, output):
    path.write_text(f"#!/bin/sh\nprintf '{output}'\n")
    path.chmod(0o755)


def architectures(folder, requested, gpus=(), known="75 80 86 89 90 100 103 120 121", **settings):
    tool(folder / "nvcc", "".join(f"sm_{number}\n" for number in known.split()))
    tool(folder / "nvidia-smi", "".join(f"{gpu}\n" for gpu in gpus))
    (folder / "ask.cmake").write_text(f"""
cmake_minimum_required(VERSION 3.25)
include({ROOT}/cmake/cuda_architectures.cmake)
choose_cuda_architectures(chosen nvcc "{requested}")
message("${{chosen}}")
""")
    environment = {"PATH": f"{folder}:{os.environ['PATH']}", **settings}
    command = ["cmake", "-P", folder / "ask.cmake"]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr.strip()


@pytest.mark.parametrize(
    "requested, expected",
    [
        ("", EVERY),
        ("All", EVERY),
        ("8.6 9.0a;12.0+PTX", "8.6;9.0a;12.0+PTX"),
        ("Ampere Hopper", "8.0;8.6+PTX;9.0+PTX"),
        ("Blackwell", "10.0;10.3;12.0;12.1+PTX"),
        ("5.2 6.0;Volta;7.5", "7.5"),
    ],
)
def test_requested_architectures(tmp_path, requested, expected):
    assert architectures(tmp_path, requested) == expected


def test_default_architectures(tmp_path):
    assert architectures(tmp_path, "", ["8.6", "8.6", "9.0"]) == "8.6+PTX;9.0+PTX"
    assert architectures(tmp_path, "native", ["8.6"]) == "8.6+PTX"
    assert architectures(tmp_path, "", ["8.6"], CUDA_VISIBLE_DEVICES="") == EVERY
    # An nvcc from before Blackwell leaves that GPU to the PTX.
    assert architectures(tmp_path, "", ["12.0"], "60 75 80 90") == "7.5;8.0;9.0+PTX"


def test_bad_architectures_are_named(tmp_path):
    assert "not sm_90" in " ".join(architectures(tmp_path, "sm_90").split())
    assert "can build none of" in architectures(tmp_path, "6.1", known="61 75")


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/job", {"pod/memory.max": 8 << 30, "pod/job/cpu.max": "900000 100000"}, 5),
        ("0::/", {"memory.max": 1 << 29}, 1),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ("4:memory:/docker/a", {"memory/memory.limit_in_bytes": 6 << 30}, 4),
    ],
)
def test_jobs_respect_a_container(monkeypatch, tmp_path, membership, files, expected):
    job_count = runpy.run_path(str(ROOT / "build_support" / "jobs.py"))["job_count"]
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in {"proc/self/cgroup": membership, **contents}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.delenv("MAX_JOBS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    assert job_count(tmp_path) == expected
    monkeypatch.setenv("MAX_JOBS", "7")
    assert job_count(tmp_path) == 7


@pytest.mark.slow
def test_windows_is_refused_at_once():
    script = "import runpy, sys; sys.platform = 'win32'; runpy.run_path('setup.py')"
    preloaded = "import setuptools.command.bdist_wheel, setuptools.command.build_ext; "
    assert run_python("-c", preloaded + script).stderr.startswith("detops does not support Windows")
