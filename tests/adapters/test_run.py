"""`python -m detops_torch run`, and hosts that are absent or unknown."""

import importlib.util
import shlex
import shutil
import signal
import sys
import types
from pathlib import Path

import pytest
import torch
from hosts import needs
from support import ROOT, output_of, run_python

import detops_torch

HOSTS = ["mmcv", "detectron2", "ultralytics"]

REPORT = """
import sys
print(__name__, sys.argv, sys.path, "torch" in sys.modules)
print(getattr(sys.modules.get("sitecustomize"), "MINE", None))
sys.exit(7)
"""

WORKERS = """
import os, sys
import torch
from mmcv.ops import nms

def kept(_):
    return len(nms(torch.tensor([[0, 0, 9, 9.0]] * 3), torch.rand(3), 0.5)[1])

if __name__ == "__main__":
    for method in ("fork", "spawn"):
        options = {"num_workers": 1, "multiprocessing_context": method, "collate_fn": kept}
        assert list(torch.utils.data.DataLoader([0], **options)) == [kept(0)] == [1]
    print("rank", os.environ["RANK"], "on detops:", "detops_torch" in sys.modules)
"""


def run(*words, **options):
    return run_python("-m", "detops_torch", "run", *words, **options)


@pytest.mark.slow
@pytest.mark.parametrize("program", [["report.py"], ["-m", "report"]])
def test_the_program_sees_what_python_would_show_it(tmp_path, program):
    (tmp_path / "report.py").write_text(REPORT)
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = 'kept'")
    words = *program, "--help", "-m", "a b", "--"
    options = {"cwd": tmp_path, "PYTHONPATH": f"{tmp_path / 'site'}:{ROOT}"}
    ours, plain = run(*words, **options), run_python(*words, **options)
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, plain.stdout, "")
    assert "kept" in ours.stdout


@pytest.mark.slow
def test_signals_commands_and_mistakes():
    assert run("sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    assert run("/bin/sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    assert "can't open file" in run("absent.py").stderr
    assert "name a script" in run().stderr


@pytest.mark.slow
def test_a_command_stays_in_an_environment_that_is_not_activated():
    asking = "python", "-c", "import sys; print(sys.prefix)"
    for command in (asking, ("sh", "-c", shlex.join(asking))):
        assert output_of(run(*command, PATH="/usr/bin:/bin")) == f"{sys.prefix}\n"


@pytest.mark.slow
@pytest.mark.parametrize("text", ["echo hello", "#!/absent/sh"])
def test_a_script_that_cannot_start_gets_a_message(tmp_path, text):
    (tmp_path / "script").write_text(text)
    (tmp_path / "script").chmod(0o755)
    process = run(tmp_path / "script")
    assert process.returncode == 1 and process.stderr.startswith("detops cannot run")


@pytest.mark.slow
@needs("mmcv")
def test_reaches_torchrun_and_the_workers_of_a_data_loader(tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1"
    log = output_of(run(*launcher, tmp_path / "workers.py"))
    assert "rank 0 on detops: True" in log


@pytest.mark.slow
def test_a_program_goes_on_with_a_version_that_is_not_recognised(tmp_path):
    (tmp_path / "ultralytics.py").write_text("__version__ = '9.0.1'")
    process = run("-c", "import ultralytics; print('done')", cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert output_of(process) == "done\n"
    assert "does not recognise ultralytics 9.0.1" in process.stderr


@pytest.mark.parametrize("host", HOSTS)
def test_an_absent_host_is_named(host, monkeypatch):
    monkeypatch.setitem(sys.modules, host, None)
    adapter = getattr(detops_torch.adapters, host)
    with pytest.raises(ModuleNotFoundError, match=f"cannot adapt {host}, which is not installed"):
        adapter.install()
    adapter.uninstall()


@pytest.mark.parametrize("host", HOSTS)
def test_an_unknown_version_is_left_as_it_was(host, monkeypatch):
    unknown = types.ModuleType(host)
    unknown.__version__ = "1.7.2"
    monkeypatch.setitem(sys.modules, host, unknown)
    before = dict(vars(unknown))
    with pytest.warns(UserWarning, match=f"does not recognise {host} 1.7.2"):
        assert not getattr(detops_torch.adapters, host).install()
    assert vars(unknown) == before


@pytest.mark.parametrize("host", ["mmdet", "detectron2", "ultralytics"])
def test_convert_warns_only_of_a_host_whose_modules_it_meets(host, monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, host, types.SimpleNamespace(__version__="2.28.2"))
    detops_torch.convert(torch.nn.MaxPool2d(2))
    assert not recwarn
    theirs = type("Head", (torch.nn.Sequential,), {"__module__": f"{host}.heads"})
    with pytest.warns(UserWarning, match=f"does not recognise {host} 2.28.2"):
        detops_torch.convert(theirs(torch.nn.MaxPool2d(2)))


@pytest.mark.slow
@needs("mmcv")
def test_a_function_that_was_edited_in_place_keeps_running(tmp_path):
    source = Path(importlib.util.find_spec("mmcv").origin).parent
    shutil.copytree(source, tmp_path / "mmcv", ignore=shutil.ignore_patterns("csrc", "*.pyc"))
    file = tmp_path / "mmcv" / "ops" / "nms.py"
    file.write_text(file.read_text().replace("return boxes, keep", "return 'edited', keep"))
    script = """
import torch, mmcv.ops
print(mmcv.ops.batched_nms(torch.ones(1, 4), torch.ones(1), torch.ones(1), {"iou_threshold": 1})[0])
"""
    process = run("-c", script, cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert output_of(process) == "edited\n"
    assert "detops leaves batched_nms as it is" in process.stderr
