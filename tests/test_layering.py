"""The rules of docs/architecture.md, on who includes whom."""

import re

import pytest
from support import ROOT

CSRC = ROOT / "csrc"
SOURCES = {str(p.relative_to(CSRC)): p.read_text() for p in sorted(CSRC.rglob("*.*"))}
ALLOWED = {
    "core": {"core"},
    "cpu": {"core", "cpu"},
    "cuda": {"core", "cuda"},
    "binding": {"core", "binding", "detops"},
    "overrides": {"core", "binding", "overrides", "detops"},
    "include": set(),
}


def own_includes(name):
    return re.findall(r'#include "(.+)"', SOURCES.get(name, ""))


def reached_from(name):
    return {name}.union(*map(reached_from, own_includes(name)))


def layer_of(name):
    folder, *_, file = name.split("/")
    if folder != "ops":
        return folder
    if re.match(r"op[._]", file):
        return "binding"
    return "cuda" if file.startswith("cuda") else "cpu"


@pytest.mark.parametrize("name", SOURCES)
def test_includes_run_one_way(name):
    layer, family = layer_of(name), name.rpartition("/")[0] + "/"
    reached = reached_from(name) - {name}
    assert {path.split("/")[0] for path in reached if not path.startswith(family)} <= ALLOWED[layer]
    if layer not in ("binding", "overrides"):
        assert "binding" not in map(layer_of, reached)
        assert not re.findall(r"#include <(?:ATen|c10|torch)/", SOURCES[name])


def test_only_the_isa_headers_know_the_instruction_set():
    intrinsic = r"\b(_mm\d*_\w+|__m\d{3}\w*|v\w+_[fsu](8|16|32|64))\b"
    conditional = r"# *(el)?if.*(AVX|SSE|NEON|F16C|FMA|aarch64|x86|_ISA|CAPABILITY)"
    found = {
        name for name, text in SOURCES.items() if re.search(f"{intrinsic}|{conditional}", text)
    }
    assert "cpu/isa/neon.h" in found and all(name.startswith("cpu/isa/") for name in found)


def test_every_note_that_is_cited_exists():
    text = re.sub(r"\n *// (?!Note)", " ", "\n".join(SOURCES.values()))
    written = set(re.findall(r"^// Note \[(.+?)\]", text, re.MULTILINE))
    assert set(re.findall(r"Note \[(.+?)\]", text)) == written


def test_the_operators_know_nothing_of_the_switch():
    for path in (ROOT / "detops_torch" / "ops").glob("*.py"):
        assert not re.findall(r"\.(_switch|models|adapters)\b.* import", path.read_text()), path
