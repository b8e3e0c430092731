import shutil
from pathlib import Path

import pytest
from helpers import ROOT

from distill.storage.paths import lock_path


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def run_directory():
    shutil.copytree(ROOT / "generated/CartPole-v1/eigen-5bit", "r")
    return Path("r")


@pytest.mark.parametrize(
    "command",
    [
        "shrink r -o r",
        "run CartPole-v1 --polish r -o r",
        "run CartPole-v1 --teacher r/policy.py:policy -o r",
        "train CartPole-v1 --polish r -o r/full.json",
        "train CartPole-v1 --teacher r/policy.json -o link.json",
        "quantize r -o r/full.json",
        "quantize r/policy.json -o link.json",
        "quantize q.partial.json -o q.json",
        "compare eigen-full.json -o .",
    ],
)
def test_no_command_replaces_its_own_input(assert_usage_error, run_directory, command):
    Path("link.json").symlink_to("r/policy.json")
    for name in ("q.partial.json", "eigen-full.json"):
        shutil.copy("r/full.json", name)
    before = read_tree(".")
    assert_usage_error(*command.split(), "--force", expected_message="is this command's input")
    assert read_tree(".") == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run CartPole-v1", "policy.h"),
        ("run CartPole-v1", "report.json"),
        ("run CartPole-v1 --seeds 2", "seed-1.json"),
        ("shrink r", "policy.py"),
        ("compare r", "compare.csv"),
    ],
)
def test_force_keeps_a_users_file_with_a_results_name(
    assert_usage_error, run_directory, command, name
):
    Path("mine").mkdir()
    Path("mine", name).write_text('{"mine": true}')
    assert_usage_error(
        *command.split(), "-o", "mine", "--force", expected_message="was not written by distill"
    )
    assert read_tree("mine") == {Path("mine", name): b'{"mine": true}'}


def test_a_second_quantize_to_the_same_file_is_rejected(assert_usage_error, policy_path):
    with lock_path("q.json"):
        assert_usage_error(
            "quantize", policy_path, "-o", "q.json", expected_message="Another distill job"
        )
