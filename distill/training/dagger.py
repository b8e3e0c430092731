"""DAgger (Ross et al., 2011): the student acts, the teacher labels, the student is refitted."""

from collections.abc import Mapping

import numpy as np
import torch

from distill.policy.policy import ParameterKey, Policy
from distill.policy.spaces import Box
from distill.simulation.agents import AgentLike, NoisyAgent
from distill.simulation.budget import check_deadline, get_seconds_to_deadline
from distill.simulation.simulator import EpisodeBatch
from distill.simulation.statistics import subsample_rows
from distill.training.context import RunContext
from distill.training.distributions import create_distribution
from distill.training.loop import Learner
from distill.training.registry import Stage
from distill.training.torch_policy import (
    Adam,
    TorchPolicy,
    compute_range_penalty,
    to_tensor,
    use_one_thread,
)
from distill.training.whitening import WhiteningTransform

_ACTION_NOISE_STD = 0.3
_WEIGHT_NOISE_STD = 0.017  # relative to the weights' fourth-moment norm
_RANGE_PENALTY = 0.01
_FINAL_TEMPERATURE = 0.02  # at which the straight-through gradient is almost the true one
_MAX_ROUND_ROWS, _MAX_DATASET_ROWS, _MAX_FIT_ROWS = 12_000, 600_000, 120_000
_MAX_REPLAY_ROWS = 20_000


