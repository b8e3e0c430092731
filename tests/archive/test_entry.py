import html
import shutil
from pathlib import Path

from archive_helpers import ENTRY_DIRECTORY, add_entry, copy_fixture_entry
from helpers import (
    DATA,
)
from PIL import Image

from distill import archive
from distill.archive import overview


def test_list_filters_and_marks_the_frontier(cli):
    add_entry("small")
    add_entry("large", bits=8, noise=0.2, keep_below=True)
    records = cli("archive", "list", "--archive", "mine", "--json").json["entries"]
    assert [(entry["name"][12:], entry["frontier"]) for entry in records] == [
        ("small", True),
        ("large", False),
    ]
    assert "large" not in cli("archive", "list", "--archive", "mine", "--max-bytes", 80).out
    assert "small" not in cli("archive", "list", "--archive", "mine", "--family", "mlp").out
    assert "BipedalWalker-v3/post" in cli("archive", "list", "--task", "walker").out


def test_show_prints_any_target(cli, assert_usage_error):
    assert (
        "export function walk(obs)"
        in cli("archive", "show", "BipedalWalker-v3/post", "--target", "js", "--name", "walk").out
    )
    assert_usage_error(
        "archive",
        "show",
        "BipedalWalker/post",
        expected_message="Did you mean BipedalWalker-v3/post",
    )


def test_thresholds_stars_and_public_scores_apply_only_to_their_own_task(cli):
    copy_fixture_entry("plain")
    copy_fixture_entry("failed", bytes=1, passed=False)
    copy_fixture_entry("short", bytes=2, env_args={"max_episode_steps": 50})
    copy_fixture_entry("module", bytes=3, env="mine:CartPole-v1")
    records = cli("archive", "list", "--archive", "mine", "--json").json["entries"]
    assert {e["name"][12:]: (e["frontier"], e["standing"], e["env_args"]) for e in records} == {
        "plain": (True, "solved", {}),
        "failed": (False, "solved", {}),
        "short": (True, "no threshold", {"max_episode_steps": 50}),
        "module": (True, "solved", {}),
    }
    assert "max_episode_steps=50" in cli("archive", "list", "--archive", "mine").out
    assert "short" not in cli("archive", "list", "--archive", "mine", "--solved").out
    overview.write_overview(Path("mine"))
    sections = html.unescape(Path("mine/README.md").read_text("utf-8")).split("\n## ")[1:]
    assert {section.splitlines()[0]: "| public |" in section for section in sections} == {
        "CartPole-v1": True,
        "CartPole-v1 (max_episode_steps=50)": False,
        "CartPole-v1 (mine:CartPole-v1)": False,
    }
    with Image.open("mine/scores.png") as plot:
        assert plot.size == (3 * 360, 260)


def test_unrelated_and_damaged_directories_are_skipped(caplog):
    add_entry()
    Path("mine/unrelated/directory").mkdir(parents=True)
    shutil.copytree(ENTRY_DIRECTORY, ENTRY_DIRECTORY.with_name("broken"))
    ENTRY_DIRECTORY.with_name("broken").joinpath("report.json").write_text("{")
    assert [entry.name for entry in archive.entries("mine")] == ["Matching-v0/good"]
    assert "Skipped Matching-v0/broken" in caplog.text
    problems = [
        result.problem for result in archive.verify(root="mine", envs=["environments:Heater-v0"])
    ]
    assert problems == [
        "report.json does not match its checksum. Restore it, or add the policy again.",
        None,
    ]


def test_an_earlier_releases_interrupted_replacement_opens():
    shutil.copytree(DATA / "version-1/archive/CartPole-v1/fixture", "mine/CartPole-v1/.first.old")
    assert archive.verify(root="mine") == [("CartPole-v1/first", None)]
