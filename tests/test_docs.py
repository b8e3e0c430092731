"""The docs' `console` and `pycon` examples run, after their `python` files have been saved."""

import doctest
import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if re.search("```(console|pycon)", p.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    blocks = re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for language, text in blocks:
        if language == "python":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        for line in text.splitlines() if language == "console" else ():
            result = cli(*shlex.split(line.removeprefix("$ distill")))
            assert result.status == 0, (line, result.err)
        if language == "pycon":
            example = doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
            assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link
