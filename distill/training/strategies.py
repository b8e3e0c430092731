"""Pure functions that choose the next stage. They run no episode and draw no random number."""

import math
from collections.abc import Callable, Sequence

from distill.policy.families import Model
from distill.policy.policy import Policy
from distill.policy.spaces import Box
from distill.simulation.budget import BudgetStatus
from distill.training.config import TrainingConfig
from distill.training.state import ScoreTargets, StageSpec, Stop, TrainingState

Strategy = Callable[[TrainingState, BudgetStatus], StageSpec | Stop]
BUDGET_EXHAUSTED = Stop("the budget is exhausted")


def should_finetune_by_ppo(policy: Policy, episode_count: float, config: TrainingConfig) -> bool:
    """Evolution needs several episodes for each parameter, while PPO learns from every step."""
    min_episodes = config.strategy.min_evolution_episodes_per_parameter * policy.parameter_count
    is_continuous = isinstance(policy.action_space, Box) and not policy.has_basis
    return is_continuous and episode_count < min_episodes


def has_budget_for_nes(policy: Policy, episode_count: float, config: TrainingConfig) -> bool:
    evolution = config.evolution
    max_parameters = episode_count / evolution.nes_min_episodes_per_parameter
    return policy.parameter_count <= min(max_parameters, evolution.nes_max_parameters)


def choose_evolution_stage(
    state: TrainingState, budget: BudgetStatus, config: TrainingConfig, steps: float, fallback: str
) -> StageSpec:
    """Spend `steps` on CMA-ES and then NES, or on `fallback` if they are too few for NES."""
    assert state.best
    fraction, previous = config.evolution.cmaes_fraction, state.history[-1:]
    is_continuation = bool(previous and previous[0].spec.has_continuation)
    remaining_steps = min(steps * (1 - fraction), budget.remaining_steps)
    # Once half of the time has passed, no more steps fit into the rest than have been used.
    steps_before_timeout = (
        budget.used_steps if is_continuation and budget.time_fraction >= 0.5 else math.inf
    )
    episode_count = min(remaining_steps, steps_before_timeout) / state.episode_length
    reason = f"{episode_count:,.0f} episodes for {state.best.policy.parameter_count} parameters"
    if not has_budget_for_nes(state.best.policy, episode_count, config):
        max_steps = remaining_steps if is_continuation else steps
        return StageSpec(fallback, f"{reason} are too few for NES", max_steps)
    if is_continuation:
        return StageSpec("ascent", f"{reason} are enough for NES", remaining_steps)
    reason = f"CMA-ES precedes NES, which will have {reason}"
    return StageSpec("refine", reason, fraction * steps, time_fraction=0.5, has_continuation=True)


def choose_finetuning_stage(
    state: TrainingState, budget: BudgetStatus, config: TrainingConfig, method: str
) -> StageSpec | Stop:
    """Improve a policy that the user gave, once."""
    if budget.is_exhausted:
        return BUDGET_EXHAUSTED
    if state.history and not state.history[-1].spec.has_continuation:
        return Stop("fine-tuning is complete")
    if method not in ("auto", "evolve"):
        return StageSpec(method, "it was requested", config.finetuning_steps)
    if math.isinf(budget.remaining_steps):
        return StageSpec("polish", "no step budget was given", config.evolution.total_steps)
    return choose_evolution_stage(state, budget, config, config.finetuning_steps, "polish")


def choose_distillation_stage(
    state: TrainingState,
    budget: BudgetStatus,
    config: TrainingConfig,
    targets: ScoreTargets,
    students: Sequence[tuple[Model, int]],
) -> StageSpec | Stop:
    """Imitate, fine-tune, and try a larger student while the gap to the teacher is wide.

    `students` has the models in order of size, each with its bytes at five bits.
    """
    distillation, algorithms = config.distillation, state.algorithms
    if state.best is None:
        return StageSpec(
            "imitate", "a teacher is given", distillation.imitation_steps, students[0][0]
        )
    if budget.is_exhausted:
        return BUDGET_EXHAUSTED
    student_count, is_failing = algorithms.count("imitate"), state.best.score < targets.min_score
    max_bytes = distillation.max_bytes if is_failing else distillation.target_bytes
    models = [students[0][0], *(model for model, size in students[1:] if size <= max_bytes)]
    # Only a run that would fail gets a second attempt at the largest size.
    models += models[-1:] if is_failing else []
    has_next = not state.is_solved and student_count < min(len(models), distillation.max_students)
    next_model = models[student_count] if has_next else None
    score = targets.normalize_score(state.best.score)
    reason = f"the normalized score is {score:.2f}"
    is_larger = next_model != students[0][0]
    min_score = (
        config.strategy.near_target_score if is_larger else config.strategy.min_finetuning_score
    )
    finetuning_count = len(algorithms) - student_count
    episode_count = config.finetuning_steps / state.episode_length
    uses_ppo = should_finetune_by_ppo(state.best.policy, episode_count, config)
    is_new_student = algorithms[-1:] in ([], ["imitate"])
    if next_model and not (is_new_student and score >= min_score):
        return StageSpec("imitate", reason, distillation.imitation_steps, next_model)
    max_count = 1 if state.is_solved or uses_ppo else 2
    if state.best.score < targets.required_score:
        max_count = distillation.max_finetuning_stages
    if not is_new_student and finetuning_count >= max_count:
        return Stop(f"{reason} after {finetuning_count} fine-tuning stages")
    algorithm, steps = "polish", config.finetuning_steps
    if uses_ppo:
        algorithm, steps = "ppo", min(steps, config.ppo.total_steps // 2)
    elif finetuning_count:
        algorithm, steps = "refine", distillation.refinement_steps
    # An explicit step budget lengthens the schedule to all that remains of it.
    max_steps = steps if math.isinf(budget.remaining_steps) else budget.remaining_steps
    return StageSpec(algorithm, reason, max_steps)
