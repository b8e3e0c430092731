"""Policies and processes that many tests need."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import environments
import numpy as np
from gymnasium import spaces

from distill import Basis, Format, Model, Policy, emit, evaluate
from distill.policy.arrays import DenseArray
from distill.policy.layers.basis import Atom, Fourier, Splines
from distill.policy.layers.dense import Affine
from distill.policy.layers.heads import create_head
from distill.policy.layers.preprocessing import MinMaxScale
from distill.policy.layers.table import Table
from distill.policy.policy import apply_layers
from distill.quantization.quantizer import Quantizer
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.workers import Workers
from distill.training.config import TrainingConfig
from distill.training.context import RunContext

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
FAMILIES = ("eigen", "linear", "mlp", "wavelet", "fourier")
DISTILL_COMMAND = [sys.executable, "-m", "distill"]
# PYTHONPATH lets a subprocess import the test environments.
SUBPROCESS_ENV = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}


def run_process(*command, **options):
    command = list(map(str, command))
    return subprocess.run(command, capture_output=True, text=True, env=SUBPROCESS_ENV, **options)


def assert_demo_matches_evaluation(policy, target="numpy"):
    """Assert that the emitted file's demo prints the returns that `evaluate` gives for the file."""
    Path("demo.py").write_text(emit(policy, target=target))
    result = run_process(sys.executable, "demo.py")
    env = policy.env.id if policy.env.module_name else None
    returns = evaluate("demo.py", episodes=10, env=env).returns
    expected_lines = [f"Episode {index}: {value:.1f}" for index, value in enumerate(returns, 1)]
    assert result.stdout.splitlines()[:10] == expected_lines, result.stderr


def list_file_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def create_simulator(task):
    return Simulator(task, Workers(1), use_envpool=False)


def create_context(env="Matching-v0", config=None, **limits):
    simulator = create_simulator(env if isinstance(env, Task) else Task.open(env))
    budget = simulator.budget.create_child(**limits)
    return RunContext(simulator, budget, np.random.default_rng(0), config or TrainingConfig())


def create_task(observation_space, action_space):
    return Task.open(lambda: environments.RandomObservationEnv(observation_space, action_space))


def create_vector_task(action_space, inputs=4):
    return create_task(spaces.Box(-2, 2, (inputs,)), action_space)


def create_random_policy(task, model="eigen", seed=0, observations=None, order=2):
    """Return a policy in which every array is random, and whose actions vary."""
    rng = np.random.default_rng(seed)
    model = Model(model) if isinstance(model, str) else model
    if model.family == "table":
        table = Table.from_spaces(task.observation_space, task.action_space)
        table = table.with_actions(rng.integers(table.action_count, size=table.state_count))
        layers = (table, *create_head(task.action_space))
        return Policy(task.env, task.observation_space, task.action_space, layers)
    observations = (
        create_simulator(task).random_baseline.observations
        if observations is None
        else observations
    )
    output_size = task.action_space.size
    if model.has_basis:
        layers = model.create_input_layers(observations.shape[1])
        low, high = (
            np.quantile(apply_layers(layers, observations), [0.05, 0.95], axis=0).round(3).tolist()
        )
        dimension_count = len(low)
        basis = Fourier.from_array(
            np.array(list(itertools.product(range(3), repeat=dimension_count)))
        )
        if model.family == "wavelet":
            features = Basis("decoupled", order, 1).list_initial_features(dimension_count)
            features += [(Atom(0, 3, 2), Atom(1, 0, 0)), (Atom(0, 7, 60),)]
            basis = Splines.from_features(features, dimension_count, order)
        weights = Affine(
            DenseArray.from_array(np.zeros((basis.get_output_size(dimension_count), output_size)))
        )
        layers += [MinMaxScale(tuple(low), tuple(high)), basis, weights]
    else:
        layers = model.create_layers(observations, output_size, rng)
    action_space = task.action_space
    policy = Policy(
        task.env, task.observation_space, action_space, (*layers, *create_head(action_space))
    )
    return policy.with_parameters(
        {
            key: rng.normal(0, len(array) ** -0.5 if array.ndim == 2 else 0.1, array.shape)
            for key, array in policy.parameters.items()
        }
    )


def quantize_nearest(policy, bits=5, **format_fields):
    if not bits:
        return policy
    return Quantizer.from_min_max(policy, Format(bits, **format_fields)).quantize_policy()


def create_matching_policy(noise=0.0):
    """Return an eigen policy that scores almost the maximum on Matching-v0."""
    policy = create_random_policy(Task.open("Matching-v0"), Model(eigenvalues=4))
    parameters = {key: array * 0.05 for key, array in policy.parameters.items()}
    parameters[0, "B"] += np.repeat(np.eye(3), 4, axis=1)
    parameters[0, "B"] += np.random.default_rng(0).normal(0, noise, (3, 12))
    return policy.with_parameters(parameters)
