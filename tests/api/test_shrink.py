from pathlib import Path

import numpy as np
import pytest
from helpers import create_matching_policy, create_random_policy, quantize_nearest
from languages import require_tools

import distill
from distill import Model, Policy
from distill.simulation.task import Task

pytestmark = pytest.mark.usefixtures("short_selection")


def test_shrink_finds_the_smallest_policy_that_solves_the_task(cli, policy_path):
    report = cli("shrink", policy_path, "--steps", "300k", "-o", "out", "--json").json
    assert report["solved"] and report["bytes"] == 12
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"full.json", "policy.json", "policy.py", "report.json"}


def test_shrink_keeps_to_a_size(policy_path):
    result = distill.shrink(policy_path, max_bytes=20, steps=60_000)
    assert result.passed and result.report.bytes <= 20 and result.report.mean > 9


def test_shrink_by_ppo_saves_its_progress():
    saved = []

    def record_saved(status):
        if status.activity == "PPO with rounding" and status.done > 0.8:
            saved.append(Policy.load("out/policy.unverified.json"))

    start = quantize_nearest(create_matching_policy(noise=0.8), 5)
    options = {"max_bytes": start.bytes, "families": ["eigen"], "method": "ppo", "steps": 90_000}
    result = distill.shrink(start, "out", listener=record_saved, **options)
    assert "reinforce" in saved[0].origin.history
    assert result.report.mean > distill.evaluate(start).mean + 0.5


@pytest.mark.parametrize("goal", ["--min-score=11", "--max-bytes=3"])
def test_an_impossible_goal_exits_1_with_the_nearest(cli, policy_path, goal):
    status, _, err = cli("shrink", policy_path, goal, "--steps", "10k", "-o", "out")
    assert status == 1 and "nearest" in err
    assert Policy.load("out/policy.unverified.json").scores and not Path("out/policy.py").exists()


def test_an_interrupted_shrink_has_its_best_on_disk(policy_path):
    def interrupt(status):
        if status.activity.startswith("fitting"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        distill.shrink(policy_path, "out", listener=interrupt)
    assert distill.evaluate("out/policy.unverified.py").solved
    assert distill.shrink(policy_path, "out", steps=20_000, resume=True).passed


def test_resuming_a_shrink_never_changes_a_failed_runs_directory(cli, assert_usage_error):
    cli("run", "Matching-v0", "--steps", 500, "--min-score", 50, "-o", "out")
    assert_usage_error(
        "shrink", "out/full.json", "-o", "out", "--resume", expected_message="would be replaced"
    )
    assert_usage_error("eval", "out", expected_message="full.json, policy.unverified.json")


def test_shrink_to_integer_c_within_a_drop_of_a_tanh_teacher():
    require_tools("cc")
    teacher = create_random_policy(
        Task.open("Matching-v0"), Model("mlp", hidden=(3,), activation="tanh")
    )
    teacher = teacher.with_parameters(
        {k: np.eye(3) if k[1] == "W" else np.zeros(3) for k in teacher.stored_arrays}
    )
    result = distill.shrink(teacher, max_drop="10%", target="c-integer", steps=200_000)
    assert result.passed and result.report.drop.limit == 1 and "int16_t *obs" in result.source


def test_shrink_by_steps_repeats_exactly_and_keeps_to_its_families(cli, policy_path):
    options = ("--max-bytes", 30, "--model", "linear", "--steps", "60k", "--json")
    reports = [cli("shrink", policy_path, *options, "-o", out).json for out in "ab"]
    assert reports[0]["family"] == "linear" and reports[0]["mean"] > 9.5
    assert Policy.load("a/policy.json") == Policy.load("b/policy.json")
    repeated = cli("quantize", "a", "--bits", 8, "-o", "c.json", "--json").json
    assert repeated["made_by"] == [reports[0]["command"]]


def test_a_family_without_candidates_is_refused(assert_usage_error, policy_path):
    assert_usage_error(
        "shrink", policy_path, "--model", "wavelet", expected_message="no 'wavelet' candidates"
    )
