"""Wavelet and Fourier policies as stages of training: from rewards, or from a teacher."""

import contextlib
import dataclasses
import itertools
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces
from msgspec.structs import replace

from distill.errors import DistillError, ensure
from distill.policy.arrays import DenseArray, choose_decimals
from distill.policy.families import Model
from distill.policy.layers.heads import UNBOUNDED
from distill.policy.layers.preprocessing import MinMaxScale
from distill.policy.policy import AnyLayer, Policy, apply_layers
from distill.policy.spaces import Discrete
from distill.simulation.budget import check_deadline
from distill.simulation.task import Task
from distill.training.context import RunContext
from distill.training.loop import Learner
from distill.training.registry import Stage
from distill.training.wavelets import sarsa
from distill.training.wavelets.config import Basis

if TYPE_CHECKING:
    from distill.training.dagger import ImitationDataset

_LEARNER_COUNT = 8
_STEPS_PER_ROUND = 5000
_STEP_SIZES = (0.02, 0.04, 0.08, 0.16)
_DEFAULTS = Basis(
    scale=1, adapt_episodes=100, episodes=400, gamma=0.99, trace_decay=0.9, epsilon=0.02
)


def create_basis_inputs(
    model: Model, basis: Basis, task: Task, observations: np.ndarray
) -> list[AnyLayer]:
    """Return the layers that map an observation to the unit cube."""
    layers = model.create_input_layers(task.observation_space.size)
    inputs = apply_layers(layers, observations)
    basis.check_size(inputs.shape[1])
    with contextlib.closing(task.create_env()) as env:
        space = spaces.flatten_space(env.observation_space)
    assert isinstance(space, spaces.Box)
    space_bounds = apply_layers(layers, np.array([space.low, space.high]).astype(str).astype(float))
    space_bounds[:, : len(model.angles or ())] = [[-np.pi], [np.pi]]
    if isinstance(basis.bounds, tuple):
        ensure(
            len(basis.bounds) == inputs.shape[1],
            f"bounds has {len(basis.bounds)} ranges for {inputs.shape[1]} inputs.",
        )
        bounds = np.array(basis.bounds, dtype=np.float64).T
    else:
        low, high = np.quantile(inputs, [0.001, 0.999], axis=0)
        margin = np.where(high > low, 0.1 * (high - low), np.maximum(abs(low), 1))
        decimals = choose_decimals(margin.min(), 1)
        observed = np.array([low - margin, high + margin]).round(decimals)
        is_finite = (abs(space_bounds) < UNBOUNDED).all(axis=0)
        is_usable = is_finite & (space_bounds[0] < space_bounds[1]) & (basis.bounds is None)
        bounds = np.where(is_usable, space_bounds, observed)
    stored_indices = np.flatnonzero((bounds != space_bounds).any(axis=0)).tolist()
    scaling = MinMaxScale(*map(tuple, (*bounds.tolist(), stored_indices)))
    scaling.get_output_size(inputs.shape[1])  # validates the bounds
    return [*layers, scaling]


def _resolve_basis(stage: Stage) -> tuple[Model, Basis]:
    """Return the stage's model and basis, with the preset's angles where the user gave none."""
    model, basis = stage.spec.model, stage.problem.basis
    assert model
    if model.family == "fourier":
        basis = replace(basis, kind="fourier")
    if model.angles is None and model.inputs is None:
        model = dataclasses.replace(model, angles=stage.context.config.angles)
    return model, basis


