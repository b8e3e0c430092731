"""The pure functions that choose each stage of training from rewards alone."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from distill.policy.families import Model
from distill.simulation.budget import BudgetStatus
from distill.training.config import TrainingConfig
from distill.training.state import ScoreTargets, StageSpec, Stop, TrainingState
from distill.training.strategies import (
    BUDGET_EXHAUSTED,
    choose_distillation_stage,
    should_finetune_by_ppo,
)

TEACHER_METHODS = ("wide-ppo", "sac")


class TaskProfile(NamedTuple):
    """What is known before the first stage.

    Attributes:
        students: The models in order of size, each with its bytes at five bits.
        parameter_count: Of the first model.
        episode_length: The mean steps of an episode under random actions.
        total_steps: The step budget of all stages.
    """

    students: Sequence[tuple[Model, int]]
    parameter_count: int
    is_continuous: bool
    episode_length: float
    has_target: bool
    total_steps: float = math.inf


def get_probe_steps(config: TrainingConfig, task: TaskProfile) -> float:
    """Return the steps in which evolution must show that it wins, or 0 if it cannot in so few."""
    strategy = config.strategy
    # Without a target a wide network follows in any case, so the probe is shorter.
    episode_count = strategy.probe_episodes / (1 if task.has_target else 3)
    steps = min(episode_count * task.episode_length, strategy.max_probe_steps)
    steps = min(steps, strategy.probe_fraction * task.total_steps if strategy.probe_fraction else 0)
    is_small = task.parameter_count <= strategy.max_evolution_parameters
    return steps if is_small and steps >= strategy.min_probe_episodes * task.episode_length else 0


def list_methods(config: TrainingConfig, task: TaskProfile) -> tuple[str, ...]:
    """Return the methods that train from scratch, in the order in which they are tried."""
    if task.students[0][0].has_basis:
        return ("sarsa",)
    if config.strategy.methods:
        return config.strategy.methods
    methods: tuple[str, ...] = ("wide-ppo", "wide-ppo", "evolve", "wide-ppo", "ppo")
    if task.is_continuous:
        is_budget_small = task.total_steps <= config.strategy.small_budget_steps
        index = 0 if config.strategy.prefers_sac or is_budget_small else 2
        methods = (*methods[:index], "sac", *methods[index:])
    return ("evolve", *methods) if get_probe_steps(config, task) else methods


def _create_restart(
    state: TrainingState,
    budget: BudgetStatus,
    config: TrainingConfig,
    task: TaskProfile,
    method: str,
    reason: str,
) -> StageSpec:
    attempt = sum(r.spec.is_restart and r.spec.algorithm == method for r in state.history)
    model, strategy = task.students[0][0], config.strategy
    if method not in TEACHER_METHODS:
        steps = config.ppo.total_steps if method == "ppo" else config.evolution.total_steps
        is_probe = method == "evolve" and not (state.history or strategy.methods)
        probe_steps = get_probe_steps(config, task) if is_probe else None
        return StageSpec(method, reason, steps, model, attempt=attempt, probe_steps=probe_steps)
    learner = config.sac if method == "sac" else config.get_wide_ppo(attempt)
    fraction = strategy.sac_fraction if method == "sac" else strategy.teacher_fraction
    teacher_steps = fraction * budget.remaining_steps
    return StageSpec(
        method,
        reason,
        learner.total_steps if math.isinf(teacher_steps) else teacher_steps,
        Model("mlp", hidden=learner.hidden, activation="tanh"),
        strategy.teacher_fraction,
        attempt=attempt,
        trains_teacher=True,
    )


def _choose_student_stage(
    state: TrainingState,
    budget: BudgetStatus,
    config: TrainingConfig,
    targets: ScoreTargets,
    task: TaskProfile,
) -> StageSpec | None:
    """Return the next stage of distilling the best wide network, if it has one."""
    teacher, distillation, records = state.teacher, config.distillation, state.history
    if not teacher:
        return None
    index = max(
        i for i, r in enumerate(records) if r.spec.trains_teacher and r.score >= teacher.score
    )
    # Restarts may lie between a network and its first student, but end its distillation.
    history = list(itertools.dropwhile(lambda record: record.spec.is_restart, records[index:]))
    if any(record.spec.is_restart for record in history):
        return None
    # A restart will probably replace a network that is far from the target.
    is_provisional = targets.normalize_score(teacher.score) < config.strategy.min_finetuning_score
    has_budget = budget.time_fraction < 0.5 and budget.remaining_steps > budget.used_steps
    if is_provisional and (history or has_budget):
        return None
    gain = max(teacher.score - targets.random_score, 0)
    scale = min(gain, abs(teacher.score) + distillation.min_gap_scale * gain)
    student_targets = targets.create_student_targets(
        teacher.score, distillation.target_gap * scale, distillation.max_gap * scale
    )
    assert student_targets.target_score is not None
    holds_score = state.best is not None and state.best.score >= student_targets.target_score
    if not history and holds_score:
        reason = "the model already scores as high as the wide network"
        steps = min(state.teacher_steps, config.finetuning_steps)
        return None if budget.is_exhausted else StageSpec("polish", reason, steps)
    view = replace(
        state, history=history, is_solved=holds_score, best=state.best if history else None
    )
    config = config.scale_to_teacher(state.teacher_steps)
    students = task.students
    if task.total_steps <= config.strategy.small_budget_steps:
        # The budget cannot compare several sizes, so the most capable one comes first.
        sizes = [size for _, size in students[1:] if size <= distillation.target_bytes]
        students = students[len(sizes) :]
    spec = choose_distillation_stage(view, budget, config, student_targets, students)
    if isinstance(spec, Stop):
        return None
    if history and holds_score and math.isinf(budget.remaining_steps):
        spec = replace(spec, max_steps=distillation.holding_fraction * spec.max_steps)
    is_imitation = spec.algorithm == "imitate"
    return replace(spec, sufficient_score=student_targets.target_score if is_imitation else None)


def _choose_direct_finetuning(
    state: TrainingState, budget: BudgetStatus, config: TrainingConfig, targets: ScoreTargets
) -> StageSpec | None:
    """Return the stage that fine-tunes a policy just trained by PPO or Sarsa, if it needs one."""
    assert state.best
    strategy, previous = config.strategy, state.history[-1:]
    if previous and not (previous[0].spec.is_restart and previous[0].spec.algorithm != "evolve"):
        return None
    if previous and previous[0].spec.trains_teacher:
        return None
    policy, score = state.best.policy, targets.normalize_score(state.best.score)
    reason = f"the normalized score is {score:.2f}"
    episode_count = config.finetuning_steps / state.episode_length
    uses_time = strategy.use_all_time and 0 < budget.time_fraction < 1 and state.is_solved
    if uses_time and should_finetune_by_ppo(policy, episode_count, config):
        steps = strategy.teacher_fraction * budget.used_steps * (1 / budget.time_fraction - 1)
        return StageSpec("ppo", "--time has not ended", max(steps, 1))
    should_finetune = score >= strategy.near_target_score and not state.is_solved
    if strategy.always_finetune:
        should_finetune = score >= strategy.min_finetuning_score
    if policy.has_basis or should_finetune:
        return StageSpec("polish", reason, config.evolution.total_steps)
    return None


def _choose_last_finetuning(
    state: TrainingState, budget: BudgetStatus, config: TrainingConfig, targets: ScoreTargets
) -> StageSpec | None:
    """Spend the end of the budget on the best policy, as a restart could not overtake it."""
    assert state.best
    policy, strategy = state.best.policy, config.strategy
    step_fraction = budget.used_steps / (budget.used_steps + budget.remaining_steps)
    is_late = max(step_fraction, budget.time_fraction) > strategy.teacher_fraction
    if not is_late or targets.normalize_score(state.best.score) < strategy.min_finetuning_score:
        return None
    steps = min(budget.remaining_steps, config.finetuning_steps)
    uses_ppo = should_finetune_by_ppo(policy, steps / state.episode_length, config)
    return StageSpec("ppo" if uses_ppo else "polish", "too little budget remains to restart", steps)


def choose_scratch_stage(
    state: TrainingState,
    budget: BudgetStatus,
    config: TrainingConfig,
    targets: ScoreTargets,
    task: TaskProfile,
) -> StageSpec | Stop:
    """Restart with each method in turn until the target is reached, and finish each result."""
    methods, strategy = list_methods(config, task), config.strategy
    if state.best and budget.remaining_steps < strategy.min_stage_episodes * state.episode_length:
        budget = budget._replace(remaining_steps=0)  # the rest would not pay for a selection
    restarts = [record.spec for record in state.history if record.spec.is_restart]
    method = methods[len(restarts) % len(methods)]
    if spec := _choose_student_stage(state, budget, config, targets, task):
        return spec
    if state.best is None:
        reason = "it is the first method for this task, model size and budget"
        reason = "the wide network is far from the target" if restarts else reason
        return _create_restart(state, budget, config, task, method, reason)
    if budget.is_exhausted:
        return BUDGET_EXHAUSTED
    if strategy.max_stages and len(state.history) >= strategy.max_stages:
        return Stop(f"{len(state.history)} stages have run")
    if spec := _choose_direct_finetuning(state, budget, config, targets):
        return spec
    if state.is_solved:
        return Stop("the target score is reached")
    reason = f"the normalized score is {targets.normalize_score(state.best.score):.2f}"
    if targets.target_score is None:
        # Nothing tells a local optimum from a good one, so each kind of method runs once.
        has_teacher = any(spec.trains_teacher for spec in restarts)
        is_complete = len(restarts) >= len(methods) or (has_teacher and not strategy.methods)
        if is_complete and (state.is_above_random or len(restarts) >= 2 * len(methods)):
            return Stop("the score has stalled, and there is no target score")
        reason = "there is no target score" if state.is_above_random else "nothing was learned"
    elif spec := _choose_last_finetuning(state, budget, config, targets):
        return spec
    elif state.teacher and state.teacher.score > targets.target_score and not strategy.methods:
        # A better teacher would not help a model that cannot imitate this one.
        method = ("ppo", "evolve", "wide-ppo")[len(restarts) % 3]
        reason = f"{reason} although the wide network reaches the target"
    return _create_restart(state, budget, config, task, method, f"{reason}, so training restarts")
