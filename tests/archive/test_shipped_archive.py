import re

import pytest
from helpers import (
    ROOT,
)

import distill
from distill import archive
from distill.archive import overview

SHIPPED_ENTRIES = archive.entries(ROOT / "generated")


@pytest.mark.parametrize("entry", SHIPPED_ENTRIES, ids=lambda entry: entry.name)
def test_shipped_entries_verify_and_regenerate_exactly(entry):
    if entry.task.endswith("v5"):
        pytest.importorskip("mujoco")
    assert archive.verify([entry.name], episodes=2) == [(entry.name, None)]
    assert distill.emit(entry.name) == (entry.folder / "policy.py").read_text()
    assert entry.report.episodes == 1000 and entry.report.command.startswith("distill archive add")
    assert entry.report.made_by or entry.report.credit


def test_the_shipped_readme_is_current():
    root = ROOT / "generated"
    overview.check_generated_files(root)
    assert (root / "README.md").read_text(encoding="utf-8") == overview.render_readme(
        root, SHIPPED_ENTRIES
    )


def test_the_shipped_list_has_one_line_for_each_entry_at_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("archive", "list").out.splitlines()[2:-2]
    assert [line.split()[0] for line in lines] == [entry.name for entry in SHIPPED_ENTRIES]
    assert max(map(len, lines)) <= 80


def test_the_shipped_walkers_are_at_most_69_lines_of_100_columns():
    for name in ("eigen-5bit", "post"):
        lines = (ROOT / "generated/BipedalWalker-v3" / name / "policy.py").read_text().splitlines()
        assert len(lines) <= 69 and max(map(len, lines)) <= 100


def test_the_readmes_records_match_the_reports():
    reports = {entry.name: entry.report for entry in SHIPPED_ENTRIES}
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(
        r"\| \[(\d+)\]\(generated/(\S+)/policy.py\) \| (\S+) \| (\S+) to (\S+) \| (\d+)", text
    )
    assert len(rows) >= 8
    for size, name, *values in rows:
        report = reports[name]
        expected_values = [round(value, 1) for value in (report.mean, *report.ci, report.failures)]
        assert (int(size), list(map(float, values))) == (report.bytes, expected_values)
