"""The one loop that drives every learner, and its callbacks."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from distill.policy.policy import Policy
from distill.progress import Status
from distill.simulation.budget import enforce_training_deadline
from distill.training.config import StrategyConfig
from distill.training.context import RunContext
from distill.training.state import ScoreTargets, Snapshot, StageState

logger = logging.getLogger("distill")
_SNAPSHOT_COUNT = 3


class Learner:
    """Subclasses define at least `name`, `policy` and `train_step`."""

    name: str
    has_annealing_schedule = False  # if true, a stall shortens its schedule and does not stop it
    has_comparable_scores = True  # false if a score depends more on its seeds than on the policy
    max_stalled_evaluations: int | None = None  # None disables early stopping
    learning_curves: Sequence = ()  # for `plot_learning`

    @property
    def policy(self) -> Policy:
        """The policy from which an interrupted stage resumes."""
        raise NotImplementedError

    @property
    def visited_observations(self) -> np.ndarray:
        """Those that it has kept, on which a student can imitate it without simulator steps."""
        return np.empty(0)

    def open_resources(self) -> AbstractContextManager[None]:
        return nullcontext()

    def train_step(self, progress: float) -> float | None:
        """Run one iteration at `progress` from 0 to 1. Return a score if a new one is known."""
        raise NotImplementedError

    def get_progress(self, step_fraction: float) -> float:
        """Return its progress, given the fraction of its steps that it has used. 1 ends it."""
        return step_fraction

    def get_candidates(self) -> list[Policy]:
        """Return the policies to select among, the most likely winner first."""
        return [self.policy]

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return what resuming needs besides `policy`."""
        return {}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        pass


# Called after each step with its score, if it gave one. A true result stops the loop.
Callback = Callable[[Learner, StageState, float | None], bool | None]


def train_learner(
    learner: Learner, stage: StageState, context: RunContext, callbacks: Sequence[Callback] = ()
) -> None:
    """Train until the stage's steps or the budget end, or a callback stops it.

    With no step limit, progress follows the budget's time. At least one step is started.
    """
    budget = context.budget
    with learner.open_resources(), enforce_training_deadline():
        while True:
            first_step = budget.used_steps
            score = learner.train_step(budget.get_annealing_progress(stage.progress))
            fraction = stage.progress + (budget.used_steps - first_step) / max(stage.max_steps, 1)
            is_timed = math.isinf(stage.max_steps)
            stage.progress = learner.get_progress(budget.time_fraction if is_timed else fraction)
            stage.scores += [] if score is None else [score]
            stop_requests = [callback(learner, stage, score) for callback in callbacks]
            latest_score = stage.scores[-1] if stage.scores else None
            context.listener(Status(learner.name, min(stage.progress, 1), latest_score))
            if any(stop_requests) or stage.progress >= 1 or budget.is_exhausted:
                return


def record_snapshot(learner: Learner, stage: StageState, score: float | None) -> None:
    """Keep what resuming needs, and the policies with the best scores."""
    if score is None and learner.has_comparable_scores:
        return
    stage.latest = learner.policy
    stage.learner_state = {name: a.ravel().tolist() for name, a in learner.state_dict().items()}
    if score is not None and learner.has_comparable_scores:
        snapshots = [Snapshot(score, stage.latest), *stage.best_snapshots]
        stage.best_snapshots = sorted(snapshots, key=lambda s: -s.score)[:_SNAPSHOT_COUNT]


def has_stalled(
    scores: list[float],
    max_stalled: int,
    targets: ScoreTargets,
    config: StrategyConfig,
    is_teacher: bool = False,
) -> bool:
    """Return whether the last `max_stalled` scores have gained too little over the earlier ones."""
    if len(scores) > 1 and scores[-1] == scores[-2] and targets.normalize_score(scores[-1]) > 1:
        return True  # a constant score above the target is the task's maximum
    if len(scores) <= max_stalled:
        return False
    previous, best = max(scores[:-max_stalled]), max(scores)
    if targets.normalize_score(best) < config.low_score:
        gain = targets.normalize_score(best) - targets.normalize_score(previous)
        return gain < config.min_low_score_gain
    total_gain = abs(best - targets.random_score)
    if is_teacher and targets.normalize_score(previous) >= 1:
        return best - previous <= config.min_teacher_gain * total_gain
    return best - previous <= config.min_relative_gain * min(total_gain, abs(best))


def stop_early(
    targets: ScoreTargets,
    config: StrategyConfig,
    learner: Learner,
    stage: StageState,
    score: float | None,
    is_teacher: bool = False,
) -> bool:
    """Stop a stalled learner, or shorten its schedule if it anneals and scores well."""
    max_stalled = learner.max_stalled_evaluations
    if score is None or max_stalled is None or stage.is_annealing:
        return False
    best = max(stage.scores)
    is_low = targets.normalize_score(best) < config.low_score
    # Gradient methods often leave a plateau below the target, so they get longer on it.
    is_below = targets.normalize_score(best) < 1 if is_teacher else is_low
    max_stalled *= 2 if is_below and learner.has_annealing_schedule else 1
    if not has_stalled(stage.scores, max_stalled, targets, config, is_teacher):
        return False
    if learner.has_annealing_schedule and not is_low:
        remaining = max(1 - stage.progress, 1e-9)
        stage.max_steps *= min(1, config.annealing_fraction * stage.progress / remaining)
        stage.is_annealing = True
    action = "Annealing" if stage.is_annealing else "Stopping"
    logger.info("%s %s: its score has stalled at %.5g.", action, learner.name, best)
    return not stage.is_annealing


def stop_at_score(
    sufficient_score: float, learner: Learner, stage: StageState, score: float | None
) -> bool:
    """Stop after two scores in a row at `sufficient_score`, as one may be noise."""
    return len(stage.scores) > 1 and min(stage.scores[-2:]) >= sufficient_score


def stop_failed_probe(
    probe_steps: float,
    targets: ScoreTargets,
    config: StrategyConfig,
    learner: Learner,
    stage: StageState,
    score: float | None,
) -> bool:
    """Stop a learner that has not come near the target within `probe_steps`."""
    if stage.progress * stage.max_steps < probe_steps or not stage.scores:
        return False
    score = targets.normalize_score(max(stage.scores))
    if targets.target_score is not None and score >= config.min_probe_score:
        return False
    logger.info("Stopping %s: it has not won within %d steps.", learner.name, probe_steps)
    return True
