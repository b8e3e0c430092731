import math

import pytest
from gymnasium import spaces
from helpers import create_matching_policy, create_random_policy, create_vector_task
from msgspec.structs import replace

from distill import Model
from distill.simulation.budget import BudgetStatus
from distill.training.config import StrategyConfig, TrainingConfig
from distill.training.scratch_strategy import TEACHER_METHODS, TaskProfile, choose_scratch_stage
from distill.training.state import (
    ScoreTargets,
    Snapshot,
    StageRecord,
    StageSpec,
    Stop,
    TrainingState,
)

CONFIG, TARGETS, POLICY = TrainingConfig(), ScoreTargets(0, 100), create_matching_policy()
STUDENTS = [(Model(eigenvalues=count), 30 * count) for count in (6, 12, 24, 48)]
DISCRETE = TaskProfile(STUDENTS, 60, is_continuous=False, episode_length=100, has_target=True)
CONTINUOUS = DISCRETE._replace(is_continuous=True)


def create_state(stages, **fields):
    """`stages` is as in "evolve:20 sac:90 imitate:85", with each stage's own score."""
    state = TrainingState(is_above_random=True)
    for stage in stages.split():
        name, score = stage.split(":")[0], float(stage.split(":")[1])
        is_teacher, model = name in TEACHER_METHODS, None if name == "polish" else Model()
        spec = StageSpec(name, "", 1, model, trains_teacher=is_teacher)
        state.history.append(StageRecord(spec, score))
        field = "teacher" if is_teacher else "best"
        if not getattr(state, field) or score > getattr(state, field).score:
            setattr(state, field, Snapshot(score, POLICY))
    is_solved = bool(state.best and state.best.score > 100)
    return replace(state, **{"is_solved": is_solved, "teacher_steps": 10**6} | fields)


def choose_stage(stages, task=DISCRETE, targets=TARGETS, config=CONFIG, budget=None, **fields):
    state = create_state(stages, **fields)
    decision = choose_scratch_stage(state, budget or BudgetStatus(), config, targets, task)
    assert decision.reason
    return None if isinstance(decision, Stop) else decision


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (DISCRETE, "evolve"),
        (DISCRETE._replace(parameter_count=151), "wide-ppo"),
        (CONTINUOUS._replace(parameter_count=151), "sac"),
        (CONTINUOUS._replace(total_steps=30_000), "sac"),
        (DISCRETE._replace(total_steps=30_000), "wide-ppo"),
        (CONTINUOUS._replace(total_steps=30_000, episode_length=10), "evolve"),
    ],
)
def test_the_first_method_follows_the_model_the_actions_and_the_budget(task, expected):
    assert choose_stage("", task).algorithm == expected


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ("evolve:110", None),
        ("evolve:90", "wide-ppo"),
        ("evolve:20 wide-ppo:120", "imitate"),
        ("evolve:20 wide-ppo:120 imitate:120", "polish"),
        ("evolve:20 wide-ppo:120 imitate:120 polish:121", None),
        ("evolve:20 wide-ppo:120 imitate:60", "imitate"),
        ("evolve:90 wide-ppo:70", "polish"),
        ("evolve:20 wide-ppo:30", "wide-ppo"),
        ("evolve:20 wide-ppo:30 wide-ppo:25", "evolve"),
        ("evolve:20 wide-ppo:30 wide-ppo:80", "imitate"),
        ("evolve:20 wide-ppo:90 imitate:90 polish:91", "wide-ppo"),
    ],
)
def test_a_wide_network_is_distilled_and_a_miss_restarts(stages, expected):
    assert getattr(choose_stage(stages), "algorithm", None) == expected


@pytest.mark.parametrize(("time_fraction", "expected"), [(0.3, "wide-ppo"), (0.8, "polish")])
def test_the_end_of_the_budget_goes_to_the_best_policy(time_fraction, expected):
    budget = BudgetStatus(time_fraction=time_fraction)
    spec = choose_stage("evolve:20 wide-ppo:90 imitate:90 polish:91", budget=budget)
    assert spec.algorithm == expected


def test_only_the_first_evolution_is_a_probe():
    assert choose_stage("").probe_steps == 150_000
    assert choose_stage("evolve:20 wide-ppo:30 imitate:30 wide-ppo:25").probe_steps is None


def test_an_unsolved_task_never_ends_with_budget_left_and_each_restart_differs():
    stages, settings = "", []
    for _ in range(40):
        spec = choose_stage(stages, CONTINUOUS)
        stages += f" {spec.algorithm}:{10 - len(stages) / 1000}"
        settings += [CONFIG.get_wide_ppo(spec.attempt)] if spec.algorithm == "wide-ppo" else []
    assert {"evolve", "sac", "ppo", "wide-ppo"} <= {s.split(":")[0] for s in stages.split()}
    assert len(set(map(repr, settings))) == len(settings) > 4
    assert choose_stage(stages, CONTINUOUS, budget=BudgetStatus(remaining_steps=0)) is None


@pytest.mark.parametrize("stages", ["evolve:20 wide-ppo:120", "wide-ppo:30 wide-ppo:20"])
def test_a_wide_network_gets_a_student_even_when_the_budget_has_ended(stages):
    spec = choose_stage(stages, budget=BudgetStatus(remaining_steps=0))
    assert spec.algorithm == "imitate"


def test_a_specified_model_keeps_its_size():
    task, stages = DISCRETE._replace(students=STUDENTS[:1]), "evolve:20 wide-ppo:120"
    for _ in range(12):
        spec = choose_stage(stages, task)
        assert spec.trains_teacher or spec.model in (None, STUDENTS[0][0])
        stages += f" {spec.algorithm.replace('refine', 'polish')}:50"


def test_without_a_target_training_ends_only_above_random_play():
    task, stages = DISCRETE._replace(has_target=False), "evolve:2 wide-ppo:5 imitate:5 polish:5"
    assert choose_stage("evolve:2", task, ScoreTargets(0)).algorithm == "wide-ppo"
    assert choose_stage(stages, task, ScoreTargets(0)) is None
    assert choose_stage(stages, task, ScoreTargets(0), is_above_random=False).is_restart


def test_a_restart_keeps_the_settings_that_the_user_gave():
    config = replace(
        CONFIG, wide_ppo=replace(CONFIG.wide_ppo, gamma=0.9), given_wide_keys=("gamma",)
    )
    assert {config.get_wide_ppo(attempt).gamma for attempt in range(8)} == {0.9}


@pytest.mark.parametrize(("use_all_time", "expected"), [(False, None), (True, "ppo")])
def test_an_explicit_time_limit_buys_finetuning(use_all_time, expected):
    strategy = StrategyConfig(("ppo",), always_finetune=False, use_all_time=use_all_time)
    policy = create_random_policy(create_vector_task(spaces.Box(-1, 1, (4,)), inputs=24))
    spec = choose_stage(
        "ppo:110",
        config=TrainingConfig(strategy=strategy),
        budget=BudgetStatus(math.inf, 10**6, 0.25),
        best=Snapshot(110, policy),
        episode_length=1e6,
    )
    assert getattr(spec, "algorithm", None) == expected
