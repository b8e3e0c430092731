import contextlib
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import create_context, create_simulator
from matplotlib.image import imread
from msgspec.structs import replace
from wavelets import train_sarsa

import distill
from distill import Basis, Learning, Model
from distill.policy.policy import apply_layers
from distill.simulation.task import Task
from distill.training.wavelets.learners import create_basis_inputs, remove_unused_features

PAPER = Basis("fixed", 2, 2, episodes=30, step_size=0.01, gamma=1, trace_decay=0.9, epsilon=0)


def train_mountain_car(*bases):
    return train_sarsa(create_simulator(Task.open("MountainCar-v0")), bases, [3])


def test_mawb_with_infinite_tolerances_is_the_decoupled_basis():
    never = replace(PAPER, kind="mawb", split_tolerance=math.inf, combine_tolerance=math.inf)
    mawb, decoupled = train_mountain_car(never, replace(PAPER, kind="decoupled"))
    assert mawb.returns == decoupled.returns and mawb.snapshots == decoupled.snapshots


def test_a_learner_is_the_same_alone_and_in_parallel():
    assert train_mountain_car(PAPER)[0].snapshots == train_mountain_car(PAPER, PAPER)[1].snapshots


@pytest.mark.parametrize("kind", ["awr", "ibfdd", "mawb"])
def test_a_basis_grows_only_in_its_first_episodes(kind):
    adaptive = Basis(kind, split_tolerance=0.2, combine_tolerance=0.05, adapt_episodes=8)
    (run,) = train_mountain_car(adaptive.with_defaults(PAPER))
    assert 3 * replace(PAPER, kind=kind).count_features(2) < run.sizes[7] == run.sizes[-1]


def test_bounds_come_from_the_space_an_option_or_the_observations():
    task = Task.open("CartPole-v1")
    observations = create_simulator(task).random_baseline.observations
    (scaling,) = create_basis_inputs(Model("wavelet"), Basis(), task, observations)
    assert scaling.high[0] == 4.8 and scaling.chosen == (1, 3) and scaling.bytes == 8
    assert (
        scaling.low[3]
        < np.quantile(observations[:, 3], 0.01)
        < np.quantile(observations[:, 3], 0.99)
        < scaling.high[3]
    )
    assert (
        create_basis_inputs(Model("wavelet"), Basis(bounds=((-1, 1),) * 4), task, observations)[
            0
        ].low
        == (-1,) * 4
    )


def test_acrobots_angles_come_from_its_sines_and_cosines():
    task = Task.open("Acrobot-v1")
    with contextlib.closing(task.create_env()) as env:
        env.reset(seed=0)
        observations = np.array([env.step(2)[0] for _ in range(5)], dtype=float)
        angles, scaling = create_basis_inputs(
            Model("wavelet", angles=((0, 1), (2, 3))), Basis(), task, observations
        )
        np.testing.assert_allclose(
            apply_layers([angles], observations)[-1], env.unwrapped.state, atol=1e-6
        )
    assert scaling.high[:2] == (np.pi, np.pi) and scaling.bytes == 0


def test_features_that_change_no_action_are_pruned():
    policy = train_mountain_car(PAPER)[0].snapshots[-1]
    weights = policy.parameters[2, "W"].copy()
    weights[:10] = 5.0
    policy = policy.with_parameters({(2, "W"): weights})
    pruned = remove_unused_features(policy, create_context("MountainCar-v0"))
    assert pruned.widths[2] <= 26
    assert (
        distill.evaluate(pruned, episodes=5).returns == distill.evaluate(policy, episodes=5).returns
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("LunarLander-v3 --model fourier", "1,679,616 features"),
        ("LunarLander-v3 --model wavelet --basis fixed", "--basis mawb"),
        ("MountainCar-v0 --model wavelet --step-size 5", "step size 5"),
        ("MountainCar-v0 --model wavelet --bounds 0:1", "2 inputs"),
        ("MountainCar-v0 --model wavelet --bounds 1:0,0:1", "Bounds must be"),
        ("Pendulum-v1 --model wavelet", "--teacher"),
    ],
)
def test_invalid_options_are_rejected(assert_usage_error, options, message):
    assert_usage_error("run", *options.split(), expected_message=message)


def test_run_trains_finetunes_and_plots():
    learning = Learning(basis=Basis(episodes=150), steps=800_000)
    result = distill.run(
        "MountainCar-v0",
        "out",
        model="wavelet",
        learning=learning,
        min_score=-130,
        max_drop=20,
        quantizer="feedback",
    )
    assert result.passed and result.policy.family == "wavelet"
    assert [stage for stage, _ in result.report.training] == ["sarsa", "polish"]
    assert "FACTORS_WORDS" in result.source and Path("out/learning.png").stat().st_size > 10_000


def test_sarsa_respects_a_step_budget_and_accepts_a_high_fourier_order(cli):
    result = cli(
        "train", "Matching-v0", "--model", "fourier", "--order", 8, "--steps", 500, "-o", "a.json"
    )
    assert result.status == 0 and "polish" not in distill.Policy.load("a.json").origin.history


def test_an_interrupted_sarsa_saves_its_best_policy():
    def raise_interrupt(status):
        if status.score is not None and status.done < 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        distill.train("MountainCar-v0", "full.json", model="wavelet", listener=raise_interrupt)
    assert distill.Policy.load("full.partial.json").family == "wavelet"


@pytest.mark.parametrize(("step_count", "panel_count"), [(100, 1), (8000, 3)])
def test_a_run_that_ends_before_any_snapshot_fails_its_check_and_plots(step_count, panel_count):
    """The value surface is always plotted, and the two learning curves after a complete episode."""
    learning = Learning(steps=step_count)
    result = distill.run("MountainCar-v0", "out", model="wavelet", learning=learning)
    assert not result.passed and result.report.mean < result.report.threshold
    assert result.policy.family == "wavelet" and result.report.training[0][0] == "sarsa"
    height, width, _ = imread("out/learning.png").shape
    assert width / height == pytest.approx(panel_count * 4.8 / 3.8, rel=0.01)
