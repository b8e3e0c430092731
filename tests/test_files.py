import os
import stat
from pathlib import Path

import pytest
from helpers import list_file_names

from distill import files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symlinks, FIFOs and file modes")


def test_force_follows_a_symlink_and_keeps_the_mode(cli, policy_path):
    target = Path("private/policy.py")
    files.write_atomically(target, "old")
    target.chmod(0o600)
    Path("link.py").symlink_to(target)
    assert cli("emit", policy_path, "-o", "link.py", "--force").status == 0
    assert Path("link.py").is_symlink() and "def policy" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert list_file_names("private") == ["policy.py"]


def test_a_dangling_symlink_needs_force_and_a_loop_is_an_error(
    cli, assert_usage_error, policy_path
):
    Path("link.py").symlink_to("missing.py")
    assert_usage_error("emit", policy_path, "-o", "link.py", expected_message="already exists")
    assert cli("emit", policy_path, "-o", "link.py", "--force").status == 0
    assert "def policy" in Path("missing.py").read_text()
    Path("loop.py").symlink_to("loop.py")
    assert_usage_error(
        "emit", policy_path, "-o", "loop.py", "--force", expected_message="Cannot write"
    )
    assert Path("loop.py").is_symlink()


def test_force_writes_to_a_fifo(cli, policy_path):
    os.mkfifo("pipe.py")
    descriptor = os.open("pipe.py", os.O_RDONLY | os.O_NONBLOCK)
    with os.fdopen(descriptor, "rb") as reader:
        assert cli("emit", policy_path, "-o", "pipe.py", "--force").status == 0
        assert b"def policy" in reader.read()
    assert Path("pipe.py").is_fifo()
