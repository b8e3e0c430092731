from functools import partial
from pathlib import Path
from types import SimpleNamespace

import environments
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from helpers import create_context, create_matching_policy

import distill
from distill import Format, Learning, Policy
from distill.quantization.methods import Quantization
from distill.simulation import budget, simulator, vector_env
from distill.simulation.budget import Budget
from distill.simulation.selection import rank_policies
from distill.simulation.task import Task
from distill.simulation.workers import Workers

TIMEOUT_SECONDS = 5
MAX_SECONDS = TIMEOUT_SECONDS + 6 + 1  # two grace periods, and the step in progress


class SlowMatchingEnv(environments.MatchingEnv):
    clock = SimpleNamespace(seconds=0.0, step_seconds=0.005)

    def step(self, action):
        self.clock.seconds += self.clock.step_seconds
        return super().step(action)


def create_slow_env(episode_length=10):
    return TimeLimit(SlowMatchingEnv(), episode_length)


@pytest.fixture
def clock(monkeypatch):
    """Steps advance a simulated clock, so that no test depends on speed."""
    clock = SimpleNamespace(seconds=0.0, step_seconds=0.005)
    clock.time = clock.monotonic = lambda: clock.seconds
    monkeypatch.setattr(SlowMatchingEnv, "clock", clock)
    for module in (budget, simulator, vector_env):
        monkeypatch.setattr(module, "time", clock)
    return clock


def create_slow_context(episode_length):
    task = Task.open(create_slow_env, {"episode_length": episode_length})
    return create_context(task, timeout_seconds=TIMEOUT_SECONDS)


def test_a_child_charges_its_parent_and_never_exceeds_it(clock):
    parent = Budget(1000, 10)
    child = parent.create_child(fraction=0.3)
    child.consume_steps(300)
    clock.seconds += 2
    assert child.is_exhausted and (parent.remaining_steps, parent.time_fraction) == (700, 0.2)
    later = parent.create_child(max_steps=5000, timeout_seconds=50)
    assert (later.remaining_steps, later.remaining_seconds) == (700, 8)


@pytest.mark.parametrize("episode_length", [10, 200, 5000])
@pytest.mark.parametrize("mode", ["evolve", "ppo", "finetune", "teacher"])
def test_training_on_a_slow_environment_writes_a_policy_in_time(clock, mode, episode_length):
    options = {"start": create_matching_policy()} if mode == "finetune" else {}
    method = mode if mode in ("evolve", "ppo") else "auto"
    # Gradient steps do not advance the simulated clock, so `steps` ends imitation.
    steps = 1 if mode == "teacher" else None
    status_times = []
    distill.train(
        create_slow_env,
        "full.json",
        model="linear",
        teacher=create_matching_policy() if mode == "teacher" else None,
        learning=Learning(method, steps, TIMEOUT_SECONDS, **options),
        env_args={"episode_length": episode_length},
        listener=lambda status: status_times.append(clock.seconds),
    )
    assert clock.seconds - status_times[0] < MAX_SECONDS
    assert [path.name for path in Path().iterdir()] == ["full.json"]
    if episode_length == 5000:
        assert "--time ended" in Policy.load("full.json").unverified


@pytest.mark.parametrize("episode_length", [10, 200, 5000])
@pytest.mark.parametrize("method", ["auto", "reinforce"])
def test_quantization_on_a_slow_environment_ends_in_time(clock, method, episode_length):
    policy, context = create_matching_policy(), create_slow_context(episode_length)
    *_, quantized = Quantization(policy, policy, Format(4), context).generate_candidates(method)
    assert clock.seconds < MAX_SECONDS and quantized.bits == 4
    assert quantized.origin.history[-1] == ("nearest" if episode_length == 5000 else "feedback")


@pytest.mark.parametrize("episode_length", [200, 5000])
@pytest.mark.parametrize("goal", [{"max_bytes": 30}, {"min_score": 100}])
def test_shrink_on_a_slow_environment_reaches_its_check_in_time(clock, goal, episode_length):
    def stop_at_the_check(status):
        if status.activity.startswith("running episodes"):
            raise KeyboardInterrupt

    env = partial(create_slow_env, episode_length)
    with pytest.raises(KeyboardInterrupt):
        distill.shrink(
            create_matching_policy(),
            "out",
            env=env,
            seconds=TIMEOUT_SECONDS,
            listener=stop_at_the_check,
            **goal,
        )
    assert clock.seconds < MAX_SECONDS + episode_length * clock.step_seconds + 5
    assert Policy.load("out/policy.unverified.json").bits


def test_a_cancelled_selection_ranks_by_the_episodes_so_far(clock):
    candidates, context = (
        [create_matching_policy(3), create_matching_policy()],
        create_slow_context(10),
    )
    with budget.enforce_timeout(1):
        ranking = rank_policies(candidates, context.simulator, context.rng, 10**6)
    assert [ranked.policy for ranked in ranking] == candidates[::-1] and len(
        ranking[0].returns
    ) == 4


def test_after_the_timeout_selection_adds_a_fraction_of_the_steps_so_far():
    context = create_context(timeout_seconds=0)
    context.budget.consume_steps(40_000)
    context.rank_candidates([create_matching_policy(3), create_matching_policy()], 300_000)
    assert 41_500 < context.budget.used_steps <= 42_100


def test_a_worker_stops_at_its_parents_deadline():
    results = []
    with Workers(2) as workers, budget.enforce_timeout(0):
        pool = simulator.Simulator(Task.open("Matching-v0"), workers)
        results.append(pool.run_episodes([create_matching_policy()], np.arange(4)))
    assert not results and budget.get_deadline() == np.inf
