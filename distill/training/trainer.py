"""Running the stages that a strategy chooses, with candidate selection after each."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from msgspec.structs import replace

from distill.policy.policy import Policy
from distill.progress import Status
from distill.simulation.budget import BudgetStatus, check_deadline
from distill.simulation.seeds import create_generator
from distill.simulation.selection import RankedPolicy
from distill.simulation.statistics import compute_t_interval
from distill.training.context import RunContext
from distill.training.loop import (
    Callback,
    Learner,
    logger,
    record_snapshot,
    stop_at_score,
    stop_early,
    stop_failed_probe,
    train_learner,
)
from distill.training.registry import Stage, TrainingProblem
from distill.training.state import (
    CurvePoint,
    Snapshot,
    StageRecord,
    StageSpec,
    StageState,
    Stop,
    TrainingState,
)
from distill.training.teacher import TeacherBaseline

_MIN_CANDIDATE_EPISODES = 6


@dataclass
class Trainer:
    """Advances `state`, and calls `save_checkpoint` whenever it has changed.

    `max_steps` limits all stages that count toward the budget, including those before a resume.
    """

    problem: TrainingProblem
    context: RunContext
    state: TrainingState
    max_steps: float = math.inf
    save_checkpoint: Callable[[], None] = lambda: None
    learning_curves: Sequence = field(default=(), init=False)
    _learner: Learner | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._base_config = self.context.config

    def choose_stage(self) -> StageSpec | Stop:
        state = self.state
        used_steps, time_fraction = state.used_steps, self.context.budget.time_fraction
        status = BudgetStatus(self.max_steps - used_steps, used_steps, time_fraction)
        return state.spec or self.problem.strategy(state, status)

    def run_next_stage(self) -> bool:
        """Run or resume one stage. Return whether another may follow."""
        state = self.state
        if state.stop_reason:
            return False
        with self.context.budget.enforce_deadline():
            if state.teacher and not self.problem.teacher:
                self._adopt_teacher(state.teacher.policy, state.teacher_steps)
            if state.unscored:
                self._select_best([state.unscored], 0)
                state.unscored = None
            spec = self.choose_stage()
            if isinstance(spec, Stop):
                logger.info("Training ends: %s.", spec.reason)
                state.stop_reason = spec.reason
                return False
            self._run_stage(spec)
            return True
        logger.info("Training ends: the deadline has passed.")
        self._select_after_deadline()
        return False

    def _run_stage(self, spec: StageSpec) -> None:
        check_deadline()
        state, context, problem = self.state, self.context, self.problem
        context.listener(Status(f"starting {spec.algorithm}"))
        is_counted = spec.counts_toward_budget
        remaining_steps = self.max_steps - state.used_steps if is_counted else math.inf
        usage, earlier_steps = context.budget.create_child(), state.used_steps
        if spec.time_fraction < 1:
            seconds = spec.time_fraction * context.budget.remaining_seconds
            context = context.create_child(timeout_seconds=seconds)

        def record_usage(learner: Learner, stage: StageState, score: float | None) -> bool:
            state.used_steps = earlier_steps + (usage.used_steps if is_counted else 0)
            if score is not None:
                point = CurvePoint(state.used_steps, len(state.history), spec.algorithm, score)
                state.learning_curve.append(point)
            self.save_checkpoint()
            return usage.used_steps >= remaining_steps

        stage = state.stage or StageState(max(1, min(spec.max_steps, remaining_steps)))
        spec = replace(spec, max_steps=stage.max_steps)
        limit = f" for up to {stage.max_steps:,.0f} steps" if is_counted else ""
        logger.info("Starting %s%s: %s.", spec.algorithm, limit, spec.reason)
        best = state.best.policy if state.best else None
        self._learner = learner = Stage(problem, spec, context, best, stage.latest).create_learner()
        if stage.learner_state:
            learner.load_state_dict({name: np.array(v) for name, v in stage.learner_state.items()})
        state.spec, state.stage = spec, stage
        settings = problem.targets, context.config.strategy
        early_stopping = partial(stop_early, *settings, is_teacher=spec.trains_teacher)
        callbacks: list[Callback] = [record_snapshot, record_usage, early_stopping]
        if spec.probe_steps:
            callbacks.append(partial(stop_failed_probe, spec.probe_steps, *settings))
        if spec.sufficient_score is not None:
            callbacks.append(partial(stop_at_score, spec.sufficient_score))
        train_learner(learner, stage, context, callbacks)
        self.learning_curves = learner.learning_curves or self.learning_curves
        first, *others = learner.get_candidates()
        candidates = [first, *(snapshot.policy for snapshot in stage.best_snapshots), *others]
        select = self._select_teacher if spec.trains_teacher else self._select_best
        state.history.append(StageRecord(spec, select(candidates, usage.used_steps)))
        state.spec = state.stage = self._learner = None
        record_usage(learner, stage, None)

    def _rank_candidates(
        self, candidates: list[Policy], incumbent: Snapshot | None, steps: float, stage_steps: int
    ) -> list[RankedPolicy]:
        steps = max(steps, self.context.config.selection_fraction * stage_steps)
        if self.state.spec and self.state.spec.probe_steps:
            steps = min(steps, stage_steps / 2)
        if self.state.teacher or (self.state.spec and self.state.spec.trains_teacher):
            # A small budget ranks only the candidates that it has a few episodes for.
            episode_count = steps / (self.context.task.step_limit or self.state.episode_length)
            candidates = candidates[: max(1, int(episode_count / _MIN_CANDIDATE_EPISODES))]
        policies = [*candidates, incumbent.policy] if incumbent else candidates
        return self.context.rank_candidates(policies, steps)

    def _adopt_teacher(self, policy: Policy, training_steps: int) -> TeacherBaseline:
        """Let the later stages imitate `policy`, with budgets in proportion to its training."""
        config = self._base_config.scale_to_teacher(training_steps)
        self.context = dataclasses.replace(self.context, config=config)
        # A resumed run must score its students on the same seeds.
        context = dataclasses.replace(self.context, rng=create_generator(training_steps, 2))
        baseline = TeacherBaseline.measure(policy, context, config.selection_steps / 3)
        self.problem = dataclasses.replace(self.problem, teacher=baseline)
        return baseline

    def _select_teacher(self, candidates: list[Policy], stage_steps: int) -> float:
        """Update `state.teacher` from a stage's candidates, and return the stage's own score."""
        state, strategy = self.state, self.context.config.strategy
        is_sac = state.spec and state.spec.algorithm == "sac"
        cost = (
            strategy.sac_step_cost if is_sac and self.max_steps > strategy.small_budget_steps else 1
        )
        training_steps = max(cost * stage_steps, state.teacher_steps, 1)
        config = self._base_config.scale_to_teacher(training_steps)
        steps = config.selection_steps / 3
        ranking = self._rank_candidates(candidates, state.teacher, steps, stage_steps)
        if state.teacher and ranking[0].policy not in candidates:
            own_returns = next(r.returns for r in ranking if r.policy in candidates)
            return min(float(own_returns.mean()), math.nextafter(state.teacher.score, -math.inf))
        baseline = self._adopt_teacher(ranking[0].policy, training_steps)
        state.teacher = Snapshot(baseline.mean, ranking[0].policy)
        state.teacher_steps = training_steps
        if self._learner and len(observations := self._learner.visited_observations):
            baseline.dataset.add_observations(ranking[0].policy, observations)
        if state.best:
            self._set_best(state.best.policy, self._run_teacher_seeds(state.best.policy, baseline))
        return baseline.mean

    def _run_teacher_seeds(self, policy: Policy, teacher: TeacherBaseline) -> np.ndarray:
        return self.context.simulator.run_episodes([policy], teacher.seeds)[0]

    def _set_best(self, policy: Policy, returns: np.ndarray) -> None:
        state, target = self.state, self.problem.targets.target_score
        state.best = Snapshot(float(returns.mean()), policy)
        lower_bound = compute_t_interval(returns)[0]
        random_returns = self.context.simulator.random_baseline.returns
        state.is_above_random = lower_bound > compute_t_interval(random_returns)[1]
        # A given teacher sets the target by its mean on the same seeds.
        if self.problem.teacher and not state.teacher:
            lower_bound = state.best.score
        state.is_solved = target is not None and lower_bound >= target

    def _select_best(self, candidates: list[Policy], stage_steps: int) -> float:
        """Update `state.best` from a stage's candidates, and return the stage's own score."""
        state, teacher, incumbent = self.state, self.problem.teacher, self.state.best
        # A student's winner is scored again on its teacher's seeds, so its selection is shorter.
        steps = self.context.config.selection_steps / (3 if teacher else 1)
        ranking = self._rank_candidates(candidates, incumbent, steps, stage_steps)
        winner, returns, state.episode_length = ranking[0]
        if not teacher:
            self._set_best(winner, returns)
        elif not incumbent or winner != incumbent.policy:
            returns = self._run_teacher_seeds(winner, teacher)
            if not incumbent or returns.mean() > incumbent.score:
                self._set_best(winner, returns)
        if state.best and state.best.policy in candidates:
            return state.best.score
        return next(float(r.returns.mean()) for r in ranking if r.policy in candidates)

    def _select_after_deadline(self) -> None:
        """Take the policy with the best recorded score, without running any episode."""
        state, stage = self.state, self.state.stage
        candidate = self._learner.get_candidates()[0] if self._learner else None
        is_teacher = state.spec is not None and state.spec.trains_teacher
        if state.spec and stage and stage.scores:
            latest = [Snapshot(stage.scores[-1], candidate)] if candidate else []
            for snapshot in (stage.best_snapshots or latest)[:1]:
                state.history.append(StageRecord(state.spec, snapshot.score))
                incumbent = state.teacher if is_teacher else state.best
                best = incumbent if incumbent and incumbent.score >= snapshot.score else snapshot
                state.teacher, state.best = (
                    (best, state.best) if is_teacher else (state.teacher, best)
                )
        state.unscored = None if state.best else (not is_teacher and candidate) or state.best_policy
        state.spec = state.stage = None
