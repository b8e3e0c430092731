import json
import re
from pathlib import Path

import pytest
from archive_helpers import ENTRY_DIRECTORY, add_entry, edit_entry_file
from helpers import (
    create_matching_policy,
)

import distill
from distill import DistillError, archive


def test_add_keeps_a_runs_command_and_full_precision_policy(cli):
    cli("run", "Matching-v0", "--steps", "40k", "-o", "out")
    assert cli("archive", "add", "out", "--name", "first", "--made-by", "earlier").status == 0
    (entry,) = archive.entries()
    assert (entry.standing, entry.report.episodes) == ("solved", 1000)
    assert entry.report.made_by == ["earlier", "distill run Matching-v0 --steps 40k -o out"]
    assert (
        entry.report.seeds.first
        != json.loads(Path("out/report.json").read_text())["seeds"]["first"]
    )
    assert (entry.folder / "full.json").read_text() == Path("out/full.json").read_text()
    assert "[first](Matching-v0/first/policy.py)" in Path("generated/README.md").read_text(
        encoding="utf-8"
    )
    assert cli("eval", "Matching-v0/first").status == 0


def test_add_requires_force_to_replace_and_keep_below_to_store_a_failure():
    add_entry()
    for name in ("good", "GOOD"):
        with pytest.raises(DistillError, match="--force"):
            add_entry(name)
    report, entry = add_entry(noise=3, force=True)
    assert entry is None and not report.passed and archive.entries("mine")[0].report.solved
    assert add_entry(noise=3, force=True, keep_below=True)[1].standing == "below the threshold"
    with pytest.raises(DistillError, match="must be up to 60"):
        add_entry("../outside")


@pytest.mark.parametrize("source", [ENTRY_DIRECTORY, ENTRY_DIRECTORY / "policy.json", None])
def test_adding_an_entry_onto_itself_keeps_its_provenance(source):
    add_entry(made_by=["distill train X-v0 --env-arg api_key=hunter2 -o /home/ada/full.json"])
    full_precision = (ENTRY_DIRECTORY / "full.json").read_text()
    edit_entry_file(
        "full.json", full_precision, create_matching_policy().to_json(), update_checksum=True
    )
    policy = source or distill.Policy.load(ENTRY_DIRECTORY / "policy.json")
    report, _ = archive.add(policy, "mine", name="good", episodes=60, force=True)
    assert distill.Policy.load(ENTRY_DIRECTORY / "full.json") == create_matching_policy()
    assert len(report.made_by) == 2 and report.made_by[0].startswith("distill train")
    assert not re.search("hunter2|/ada", (ENTRY_DIRECTORY / "report.json").read_text())
