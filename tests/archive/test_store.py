import itertools
import subprocess
from pathlib import Path

import pytest
from archive_helpers import ENTRY_DIRECTORY, add_entry, edit_entry_file
from helpers import (
    DISTILL_COMMAND,
    SUBPROCESS_ENV,
)

from distill import DistillError, archive, files
from distill.archive.store import CHECKSUM_FILE


@pytest.mark.parametrize(
    "user_file",
    ["scores.png", "README.md", "Matching-v0/good"]
    + [f"Matching-v0/good/{name}" for name in ("NOTES.md", "policy.json", CHECKSUM_FILE)],
)
def test_add_refuses_to_replace_a_users_file_even_with_force(user_file):
    files.write_atomically(Path("mine", user_file), "mine")
    with pytest.raises(DistillError, match=r"not written by distill|not an archive entry"):
        add_entry(force=True)
    assert [path.read_text() for path in Path("mine").rglob("*") if path.is_file()] == ["mine"]


def test_replacing_and_refreshing_keep_the_users_files():
    add_entry()
    names = ["good/NOTES.md", "good/logs/1.txt", ".good.old/policy.json", ".good.new/a", "play.gif"]
    for name in names:
        files.write_atomically(ENTRY_DIRECTORY.parent / name, "mine")
    add_entry(bits=4, force=True)
    edit_entry_file(
        "policy.py", "import numpy", "# an older template\nimport numpy", update_checksum=True
    )
    assert archive.verify(root="mine", refresh=True) == [("Matching-v0/good", None)]
    assert [(ENTRY_DIRECTORY.parent / name).read_text() for name in names] == ["mine"] * len(names)


@pytest.mark.parametrize("completed_renames", range(3))
def test_an_interrupted_replacement_loses_no_file(completed_renames, monkeypatch):
    add_entry()
    (ENTRY_DIRECTORY / "NOTES.md").write_text("mine")
    rename, calls = Path.rename, itertools.count()

    def rename_until_interrupted(path, target):
        if next(calls) >= completed_renames:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename_until_interrupted)
        add_entry(bits=4, force=True)
    assert archive.verify(root="mine", episodes=2) == [("Matching-v0/good", None)]
    add_entry(bits=4, force=True)
    assert [path.name for path in ENTRY_DIRECTORY.parent.iterdir()] == ["good"]
    assert (ENTRY_DIRECTORY / "NOTES.md").read_text() == "mine"


def test_concurrent_writers_lose_no_entry(policy_path):
    command = [
        *DISTILL_COMMAND,
        "archive",
        "add",
        policy_path,
        "--env",
        "environments:Matching-v0",
        "--episodes",
        "50",
    ]
    writers = [subprocess.Popen([*command, "--name", name], env=SUBPROCESS_ENV) for name in "abb"]
    assert sorted(writer.wait() for writer in writers) == [0, 0, 2]
    assert [r.problem for r in archive.verify(envs=["environments:Matching-v0"])] == [None, None]
    assert Path("generated/README.md").read_text(encoding="utf-8").count("policy.py)") == 2
