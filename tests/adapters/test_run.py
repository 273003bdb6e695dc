"""`python -m detops_torch run`, and hosts that are absent or unknown."""

import importlib.util
import re
import shlex
import shutil
import signal
import sys
import types
from pathlib import Path

import pytest
import torch
import torchvision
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
import os
import torch
from mmcv.ops import nms

def kept(_):
    return len(nms(torch.tensor([[0, 0, 9, 9.0]] * 3), torch.rand(3), 0.5)[1])

if __name__ == "__main__":
    for method in ("fork", "spawn"):
        options = {"num_workers": 1, "multiprocessing_context": method, "collate_fn": kept}
        assert list(torch.utils.data.DataLoader([0], **options)) == [kept(0)] == [1]
    print("rank", os.environ["RANK"], "done")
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
    ours, plain = run("--quiet", *words, **options), run_python(*words, **options)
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
    assert process.returncode == 1 and "\ndetops cannot run" in process.stderr


@pytest.mark.slow
@needs("mmcv")
def test_reaches_torchrun_and_the_workers_of_a_data_loader(tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    process = run(*launcher, tmp_path / "workers.py")
    assert output_of(process).count("done") == 2
    assert process.stderr.count("detops is on") == process.stderr.count("detops served") == 1
    assert process.stderr.endswith("detops served these calls: nms 8.\n")  # half are the workers'


DISTRIBUTED = """
import sys, torch, torchvision
torch.manual_seed(0)
model = torchvision.models.resnet.Bottleneck(128, 32).eval()
maps = torch.randn(2, 128, 60, 60)
if is_launched := torch.distributed.is_torchelastic_launched():
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    maps = maps[[torch.distributed.get_rank()]]
model(maps).square().mean().backward()
if not is_launched or torch.distributed.get_rank() == 0:
    torch.save([weight.grad for weight in model.parameters()], sys.argv[1])
if is_launched:
    del model  # or gloo's threads could outlive Python
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_under_torchrun_give_the_gradients_of_one(tmp_path):
    script, one, two = (tmp_path / name for name in ("train.py", "one.pt", "two.pt"))
    script.write_text(DISTRIBUTED)
    output_of(run_python(script, one))
    launcher = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    process = run(*launcher.split(), script, two, GLOO_SOCKET_IFNAME="lo")
    output_of(process)
    assert "conv2d 6" in process.stderr and "strides" not in process.stderr
    for actual, expected in zip(torch.load(two), torch.load(one), strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.slow
def test_a_program_goes_on_with_a_version_that_is_not_recognised(tmp_path):
    (tmp_path / "mmcv.py").write_text("__version__ = '9.0.1'")
    process = run("-c", "import mmcv; print('done')", cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert output_of(process) == "done\n"
    assert "does not recognise mmcv 9.0.1" in process.stderr


@pytest.mark.parametrize("host", HOSTS)
def test_an_absent_host_is_named(host, monkeypatch):
    monkeypatch.setitem(sys.modules, host, None)
    adapter = getattr(detops_torch.adapters, host)
    with pytest.raises(ModuleNotFoundError, match=f"cannot adapt {host}, which is not installed"):
        adapter.install()
    adapter.uninstall()


UNKNOWN_VERSIONS = """
import sys, types, pytest, detops_torch
for host, added in {"mmcv": ["_ext"], "detectron2": ["_C"], "ultralytics": []}.items():
    unknown = sys.modules[host] = types.ModuleType(host)
    unknown.__version__ = "1.7.2"
    before = dict(vars(unknown))
    with pytest.warns(UserWarning, match=f"does not recognise {host} 1.7.2"):
        assert not getattr(detops_torch.adapters, host).install()
    assert [name for name in vars(unknown) if name not in before] == added
    detops_torch.uninstall()
    assert vars(sys.modules.pop(host)) == before
detops_torch.install()
print("done")
"""


@pytest.mark.slow
def test_an_unknown_version_gets_only_its_missing_extension():
    assert output_of(run_python("-c", UNKNOWN_VERSIONS)) == "done\n"


@pytest.mark.parametrize("host", ["mmdet", "detectron2", "ultralytics"])
def test_convert_warns_only_of_a_host_whose_modules_it_meets(host, monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, host, types.SimpleNamespace(__version__="2.28.2"))
    detops_torch.convert(torchvision.ops.RoIPool(2, 1))
    assert not recwarn
    theirs = type("Head", (torch.nn.Sequential,), {"__module__": f"{host}.heads"})
    with pytest.warns(UserWarning, match=f"does not recognise {host} 2.28.2"):
        detops_torch.convert(theirs(torchvision.ops.RoIPool(2, 1)))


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


BY_NAME = """
import torch
from torchvision.ops import box_iou, nms as suppress, roi_align
torch.manual_seed(0)
boxes, maps = torch.rand(500, 4).cumsum(1) * 20, torch.rand(1, 8, 60, 60)
for _ in range(3):
    kept = boxes[suppress(boxes, boxes[:, 0], 0.5)]
print(len(kept), f"{roi_align(maps, [kept], 7).mean():.4f} {box_iou(kept, kept).mean():.4f}")
roi_align(maps.half(), [kept.half()], 7)
"""


@pytest.mark.slow
def test_a_program_that_imports_by_name_gets_a_true_summary(tmp_path):
    (tmp_path / "program.py").write_text(BY_NAME)
    stock, ours = (
        run_python(tmp_path / "program.py"),
        run(tmp_path / "program.py", TMPDIR=str(tmp_path)),
    )
    assert output_of(ours) == output_of(stock) and not [*tmp_path.glob("detops-*")]
    first, served, *rest = ours.stderr.splitlines()
    assert first == "detops is on. A summary follows when the program ends."
    assert {*served.removeprefix("detops served these calls: ")[:-1].split(", ")} == {
        "nms 3",
        "roi_align 1",
        "box_iou 1",
    }
    assert rest == [
        "  roi_align ran as stock once, for dtypes other than all float32 or all float64."
    ]

    lines = run("--exclude", "nms,box_iou", tmp_path / "program.py").stderr.splitlines()
    assert lines[0].startswith("detops is on, except for nms, box_iou.")
    assert lines[1] == "detops served these calls: roi_align 1."
    assert "  box_iou ran as stock once, because box_iou is excluded." in lines
    assert "names 'nmss', which is neither" in run("--exclude=nmss", "program.py").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        "pass",
        "raise SystemExit(3)",
        "import os; os.kill(os.getpid(), 9)",
        "import os, sys; os.execv(sys.executable, [sys.executable, '-c', 'pass'])",
        "import detops_torch; detops_torch.uninstall(); import torchvision, torch;"
        "torchvision.ops.nms(torch.rand(9, 4), torch.rand(9), 0.5)",
    ],
)
def test_the_summary_comes_even_if_nothing_was_served(program):
    assert run("-c", program).stderr.splitlines()[1:] == ["detops served no call."]


@pytest.mark.slow
def test_a_shell_script_gets_one_summary_and_its_pythons_stay_silent(tmp_path):
    (tmp_path / "program.py").write_text(BY_NAME)
    script = f"python -c 'print(1)' 2>&1; for i in 1 2; do python {tmp_path}/program.py >&2; done"
    process = run("sh", "-c", script, TMPDIR=str(tmp_path))
    assert output_of(process) == "1\n" and not [*tmp_path.glob("detops-*")]
    assert process.stderr.count("detops served") == 1 and "nms 6" in process.stderr


@pytest.mark.slow
def test_a_host_that_is_imported_within_a_with_block_stays_on():
    script = """
import torch, detops_torch
with detops_torch.install():
    from torchvision.ops import nms
nms(torch.rand(9, 4), torch.rand(9), 0.5)
"""
    assert run("-c", script).stderr.endswith("calls: nms 1.\n")


@pytest.mark.slow
@pytest.mark.parametrize("first", ["torch", "torchvision", "detops_torch", "detops_torch.models"])
def test_whatever_the_program_imports_first(first):
    script = f"import {first}; from detectors import *; detector('ssd')(pictures())"
    process = run("-W", "error::UserWarning", "-c", script, PYTHONPATH="tests")
    summary = process.stderr.splitlines()[1]  # which convolutions are ours depends on the CPU
    assert re.fullmatch(r"detops served these calls: (conv2d \d+, )?batched_nms 2\.", summary)


@pytest.mark.slow
def test_the_command_works_in_a_clone_that_has_not_been_built(tmp_path):
    command = Path(sys.executable).with_name("detops")
    if not command.exists():
        pytest.skip("detops is not installed in this environment")
    (tmp_path / "detops_torch").mkdir()
    (tmp_path / "detops_torch" / "__init__.py").write_text("raise ImportError('not built')")
    (tmp_path / "program.py").write_text(BY_NAME)
    assert "instruction set:" in output_of(run_python(command, cwd=tmp_path))
    assert "nms" in output_of(run_python(command, "check", "^nms$", cwd=tmp_path))
    assert "calls: nms 3" in run_python(command, "run", "program.py", cwd=tmp_path).stderr
