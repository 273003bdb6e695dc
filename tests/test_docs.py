import importlib.util
import re

import pytest
from support import ROOT, output_of, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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
