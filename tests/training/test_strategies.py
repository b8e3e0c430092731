import pytest
from gymnasium import spaces
from helpers import create_matching_policy, create_random_policy, create_vector_task

from distill import Model
from distill.quantization.methods import choose_quantization_stage
from distill.search.objectives import choose_byte_limit
from distill.simulation.budget import BudgetStatus
from distill.training import strategies
from distill.training.config import TrainingConfig
from distill.training.state import (
    ScoreTargets,
    Snapshot,
    StageRecord,
    StageSpec,
    Stop,
    TrainingState,
)

CONFIG, TARGETS = TrainingConfig(), ScoreTargets(random_score=0, target_score=100)
UNLIMITED, EXHAUSTED = BudgetStatus(), BudgetStatus(remaining_steps=0)
POLICY = create_matching_policy()  # 60 parameters, with a discrete action
STUDENTS = [(Model(eigenvalues=count), 40 * count) for count in (6, 12, 24, 48)]


def create_state(algorithms, score, policy=POLICY, **fields):
    specs = [
        StageSpec(name, "", 1, has_continuation=name == "refine") for name in algorithms.split()
    ]
    return TrainingState(
        [StageRecord(spec, score) for spec in specs], Snapshot(score, policy), **fields
    )


def get_algorithm(decision):
    assert decision.reason
    return None if isinstance(decision, Stop) else decision.algorithm


@pytest.mark.parametrize(
    ("state", "expected", "eigenvalues"),
    [
        (TrainingState(), "imitate", 6),
        (create_state("imitate", 95), "polish", None),
        (create_state("imitate", 60), "imitate", 12),
        (create_state("imitate polish", 95), "imitate", 12),
        (create_state("imitate polish imitate", 95), "refine", None),
        (create_state("imitate imitate polish", 95), "refine", None),
        (create_state("imitate imitate polish", 85), "imitate", 24),
        (create_state("imitate polish", 100, is_solved=True), None, None),
    ],
)
def test_a_student_grows_past_its_target_size_only_if_it_would_fail(state, expected, eigenvalues):
    targets = ScoreTargets(0, 99, min_score=90)
    decision = strategies.choose_distillation_stage(state, UNLIMITED, CONFIG, targets, STUDENTS)
    assert get_algorithm(decision) == expected
    assert getattr(getattr(decision, "model", None), "eigenvalues", None) == eigenvalues


def test_a_large_continuous_student_is_finetuned_by_ppo_for_all_remaining_steps():
    policy = create_random_policy(create_vector_task(spaces.Box(-1, 1, (4,)), inputs=24))
    state, status = create_state("imitate", 95, policy, episode_length=1000), BudgetStatus(5e7)
    decision = strategies.choose_distillation_stage(state, status, CONFIG, TARGETS, STUDENTS)
    assert (decision.algorithm, decision.max_steps) == ("ppo", 5e7)


@pytest.mark.parametrize(
    ("algorithms", "episode_length", "status", "expected"),
    [
        ("", 10, UNLIMITED, "polish"),
        ("", 10, BudgetStatus(2e6), "refine"),
        ("", 100, BudgetStatus(2e6), "polish"),
        ("refine", 10, BudgetStatus(1e6), "ascent"),
        ("refine", 100, BudgetStatus(1e6), "polish"),
        ("refine", 10, BudgetStatus(1e6, used_steps=10_000, time_fraction=0.5), "polish"),
        ("refine ascent", 10, BudgetStatus(1e6), None),
    ],
)
def test_nes_follows_cmaes_only_with_enough_episodes(algorithms, episode_length, status, expected):
    state = create_state(algorithms, 50, episode_length=episode_length)
    assert (
        get_algorithm(strategies.choose_finetuning_stage(state, status, CONFIG, "auto")) == expected
    )


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("feedback", "feedback"),
        ("reinforce", "feedback reinforce"),
        ("evolve", "feedback finetune refine ascent"),
        ("auto", "feedback finetune refine ascent refine ascent"),
    ],
)
def test_quantization_stages_rise_in_cost(method, expected):
    state = TrainingState()
    while get_algorithm(spec := choose_quantization_stage(state, UNLIMITED, CONFIG, method, False)):
        state.history.append(StageRecord(spec, 1))
        state.best = Snapshot(1, POLICY)
    assert state.algorithms == expected.split()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((50, 50, None), 100), ((100, 0, 100), 75), ((100, 25, 100), 50), ((50, 50, 72), 60)],
)
def test_the_byte_limit_bisects(arguments, expected):
    assert choose_byte_limit(*arguments) == expected
