import logging
import math
from pathlib import Path

import environments
import pytest
from gymnasium.wrappers import TimeLimit
from helpers import create_matching_policy, create_random_policy
from training_helpers import SkewedRewardEnv, VariableLengthEnv, create_constant_policy

import distill
from distill import Basis, DistillError, Learning, Policy
from distill.api.train import TrainingRequest
from distill.simulation.task import Task

KINDS = ("box", "discrete", "multidiscrete", "multibinary")


@pytest.mark.parametrize("method", ["ppo", "evolve"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_method_learns_each_kind_of_action(method, kind):
    learning = Learning(method, steps=30_000)
    policy = distill.train(
        "Matching-v0", model="linear", env_args={"kind": kind}, learning=learning
    )
    assert distill.evaluate(policy).mean > 8


@pytest.mark.parametrize(("model", "method"), [("eigen", "ppo"), ("mlp", "ppo"), ("eigen", "auto")])
def test_defaults_solve_a_badly_scaled_environment(model, method):
    policy = distill.train("Heater-v0", model=model, learning=Learning(method, steps=120_000))
    assert distill.evaluate(policy).solved


@pytest.mark.parametrize("method", ["ppo", "sac", "evolve"])
def test_a_seed_gives_the_same_policy_with_any_number_of_workers(method, monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")

    def train_policy(seed, workers):
        return distill.train(
            "Heater-v0",
            seed=seed,
            workers=workers,
            learning=Learning(method, 2000 if method == "sac" else 8000),
        )

    assert train_policy(0, 1) == train_policy(0, 2) != train_policy(1, 1)


@pytest.mark.parametrize(("method", "step"), [("auto", "polish"), ("ppo", "ppo")])
def test_finetuning_improves_any_policy(method, step):
    start = create_matching_policy(noise=0.6)
    finetuned = distill.train("Matching-v0", learning=Learning(method, 60_000, start=start))
    assert finetuned.origin.history[-1] == step
    assert distill.evaluate(finetuned).mean > distill.evaluate(start).mean + 0.5


def test_finetuning_keeps_the_policys_environment_arguments():
    start = create_random_policy(Task.open("Heater-v0", {"loss": 0.2}))
    finetuned = distill.train("Heater-v0", learning=Learning(steps=500, start=start))
    assert finetuned.env.args == {"loss": 0.2}


def test_the_time_budget_stops_training():
    updates = []
    distill.train("Heater-v0", learning=Learning(seconds=1e-6), listener=updates.append)
    assert sum(update.activity == "evolution" for update in updates) == 1


def test_training_escapes_the_local_optimum_of_no_action():
    """Any push costs reward here, until one finds the goal."""
    assert distill.evaluate(distill.train("MountainCarContinuous-v0"), episodes=150).solved


def test_huge_rewards_do_not_disturb_ppo():
    class Huge(environments.MatchingEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 1e12 * reward, *rest

    def create_env():
        return TimeLimit(Huge(), 10)

    policy = distill.train(create_env, model="linear", learning=Learning("ppo", 30_000))
    assert distill.evaluate(policy, env=create_env).mean > 8e12


def test_train_names_its_preset(cli):
    status, out, _ = cli("train", "MountainCar-v0", "--steps", 1, "-o", "full.json")
    assert status == 0 and "Using the MountainCar-v0 preset." in out


def test_a_teacher_no_better_than_random_play_is_refused(assert_usage_error):
    Path("teacher.py").write_text("def policy(obs): return 0")
    arguments = ("Matching-v0", "--teacher", "teacher.py", "--steps", "30k", "-o", "out")
    assert_usage_error("run", *arguments, expected_message="no better than random play")
    assert not Path("out").exists()


@pytest.mark.parametrize(("min_score", "expected_status"), [(50, 1), (-50, 0)])
def test_train_scores_the_policy_against_min_score(cli, min_score, expected_status):
    arguments = ("Matching-v0", "--steps", 500, f"--min-score={min_score}", "-o", "full.json")
    status, out, err = cli("train", *arguments)
    assert status == expected_status and ("below 50" in err) == bool(status)
    report = distill.evaluate(Policy.load("full.json"))
    assert report.score.format(report.mean) in out


def test_the_model_sets_the_limit_of_a_basis_order():
    learning = Learning(basis=Basis(order=10), steps=100)
    assert distill.train("MountainCar-v0", model="fourier", learning=learning).family == "fourier"
    with pytest.raises(DistillError, match=r"order must be from 0 to \d for a wavelet model"):
        distill.train("MountainCar-v0", model="wavelet", learning=learning)


@pytest.mark.parametrize("input_name", ["full.json", "full.partial.json"])
def test_train_never_replaces_its_input(assert_usage_error, input_name):
    create_matching_policy().save(input_name)
    arguments = ("Matching-v0", "--polish", input_name, "-o", "full.json", "--force")
    assert_usage_error("train", *arguments, expected_message="this command's input")
    assert Policy.load(input_name) == create_matching_policy()


@pytest.mark.parametrize("method", ["auto", "ppo", "evolve"])
def test_explicit_steps_set_the_length_of_every_schedule(method):
    learning = Learning(method, steps=50_000_000)
    config = TrainingRequest.from_arguments(
        "Hopper-v5", None, "eigen", None, learning, 0, None
    ).get_config(learning.steps)
    assert config.ppo.total_steps == config.evolution.total_steps == 50_000_000
    assert math.isinf(learning.seconds) and Learning().seconds == 900


def test_long_finetuning_maximizes_the_mean_and_not_the_median():
    start = create_constant_policy(SkewedRewardEnv, 0.3)
    policy = distill.train(SkewedRewardEnv, learning=Learning(steps=60_000, start=start))
    assert policy.act([1.0]) < -0.9 and policy.origin.history[-1] in ("refine", "ascent")


def test_longer_episodes_cancel_nes(caplog):
    caplog.set_level(logging.INFO, "distill")
    start = create_constant_policy(VariableLengthEnv, -0.01)
    distill.train(VariableLengthEnv, learning=Learning(steps=40_000, start=start))
    assert [line.split()[1] for line in caplog.messages if line.startswith("Starting")] == [
        "refine",
        "polish",
    ]


def test_verbose_prints_the_reason_for_each_decision(cli):
    done = cli("train", "Matching-v0", "--steps", 2000, "-o", "full.json", "--verbose")
    assert "Starting wide-ppo for up to 1,300 steps: it is the first method" in done.err
    assert "Training ends: the budget is exhausted." in done.err
