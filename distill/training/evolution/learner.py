"""A learner from an optimizer, a parameter space and an evaluator, and its three combinations."""

from dataclasses import dataclass

import numpy as np

from distill.policy.policy import Policy
from distill.training.evolution.fitness import (
    AdaptiveEvaluator,
    Evaluator,
    PairedEvaluator,
    ReplayEvaluator,
)
from distill.training.evolution.optimizers import CMAES, NES, Optimizer
from distill.training.evolution.parameter_space import ParameterSpace
from distill.training.loop import Learner
from distill.training.registry import Stage

# The mean fluctuates around the optimum, so its averages over these last parts are candidates.
_AVERAGING_DIVISORS = (40, 20, 10, 5)
_NEIGHBOUR_COUNT = 8


@dataclass
class EvolutionLearner(Learner):
    """One step is one generation.

    Attributes:
        max_plateau_generations: It has converged after this many with equal fitness. None is for a
            learner with validation scores, which stops early by those.
    """

    name = "evolution"

    stage: Stage
    space: ParameterSpace
    evaluator: Evaluator
    optimizer: Optimizer
    max_plateau_generations: int | None = None

    def __post_init__(self) -> None:
        config, context = self.stage.context.config.evolution, self.stage.context
        self._mean_history, self._plateau_length = [self.optimizer.mean], 0
        self.has_comparable_scores = self.max_plateau_generations is None
        self.max_stalled_evaluations = (
            config.max_stalled_evaluations if self.has_comparable_scores else None
        )
        # Candidates that lose much of what the policy has learned give no useful signal.
        score = self.evaluator.compute_typical_return(self.stage.episodes.returns)
        gain = score - context.random_score
        self._collapse_threshold = score - config.collapse_fraction * gain
        self._remaining_halvings = (
            config.max_sigma_halvings if gain > 0 and not self.has_comparable_scores else 0
        )

    @property
    def policy(self) -> Policy:
        return self.space.build_policy(self.optimizer.mean)

    @property
    def has_converged(self) -> bool:
        return self._plateau_length >= (self.max_plateau_generations or np.inf)

    def get_progress(self, step_fraction: float) -> float:
        return 1.0 if self.has_converged else step_fraction

    def train_step(self, progress: float) -> float | None:
        optimizer, evaluator = self.optimizer, self.evaluator
        population = self.space.build_population(optimizer.ask(progress))
        evaluation = evaluator.evaluate(population, lambda: self.policy)
        has_collapsed = (
            evaluator.compute_typical_return(evaluation.returns) < self._collapse_threshold
        )
        if self._remaining_halvings and has_collapsed:
            self._remaining_halvings -= 1
            optimizer.restart(optimizer.sigma / 2)
        else:
            self._remaining_halvings = 0
            optimizer.tell(evaluation.fitness)
            self._mean_history.append(optimizer.mean)
            self._plateau_length = 0 if np.ptp(evaluation.fitness) else self._plateau_length + 1
        return evaluator.compute_score(evaluation, lambda: self.policy)

    def get_candidates(self) -> list[Policy]:
        optimizer, history = self.optimizer, self._mean_history
        vectors = [optimizer.mean]
        if not self.has_comparable_scores:
            counts = dict.fromkeys(
                max(1, len(history) // divisor) for divisor in _AVERAGING_DIVISORS
            )
            vectors += [np.mean(history[-count:], axis=0) for count in counts]
        if self.space.constraint and isinstance(optimizer, NES):
            # A coarse codebook may round a neighbour better than the mean.
            noise = self.stage.context.rng.normal(size=(_NEIGHBOUR_COUNT, self.space.size))
            vectors += list(optimizer.transform_noise(noise / 3, progress=1))
        return list(map(self.space.build_policy, vectors))

    def state_dict(self) -> dict[str, np.ndarray]:
        return {
            "sigma": np.array([self.optimizer.sigma]),
            "episode_count": np.array([self.evaluator.episode_count]),
            "validation_seeds": self.evaluator.validation_seeds,
        }

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.optimizer.restart(state["sigma"].item())
        self.evaluator.episode_count = state["episode_count"].item()
        self.evaluator.validation_seeds = state["validation_seeds"].astype(np.int64)


def _create_space(stage: Stage) -> ParameterSpace:
    policy, observations = stage.policy, stage.episodes.observations
    create_constraint = stage.problem.create_constraint
    constraint = create_constraint(policy, observations) if create_constraint else None
    return ParameterSpace(policy, observations, constraint, stage.is_from_scratch)


def create_cmaes(stage: Stage) -> EvolutionLearner:
    space, context, config = _create_space(stage), stage.context, stage.context.config.evolution
    evaluator = AdaptiveEvaluator(space.origin, context)
    sigma = config.sigma if stage.is_from_scratch else config.finetuning_sigma
    return EvolutionLearner(stage, space, evaluator, CMAES(space.size, sigma, config, context.rng))


def create_replay_cmaes(stage: Stage) -> EvolutionLearner:
    """CMA-ES for long fine-tuning. Except for a student, it replays the seeds of failures."""
    space, context, config = _create_space(stage), stage.context, stage.context.config.evolution
    evaluator = ReplayEvaluator(space.origin, context, replays_failures=not stage.problem.teacher)
    sigma = max(config.finetuning_sigma, config.min_replay_sigma)
    optimizer = CMAES(space.size, sigma, config, context.rng)
    return EvolutionLearner(stage, space, evaluator, optimizer, config.max_plateau_generations)


def create_nes(stage: Stage) -> EvolutionLearner:
    space, context, config = _create_space(stage), stage.context, stage.context.config.evolution
    evaluator = PairedEvaluator(space.origin, context)
    optimizer = NES(space.size, config, context.rng)
    return EvolutionLearner(stage, space, evaluator, optimizer, config.nes_max_plateau_generations)
