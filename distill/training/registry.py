"""The learners that a strategy can name, and what each is created from."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distill.policy.policy import Policy
from distill.simulation.simulator import EpisodeBatch
from distill.training.context import RunContext, create_policy
from distill.training.evolution.parameter_space import Constraint
from distill.training.loop import Learner
from distill.training.state import ScoreTargets, StageSpec
from distill.training.strategies import Strategy
from distill.training.wavelets.config import Basis

if TYPE_CHECKING:
    from distill.training.teacher import TeacherBaseline


class LearnerEntry(NamedTuple):
    """`factory` takes a `Stage`, and is imported on use. A method can be chosen by `--method`."""

    factory: str
    is_method: bool = False


# The names are stored in each policy's history.
LEARNERS = {
    "ppo": LearnerEntry("distill.training.ppo:create_ppo", is_method=True),
    "sac": LearnerEntry("distill.training.sac.learner:SAC", is_method=True),
    "wide-ppo": LearnerEntry("distill.training.ppo:create_wide_ppo"),
    "evolve": LearnerEntry("distill.training.evolution.learner:create_cmaes", is_method=True),
    "polish": LearnerEntry("distill.training.evolution.learner:create_cmaes"),
    "refine": LearnerEntry("distill.training.evolution.learner:create_replay_cmaes"),
    "ascent": LearnerEntry("distill.training.evolution.learner:create_nes"),
    "imitate": LearnerEntry("distill.training.dagger:create_dagger"),
    "sarsa": LearnerEntry("distill.training.wavelets.learners:Sarsa"),
    "tabular": LearnerEntry("distill.training.tabular:ModelBasedLearner"),
    "tabulate": LearnerEntry("distill.training.tabular:TableImitation"),
}
METHODS = ("auto", *(name for name, entry in LEARNERS.items() if entry.is_method))


@dataclass
class TrainingProblem:
    """What one command trains.

    Attributes:
        create_constraint: For a policy and its observations, the quantizer that evolution applies.
        extra_learners: Factories that a later layer, such as quantization, adds to the registry.
    """

    strategy: Strategy
    targets: ScoreTargets
    basis: Basis = field(default_factory=Basis)
    teacher: TeacherBaseline | None = None
    create_constraint: Callable[[Policy, np.ndarray], Constraint] | None = None
    extra_learners: Mapping[str, Callable[[Stage], Learner]] = field(default_factory=dict)


@dataclass
class Stage:
    """A learner's inputs. It starts from `resumed`, else from scratch or from `best`."""

    problem: TrainingProblem
    spec: StageSpec
    context: RunContext
    best: Policy | None = None
    resumed: Policy | None = None

    @property
    def is_from_scratch(self) -> bool:
        return self.spec.model is not None

    @cached_property
    def policy(self) -> Policy:
        context, name = self.context, self.spec.algorithm
        if self.resumed:
            return self.resumed
        if self.spec.model:
            observations = self.episodes.observations
            return create_policy(
                self.spec.model, context.task, observations, context.rng
            ).append_history(name)
        assert self.best
        if not self.problem.create_constraint:
            return simplify_policy(self.best, context).append_history(name)
        # All stages with the quantizer in the loop are one entry in the history.
        is_recorded = self.best.origin.history[-1:] == ("evolve",)
        return self.best if is_recorded else self.best.append_history("evolve")

    @cached_property
    def episodes(self) -> EpisodeBatch:
        """Episodes of `policy`, or for an untrained one those of the teacher or random play."""
        if self.resumed or not self.is_from_scratch:
            return self.context.sample_episodes(self.policy)
        teacher = self.problem.teacher
        return teacher.episodes if teacher else self.context.simulator.random_baseline

    def create_learner(self) -> Learner:
        name = self.spec.algorithm
        factory = self.problem.extra_learners.get(name) or pkgutil.resolve_name(
            LEARNERS[name].factory
        )
        return factory(self)


def simplify_policy(policy: Policy, context: RunContext) -> Policy:
    """Remove the basis features that change no action."""
    if not policy.has_basis:
        return policy
    from distill.training.wavelets.learners import remove_unused_features

    return remove_unused_features(policy, context)