class ImitationDataset:
    """A growing set of observations with the teacher's labels, for any student of the task."""

    def __init__(self, teacher: AgentLike, episodes: EpisodeBatch) -> None:
        self.teacher, self.observations = teacher, episodes.observations
        self._labels, self._has_logits = episodes.labels, episodes.has_logits

    def collect_rollouts(
        self, student: Policy, context: RunContext, step_count: int = 8000
    ) -> float:
        """Add labelled episodes of `student`, and return its mean score."""
        batches = [context.sample_episodes(student, step_count, self.teacher)]
        if isinstance(student.action_space, Box):
            # Action noise shows a good student the states from which it must recover.
            noisy_student = NoisyAgent(student, _ACTION_NOISE_STD)
            batches.append(context.sample_episodes(noisy_student, step_count, self.teacher))
        for batch in batches:
            self._append_rows(batch.observations, batch.labels, _MAX_ROUND_ROWS)
        return float(batches[0].returns.mean())

    def add_observations(self, teacher: Policy, observations: np.ndarray) -> None:
        """Add observations that need no simulator step, as `teacher` has no state."""
        observations = subsample_rows(observations, _MAX_REPLAY_ROWS).astype(np.float64)
        label = teacher.compute_outputs if self._has_logits else teacher.compute_actions
        self._append_rows(observations, label(observations), _MAX_REPLAY_ROWS)

    def _append_rows(self, observations: np.ndarray, labels: np.ndarray, max_count: int) -> None:
        self.observations, self._labels = (
            subsample_rows(np.concatenate([old, subsample_rows(new, max_count)]), _MAX_DATASET_ROWS)
            for old, new in ((self.observations, observations), (self._labels, labels))
        )

    def sample(
        self, student: Policy, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return observations, and targets: probabilities, or in the student's output units."""
        indices = rng.permutation(len(self.observations))[:count]
        targets = create_distribution(student).create_targets(
            self._labels[indices], self._has_logits
        )
        return self.observations[indices], targets


@use_one_thread()
def fit_student(
    student: Policy,
    dataset: ImitationDataset,
    rng: np.random.Generator,
    *,
    update_count: int,
    learning_rate: float,
    temperature: float = _FINAL_TEMPERATURE,
    is_untrained: bool = False,
    frozen: Mapping[int, np.ndarray] | None = None,
    ranges: Mapping[ParameterKey, np.ndarray] | None = None,
) -> Policy:
    """Return the student after gradient descent on the dataset, which ends early at the deadline.

    Args:
        temperature: The initial one of the straight-through gradient.
        frozen: For a layer's index, a mask of the rows that must not change.
        ranges: For a matrix, the lowest and highest values that its weights should take.
    """
    check_deadline()
    # A large student's error is mostly gradient noise, and larger batches cost it little.
    batch_size = 256 if student.parameter_count < 1000 else 768
    observations, labels = dataset.sample(
        student, rng, min(update_count * batch_size // 2, _MAX_FIT_ROWS)
    )
    inputs = student.compute_features(observations)
    model = TorchPolicy(
        student, WhiteningTransform(student, inputs, frozen=frozen, is_untrained=is_untrained)
    )
    features, targets = to_tensor(inputs), to_tensor(labels)
    compute_loss, logit_scale = create_distribution(student).compute_loss, 1.0
    if not (is_untrained or isinstance(student.action_space, Box)):
        # Logits have no natural scale, so the student keeps its own.
        logits, scales = model(features).detach(), 2.0 ** np.arange(-10, 11, 0.5)
        logit_scale = min(scales, key=lambda scale: float(compute_loss(logits * scale, targets)))
    optimizer = Adam(model.offsets.values())
    # Without noise, hidden layers learn large weights that cancel, which no codebook can hold.
    has_noise = len(student.weighted_layers) > 1 and not frozen
    generator = torch.Generator().manual_seed(int(rng.integers(2**31))) if has_noise else None
    limits = {key: to_tensor(ends) for key, ends in (ranges or {}).items()}
    batches = torch.from_numpy(rng.integers(len(observations), size=(update_count, batch_size)))
    for update, batch in enumerate(batches):
        if get_seconds_to_deadline() <= 0:
            break
        progress, parameters = update / update_count, model.tensors
        penalty = _RANGE_PENALTY * compute_range_penalty(parameters, limits)
        if generator:
            parameters |= {
                k: _add_noise(a, generator) for k, a in parameters.items() if a.ndim == 2
            }
        annealed = temperature * (_FINAL_TEMPERATURE / temperature) ** progress
        loss = compute_loss(
            model(features[batch], annealed, parameters) * logit_scale, targets[batch]
        )
        optimizer.step(loss + penalty, learning_rate * min(1 - progress, 20 * progress + 0.05))
    return model.policy


def _add_noise(matrix: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Add errors like those of rounding, which grow with the largest weights."""
    norm = (matrix.square().square().mean() + 1e-30) ** 0.25
    return matrix + _WEIGHT_NOISE_STD * norm * torch.randn(matrix.shape, generator=generator)


class DAgger(Learner):
    """One step is one round of fitting and collecting."""

    name = "imitation"

    def __init__(self, student: Policy, dataset: ImitationDataset, context: RunContext) -> None:
        self._student, self._dataset, self._context = student, dataset, context
        self.round_count = 0
        self.max_stalled_evaluations = 5 + min(student.parameter_count // 400, 7)

    @property
    def policy(self) -> Policy:
        return self._student

    def train_step(self, progress: float) -> float:
        is_first = self.round_count == 0
        self._student = fit_student(
            self._student,
            self._dataset,
            self._context.rng,
            update_count=min(max(self._student.parameter_count, 400), 2500)
            * (3 if is_first else 1),
            learning_rate=0.05 if is_first else 0.03 / np.sqrt(self.round_count),
            temperature=0.5 if is_first else 0.05,
            is_untrained=is_first,
        )
        self.round_count += 1
        step_count = self._context.config.distillation.round_steps
        return self._dataset.collect_rollouts(self._student, self._context, step_count)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"round_count": np.array([self.round_count])}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.round_count = int(state["round_count"].item())


def create_dagger(stage: Stage) -> Learner:
    assert stage.problem.teacher and stage.spec.model
    dataset = stage.problem.teacher.dataset
    if not stage.spec.model.has_basis:
        return DAgger(stage.policy, dataset, stage.context)
    from distill.training.wavelets.learners import BasisDistillation

    return BasisDistillation(stage, dataset)
