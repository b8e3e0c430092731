"""The plain data that strategies read and checkpoints store."""

import math
from typing import NamedTuple

import msgspec

from distill.policy.families import Model
from distill.policy.policy import Policy


class ScoreTargets(NamedTuple):
    """Training aims for `target_score`. A student fails below `min_score` or `required_score`."""

    random_score: float
    target_score: float | None = None
    min_score: float = -math.inf
    required_score: float = -math.inf

    def normalize_score(self, score: float) -> float:
        """Map the random baseline to 0 and the target to 1. Without a target, every score is 1."""
        if self.target_score is None or self.target_score <= self.random_score:
            return 1.0
        return (score - self.random_score) / (self.target_score - self.random_score)

    def create_student_targets(
        self, teacher_score: float, target_gap: float, max_gap: float
    ) -> ScoreTargets:
        """The task's own target is required only where the teacher meets it."""
        is_met = self.target_score is not None and self.target_score <= teacher_score
        required_score = (
            self.target_score if self.target_score is not None and is_met else -math.inf
        )
        target_score = max(teacher_score - min(target_gap, max_gap), required_score)
        return ScoreTargets(
            self.random_score, target_score, teacher_score - max_gap, required_score
        )


class Snapshot(msgspec.Struct, frozen=True):
    """A policy with its mean return on training episodes."""

    score: float
    policy: Policy


class StageSpec(msgspec.Struct, frozen=True):
    """A strategy's decision to run a learner.

    Attributes:
        algorithm: The learner's name in the registry.
        reason: Why it was chosen, for the log.
        model: The model to train from scratch. None continues from the best policy.
        time_fraction: The most that it may take of the remaining time.
        has_continuation: The next stage completes this one.
        counts_toward_budget: Whether its steps count against the step budget.
        attempt: The number of earlier stages that ran this algorithm from scratch.
        probe_steps: It stops after this many steps, unless it is near the target by then.
        sufficient_score: It stops once its learner scores this.
        trains_teacher: Its result is a wide network, which later stages distil.
    """

    algorithm: str
    reason: str
    max_steps: float
    model: Model | None = None
    time_fraction: float = 1.0
    has_continuation: bool = False
    counts_toward_budget: bool = True
    attempt: int = 0
    probe_steps: float | None = None
    sufficient_score: float | None = None
    trains_teacher: bool = False

    @property
    def is_restart(self) -> bool:
        """Whether it trains from scratch on rewards."""
        return self.model is not None and self.algorithm != "imitate"


class Stop(NamedTuple):
    """A strategy's decision to end training."""

    reason: str


class StageState(msgspec.Struct):
    """A stage's progress and resume state."""

    max_steps: float
    progress: float = 0.0
    is_annealing: bool = False
    scores: list[float] = []
    best_snapshots: list[Snapshot] = []
    latest: Policy | None = None
    learner_state: dict[str, list[float]] = {}


class StageRecord(NamedTuple):
    spec: StageSpec
    score: float


class CurvePoint(NamedTuple):
    """A learner's own score, which may include its exploration noise."""

    steps: int
    stage_index: int
    algorithm: str
    score: float


class TrainingState(msgspec.Struct):
    """Everything that resuming needs.

    Attributes:
        unscored: A starting or recovered policy, which becomes `best` before the first stage.
        episode_length: The mean steps of an episode in the latest candidate selection.
        spec, stage: The stage in progress.
        teacher: The best wide network, whose training took as long as `teacher_steps` steps.
    """

    history: list[StageRecord] = []
    best: Snapshot | None = None
    unscored: Policy | None = None
    teacher: Snapshot | None = None
    teacher_steps: int = 0
    is_solved: bool = False
    is_above_random: bool = False
    episode_length: float = 1.0
    spec: StageSpec | None = None
    stage: StageState | None = None
    used_steps: int = 0
    step_budget: int | None = None  # derived from the time limit, for a slow simulator
    failed_check_count: int = 0
    learning_curve: list[CurvePoint] = []
    stop_reason: str | None = None

    @property
    def algorithms(self) -> list[str]:
        return [record.spec.algorithm for record in self.history]

    def _select_policy(self, stage: StageState | None, teacher: Snapshot | None) -> Policy | None:
        snapshots = stage.best_snapshots if stage else []
        if stage and stage.latest and not snapshots:
            return stage.latest
        # The user already has the policy that fine-tuning started from.
        if self.best and (self.history or not snapshots):
            snapshots = [self.best, *snapshots]
        best = max(filter(None, (*snapshots, teacher)), key=lambda s: s.score, default=None)
        return best.policy if best else self.unscored

    @property
    def best_policy(self) -> Policy | None:
        """The result if training ends now."""
        is_teacher = self.spec and self.spec.trains_teacher
        return self._select_policy(None if is_teacher else self.stage, None)

    @property
    def partial_policy(self) -> Policy | None:
        """The policy to keep if training is interrupted now, which may be the wide network."""
        return self._select_policy(self.stage, self.teacher)
