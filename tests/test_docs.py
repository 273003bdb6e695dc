import doctest
import importlib.util
import inspect
import re

import pytest
import torch
from support import ROOT, output_of, run_python

import detops_torch

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
HOSTS = {"mmdetection": "mmdet", "detectron2": "detectron2", "ultralytics": "ultralytics"}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    if page.stem in HOSTS and not importlib.util.find_spec(HOSTS[page.stem]):
        pytest.skip("`make test-hosts` runs this page")
    (tmp_path / "page.py").write_text("\n".join(snippets(page)))
    output_of(run_python("page.py", cwd=tmp_path, PYTHONPATH=str(ROOT), YOLO_OFFLINE="1"))


@every_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", detops_torch.__all__)
def test_is_on_the_api_page_with_an_example_that_runs(name):
    assert f"::: detops_torch.{name}\n" in (ROOT / "docs" / "api.md").read_text()
    function = getattr(detops_torch, name)
    if inspect.isfunction(function):
        namespace = {"torch": torch, **vars(detops_torch)}
        (examples,) = doctest.DocTestFinder().find(function, globs=namespace)
        failed, attempted = doctest.DocTestRunner().run(examples)
        assert attempted and not failed