class Sarsa(Learner):
    """Several Sarsa learners in parallel, whose snapshots are the candidates."""

    name = "Sarsa"

    def __init__(self, stage: Stage) -> None:
        (model, basis), context = _resolve_basis(stage), stage.context
        preset = next((b for b in context.config.bases if b.kind == basis.kind), basis)
        task, baseline = context.task, context.simulator.random_baseline
        ensure(
            isinstance(task.action_space, Discrete),
            f"Sarsa needs one discrete action, and {task.env} has {task.action_space}. Give the "
            f"{model.family} model a --teacher, or use --model eigen.",
        )
        # Errors scale with rewards, so the tolerances do too.
        reward = abs(baseline.returns).sum() / baseline.step_count or 1.0
        defaults = replace(_DEFAULTS, split_tolerance=0.5 * reward, combine_tolerance=0.1 * reward)
        defaults = replace(defaults, most_features=150 * task.action_space.size)
        self._basis = basis = basis.with_defaults(preset).with_defaults(defaults)
        input_layers = create_basis_inputs(model, basis, task, baseline.observations)
        step_sizes = itertools.cycle([basis.step_size] if basis.step_size else _STEP_SIZES)
        runs = [
            sarsa.Run(replace(basis, step_size=next(step_sizes)), int(seed), not basis.step_size)
            for seed in context.draw_seeds(_LEARNER_COUNT)
        ]
        step_count = max(1, int(min(_STEPS_PER_ROUND, stage.spec.max_steps / _LEARNER_COUNT / 4)))
        self._rounds = sarsa.advance_runs(context.simulator, runs, input_layers, step_count)
        self._context = context
        self.learning_curves: list[sarsa.Run] = []

    def open_resources(self) -> contextlib.AbstractContextManager:
        return contextlib.closing(self._rounds)

    @property
    def _best_run(self) -> sarsa.Run:
        return max(self.learning_curves, key=lambda run: np.mean(run.returns[-30:] or -np.inf))

    @property
    def policy(self) -> Policy:
        assert self._best_run.latest
        return self._best_run.latest.append_history(self._basis.kind)

    def train_step(self, progress: float) -> float | None:
        runs = next(self._rounds)
        self.learning_curves = [run for run in runs if not run.has_diverged]
        if not self.learning_curves:
            raise DistillError(
                f"Sarsa diverged at the step size {runs[0].basis.step_size:g}. Pass a "
                "smaller --step-size, or none."
            )
        return float(np.mean(self._best_run.returns[-30:])) if self._episode_count else None

    @property
    def _episode_count(self) -> int:
        """The upper tercile of the episode counts, because the slowest runs often never improve."""
        counts = sorted(len(run.returns) for run in self.learning_curves)
        return counts[len(counts) * 2 // 3]

    def get_progress(self, step_fraction: float) -> float:
        """Count episodes, but end at half of the timeout, which leaves time for fine-tuning."""
        episode_fraction = self._episode_count / (self._basis.episodes or 1)
        return max(episode_fraction, 2 * self._context.budget.time_fraction)

    def get_candidates(self) -> list[Policy]:
        # The earliest snapshots are seldom the best.
        snapshots = (snapshot for run in self.learning_curves for snapshot in run.snapshots[:-5:-1])
        return [self.policy, *(snapshot.append_history(self._basis.kind) for snapshot in snapshots)]


class BasisDistillation(Learner):
    """DAgger in which the basis splits and combines where it differs most from the teacher."""

    name = "growing a basis"
    max_stalled_evaluations = 5

    def __init__(self, stage: Stage, dataset: ImitationDataset) -> None:
        (model, basis), context = _resolve_basis(stage), stage.context
        task = context.task
        defaults = replace(_DEFAULTS, most_features=60 * task.action_space.size, bounds="observed")
        self._basis = basis = basis.with_defaults(defaults)
        self._input_layers = create_basis_inputs(model, basis, task, dataset.observations)
        self._values = sarsa.PolicyValueFunction(basis, self._input_layers, task)
        self._values.state["step_size"], self._values.state["is_normalized"] = 0.1, True
        self._dataset, self._context, self._round_count = dataset, context, 0
        self._student = self._values.build_policy()

    @property
    def policy(self) -> Policy:
        return self._student

    def _grow_basis(self) -> None:
        values, basis = self._values, self._basis
        observations, targets = self._dataset.sample(self._student, self._context.rng, 6000)
        # The default tolerances halve each round, until the basis is full.
        tolerance = 0.1 * targets.std() * 0.5**self._round_count
        split = 2 * tolerance if basis.split_tolerance is None else basis.split_tolerance
        combine = tolerance / 4 if basis.combine_tolerance is None else basis.combine_tolerance
        values.set_tolerances(None, None)
        for index, inputs in enumerate(apply_layers(self._input_layers[:-1], observations)):
            check_deadline()
            if index == len(observations) // 4:  # earlier errors come from unconverged weights
                values.set_tolerances(split, combine)
            for output, error in enumerate(targets[index] - values.compute_values(inputs)):
                values.apply_error(output, error)
        self._student = values.build_policy().append_history(f"{basis.kind} from a teacher")

    def train_step(self, progress: float) -> float:
        from distill.training.dagger import fit_student

        if not self._round_count or not self._values.is_full:
            self._grow_basis()
        self._round_count += 1
        self._student = fit_student(
            self._student,
            self._dataset,
            self._context.rng,
            update_count=600,
            learning_rate=0.1,
            temperature=1,
            is_untrained=True,
        )
        return self._dataset.collect_rollouts(self._student, self._context)


def remove_unused_features(policy: Policy, context: RunContext) -> Policy:
    """Drop the features whose removal changes no action on about 30,000 visited observations."""
    observations = context.sample_episodes(policy, 30_000).observations
    weights = policy.weighted_layers[len(policy.preprocessing_layers)].matrix.array
    stride = 1 + len(observations) * len(weights) // 20_000_000
    features = policy.compute_features(observations[::stride])
    if isinstance(policy.action_space, Discrete):
        # The mean over actions changes no argmax, and would only widen the codebook.
        weights = weights - weights.mean(axis=1, keepdims=True)
    outputs = features @ weights
    actions, kept = policy.select_actions(outputs), set(range(len(weights)))
    for i in np.argsort(abs(weights).max(axis=1) * abs(features).mean(axis=0))[:-1]:
        check_deadline()
        rows = np.flatnonzero(features[:, i])
        reduced_outputs = outputs[rows] - np.outer(features[rows, i], weights[i])
        if (policy.select_actions(reduced_outputs) == actions[rows]).all():
            outputs[rows] = reduced_outputs
            kept.remove(i)
    *input_layers, basis = policy.preprocessing_layers
    affine = replace(policy.trainable_layers[0], W=DenseArray.from_array(weights[sorted(kept)]))
    basis = basis.select_features(sorted(kept))  # type: ignore[union-attr]
    return policy.with_layers([*input_layers, basis, affine, *policy.head])
