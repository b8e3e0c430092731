"""The training problem of each kind of run: its strategy, its score targets and its teacher."""

from collections.abc import Callable
from functools import partial

import numpy as np

from distill.policy.families import Model
from distill.policy.policy import Policy
from distill.policy.spaces import Box
from distill.progress import Status
from distill.simulation import seeds
from distill.simulation.agents import AgentLike
from distill.simulation.task import Task
from distill.training import strategies
from distill.training.context import RunContext, create_policy
from distill.training.registry import TrainingProblem
from distill.training.scratch_strategy import TaskProfile, choose_scratch_stage
from distill.training.state import ScoreTargets
from distill.training.teacher import TeacherBaseline


def create_template(model: Model, task: Task, observations: np.ndarray | None = None) -> Policy:
    """Return an untrained policy, drawing nothing from the run's random stream."""
    if observations is None:
        observations = np.ones((1, task.observation_space.size))
    return create_policy(model, task, observations, seeds.create_generator(0))


def _list_students(
    model: Model, may_grow: bool, context: RunContext, observations: np.ndarray
) -> list[tuple[Model, int]]:
    """Return the models in order of size, each with its bytes at five bits."""
    models, max_count = [model], context.config.distillation.max_students if may_grow else 1
    while len(models) < max_count and (larger := models[-1].create_larger_model()):
        models.append(larger)
    policies = [create_template(student, context.task, observations) for student in models]
    return [
        (m, policy.count_quantized_bytes(5)) for m, policy in zip(models, policies, strict=True)
    ]


def create_distillation_problem(
    teacher: AgentLike,
    model: Model,
    may_grow: bool,
    threshold: float | None,
    get_max_gap: Callable[[float], float],
    context: RunContext,
) -> TrainingProblem:
    """`get_max_gap` gives the accepted gap for a teacher's score."""
    context.listener(Status("running the teacher"))
    config = context.config
    baseline = TeacherBaseline.measure(teacher, context, config.selection_steps / 3)
    baseline.check_above_random(context)
    target_gap = config.distillation.target_gap * abs(baseline.mean)
    targets = ScoreTargets(context.random_score, threshold).create_student_targets(
        baseline.mean, target_gap, get_max_gap(baseline.mean)
    )
    students = _list_students(model, may_grow, context, baseline.episodes.observations)
    strategy = partial(
        strategies.choose_distillation_stage, config=config, targets=targets, students=students
    )
    return TrainingProblem(strategy, targets, teacher=baseline)


def create_finetuning_problem(
    method: str, threshold: float | None, context: RunContext
) -> TrainingProblem:
    strategy = partial(strategies.choose_finetuning_stage, config=context.config, method=method)
    return TrainingProblem(strategy, ScoreTargets(context.random_score, threshold))


def create_scratch_problem(
    model: Model, may_grow: bool, threshold: float | None, max_steps: float, context: RunContext
) -> TrainingProblem:
    task, episodes = context.task, context.simulator.random_baseline
    profile = TaskProfile(
        students=_list_students(model, may_grow, context, episodes.observations),
        parameter_count=create_template(model, task).parameter_count,
        is_continuous=isinstance(task.action_space, Box),
        episode_length=episodes.step_count / len(episodes.returns),
        has_target=threshold is not None,
        total_steps=max_steps,
    )
    targets = ScoreTargets(context.random_score, threshold)
    strategy = partial(choose_scratch_stage, config=context.config, targets=targets, task=profile)
    return TrainingProblem(strategy, targets)
