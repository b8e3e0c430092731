import csv
import time
from pathlib import Path

import environments
import pytest
from gymnasium.wrappers import TimeLimit
from training_helpers import create_interrupting_listener

import distill
from distill import Learning, Model, Policy


@pytest.mark.parametrize(("method", "stage"), [("ppo", "wide-ppo"), ("sac", "sac")])
def test_a_run_distils_a_wide_network_into_the_specified_model(cli, method, stage):
    steps = {"ppo": "60k", "sac": "8k"}[method]
    options = ("--env-arg", "kind=box", "--model", "mlp", "--hidden", 6, "--method", method)
    done = cli("run", "Matching-v0", *options, "--steps", steps, "--min-score", 8, "-o", "out")
    report = distill.files.read_json("out/report.json", distill.Report)
    assert done.status == 0 and "wide network" in done.out
    assert report.history[:2] == (stage, "imitate") and report.wide_network_score.mean > 8
    assert Policy.load("out/policy.json").widths[1] == 6
    assert Policy.load("out/wide.json").bytes == report.wide_network_bytes > 10 * report.bytes
    with Path("out/learning-curve.csv").open() as file:
        rows = list(csv.DictReader(file))
    step_counts = [int(row["steps"]) for row in rows]
    assert step_counts == sorted(step_counts) and step_counts[-1] <= report.training_steps
    assert [row["algorithm"] for row in rows][:1] == [stage]
    assert float(rows[-1]["score"]) > float(rows[0]["score"]) + 1
    assert Path("out/learning-curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("score_count", [3, 40])
def test_an_interrupted_wide_network_resumes_and_is_never_the_result(score_count):
    options = {"model": Model("linear"), "learning": Learning("ppo", 30_000), "min_score": 9}
    with pytest.raises(KeyboardInterrupt):
        listener = create_interrupting_listener(score_count)
        distill.train("Matching-v0", "full.json", listener=listener, **options)
    assert Policy.load("full.partial.json").origin.history[0] in ("wide-ppo", "imitate")
    policy = distill.train("Matching-v0", "full.json", resume=True, **options)
    assert policy.family == "linear" and distill.evaluate(policy).mean > 8


def test_reward_shaping_changes_what_is_learned_and_not_the_score(cli):
    """The penalty outweighs the reward, so the best actions are those in the centre."""
    Path("mine.toml").write_text("strategy.methods = ['ppo']\nppo.action_penalty = 20")
    arguments = ("Matching-v0", "--env-arg", "kind=box", "--model", "linear", "--steps", "20k")
    done = cli("train", *arguments, "--config", "mine.toml", "-o", "full.json")
    assert done.status == 0 and "Using the settings in mine.toml." in done.out
    assert 4 < distill.evaluate("full.json").mean < 7


def test_a_slow_simulator_turns_the_time_limit_into_few_steps(caplog):
    class SlowEnv(environments.MatchingEnv):
        def step(self, action):
            time.sleep(0.002)
            return super().step(action)

    caplog.set_level("INFO", "distill")
    with pytest.raises(KeyboardInterrupt):
        distill.train(
            lambda: TimeLimit(SlowEnv("box"), 10),
            learning=Learning(seconds=10),
            listener=create_interrupting_listener(1),
        )
    assert "so the budget is --steps" in caplog.messages[0]
    assert caplog.messages[1].startswith("Starting sac")


def test_sac_refuses_discrete_actions(assert_usage_error):
    arguments = ("run", "Matching-v0", "--method", "sac")
    assert_usage_error(*arguments, expected_message="SAC needs a Box action space")


def test_a_failed_run_says_what_was_tried_and_what_may_help(cli):
    done = cli("run", "Matching-v0", "--steps", "10k", "--min-score", 50, "-o", "out")
    assert done.status == 1 and "Training ran evolve" in done.err
    assert "ended because the budget is exhausted" in done.err
    assert "Try more --steps or --time" in done.err
