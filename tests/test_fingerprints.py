"""Which edits to a library's source are noticed."""

import importlib.util
import itertools

import pytest

from detops_torch._switch.sources import fingerprint

UNLIKE = [
    "def f(keep, n): return keep[:n]",
    "def f(keep, n): return keep[n:]",
    "def f(keep, n): return keep[::n]",
    "def f(keep, /, n): return keep[:n]",
    "def f(keep, *n): return keep[:n]",
    "def f(keep, **n): return keep[:n]",
    "@cache\ndef f(keep, n): return keep[:n]",
    "def f(keep, n): return keep[:n]\nif fast:\n def f(keep, n): return keep",
    "def f(a):\n if a:\n  b()\n  c()\n else:\n  d()",
    "def f(a):\n if a:\n  b()\n else:\n  c()\n  d()",
    "def f():\n try:\n  a()\n  b()\n finally:\n  c()",
    "def f():\n try:\n  a()\n finally:\n  b()\n  c()",
    "def f(*, a=1, b=2): pass",
    "def f(*, a=2, b=1): pass",
    "def f(*, a=1, b): pass",
    "def f(*, a, b=1): pass",
    "def f(): return {a: b, **c}",
    "def f(): return {**a, b: c}",
    "def f(): global a",
    "def f(): global b",
    *(
        f"def f(): return {x}"
        for x in ("None", "...", "0", "0.0", "False", "0j", "''", "b''", "b'a'")
    ),
]


@pytest.fixture
def of_source(tmp_path):
    numbers = itertools.count()

    def of(source, name="f"):
        path = tmp_path / f"host{next(numbers)}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        return fingerprint(importlib.util.module_from_spec(spec), name)

    return of


def test_code_that_differs_has_another_fingerprint(of_source):
    assert len({*map(of_source, UNLIKE), of_source("")}) == len(UNLIKE) + 1


def test_comments_annotations_and_layout_do_not_count(of_source):
    plain = "class A:\n def forward(self, a=1): return a + u'b'"
    dressed = "class A:\n def forward(self, a: int = 1) -> str:\n  'Doc'\n  return (a +\n 'b')  # c"
    assert (
        of_source(plain, "A.forward")
        == of_source(dressed, "A.forward")
        != of_source(plain, "A.other")
    )
