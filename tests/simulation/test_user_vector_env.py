import functools

import gymnasium as gym
import numpy as np
import pytest
from environments import HeaterEnv
from gymnasium.vector import AutoresetMode
from helpers import assert_demo_matches_evaluation, create_random_policy, create_simulator
from msgspec.structs import replace
from vector_environments import CountdownEnv

import distill
from distill.simulation.collector import open_collector
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.vector_env import create_vector_env
from distill.simulation.workers import Workers

COUNTDOWN = "vector_environments:Countdown-v0"


def create_policy(task):
    """Return a policy whose features are the observations."""
    policy = create_random_policy(task, "linear")
    return replace(policy, layers=tuple(p for p in policy.layers if p.kind != "normalize"))


def collect_rollouts(task, env_count=5, count=2):
    policy, rng = create_policy(task), np.random.default_rng(0)
    with open_collector(create_simulator(task), policy, np.arange(env_count)) as collector:
        for _ in range(count):
            noise = rng.normal(size=(12, env_count, 1))
            collector.request_rollout(policy.parameters, noise)
            rollout = collector.receive_rollout()
            outputs = (rollout.outputs + noise).reshape(-1, 1)
            yield rollout, policy.select_actions(outputs).reshape(12, env_count)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("fixed_size", [None, 3])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_rollout_holds_only_true_transitions(mode, fixed_size, backend):
    factory = functools.partial(CountdownEnv, mode=mode, backend=backend)
    task = Task.open((lambda: factory(fixed_size)) if fixed_size else factory)
    assert task.vector_traits.fixed_size == fixed_size
    for rollout, actions in collect_rollouts(task):
        (steps, lengths), final = np.moveaxis(rollout.features, 2, 0), rollout.next_features
        np.testing.assert_array_equal(final, rollout.features + np.array([1, 0]))
        np.testing.assert_allclose(rollout.rewards, 1 + actions * lengths / 8, rtol=1e-6)
        np.testing.assert_array_equal(rollout.terminated, steps + 1 >= lengths)
        np.testing.assert_array_equal(rollout.done, rollout.terminated | (steps == 4))
        np.testing.assert_array_equal(steps[1:], np.where(rollout.done, 0, steps + 1)[:-1])
        np.testing.assert_array_equal(rollout.returns[steps == 0], rollout.rewards[steps == 0])
        assert (rollout.done & ~rollout.terminated).any()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_gymnasiums_vector_environment_gives_the_plain_environments_results(mode):
    def create_envs(num_envs):
        options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 5}
        return gym.make_vec("Heater-v0", num_envs, **options)

    tasks = Task.open("Heater-v0", {"max_episode_steps": 5}), Task.open(create_envs)
    rollouts = [next(collect_rollouts(task, count=1))[0] for task in tasks]
    for expected, actual in zip(*rollouts, strict=True):
        np.testing.assert_array_equal(actual, expected)
    policy = create_policy(tasks[0])
    expected = distill.evaluate(policy, episodes=3).returns
    assert distill.evaluate(policy, env=create_envs, episodes=3).returns == expected


@pytest.mark.parametrize("mode", AutoresetMode)
def test_any_caller_can_reset_and_omit_environments(mode):
    task, indices = Task.open(COUNTDOWN, {"mode": mode.value}), np.arange(4)
    envs = create_vector_env(task, indices, use_envpool=False)
    observations = envs.reset(indices)
    for step in range(20):
        if step == 10:
            indices, observations = indices[1::2], observations[1::2]
        previous = observations
        observations, _, *flags = envs.step(np.zeros((len(indices), 1)), indices)
        np.testing.assert_array_equal(observations, previous + np.array([1, 0]))
        if (done := np.logical_or(*flags)).any():
            observations[done] = envs.reset(indices[done])
            assert not observations[done, 0].any()


def test_candidates_share_episodes_with_any_number_of_workers():
    task = Task.open(COUNTDOWN)
    policy, results = create_policy(task), []
    population = {key: np.stack([array] * 3) for key, array in policy.parameters.items()}
    for worker_count in (1, 2):
        with Workers(worker_count) as workers:
            simulator = Simulator(task, workers)
            selection = simulator.run_episodes([policy] * 3, np.arange(5))
            generation = simulator.run_population(policy, population, np.arange(40)[::-1])
            results.append(np.hstack([selection, generation]))
    np.testing.assert_array_equal(*results)
    assert not np.ptp(results[0], axis=0).any() and np.ptp(results[0], axis=1).all()


@pytest.mark.parametrize("method", ["ppo", "evolve"])
def test_a_vector_only_task_is_learned(method):
    learning = distill.Learning(method=method, steps=40_000)
    policy = distill.train(COUNTDOWN, model="linear", learning=learning)
    report = distill.evaluate(policy, env=COUNTDOWN, episodes=30)
    assert report.mean > report.random_play.mean + 0.5


@pytest.mark.parametrize(("backend", "target"), [("numpy", "python"), ("torch", "numpy")])
def test_the_demo_runs_a_vector_only_task(backend, target):
    task = Task.open(COUNTDOWN, {"backend": backend})
    assert_demo_matches_evaluation(create_policy(task), target)


def register_heater(monkeypatch, vector_entry_point):
    spec = gym.envs.registration.EnvSpec(
        "BatchHeater-v0", HeaterEnv, max_episode_steps=5, vector_entry_point=vector_entry_point
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return Task.open(spec.id)


def test_the_vector_entry_point_trains_and_the_plain_one_scores(monkeypatch):
    def create_envs(num_envs, max_episode_steps):
        envs = gym.make_vec("Heater-v0", num_envs, max_episode_steps=max_episode_steps)
        return gym.wrappers.vector.TransformReward(envs, np.ones_like)

    task = register_heater(monkeypatch, create_envs)
    policy, simulator = create_policy(task), create_simulator(task)
    assert simulator.is_batched and (simulator.run_episodes([policy], np.arange(3)) == 5).all()
    assert distill.evaluate(policy, episodes=3).mean < 5


def test_an_unusable_vector_entry_point_leaves_the_plain_one(monkeypatch):
    with pytest.warns(UserWarning, match="without vector_entry_point.* has the space"):
        assert not create_simulator(register_heater(monkeypatch, CountdownEnv)).is_batched


def test_gymnasiums_own_vector_entry_point_is_not_used():
    assert not create_simulator(Task.open("CartPole-v1")).is_batched


def test_a_truncation_needs_its_final_observation():
    with pytest.raises(distill.DistillError, match=r'info\["final_obs"\]'):
        create_policy(Task.open(COUNTDOWN, {"mode": "SameStep", "final": False}))


def test_a_vector_environment_must_apply_its_step_limit(monkeypatch):
    task = register_heater(monkeypatch, lambda num_envs, **_: gym.make_vec("Heater-v0", num_envs))
    with pytest.raises(distill.DistillError, match=r"did not truncate .* max_episode_steps=5"):
        create_policy(task)


def test_a_shared_vector_environment_is_rejected():
    envs = CountdownEnv(4)
    with pytest.raises(distill.DistillError, match="same environment object"):
        Task.open(lambda: envs)
