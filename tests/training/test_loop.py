from functools import partial

import numpy as np
import pytest
from helpers import create_context, create_matching_policy

import distill
from distill import Learning, Model
from distill.training.config import StrategyConfig, TrainingConfig
from distill.training.loop import Learner, stop_early, train_learner
from distill.training.registry import LEARNERS, LearnerEntry, TrainingProblem
from distill.training.state import (
    ScoreTargets,
    Snapshot,
    StageSpec,
    StageState,
    Stop,
    TrainingState,
)
from distill.training.trainer import Trainer


class ScriptedLearner(Learner):
    name, max_stalled_evaluations, policy = "scripted", 3, create_matching_policy()

    def __init__(self, scores):
        self.scores = iter(scores)

    def train_step(self, progress):
        return next(self.scores)


@pytest.mark.parametrize(
    ("scores", "expected_count"),
    [
        (4 + 0.01 * np.arange(50), 4),  # a low score that rises too slowly
        ([4, 5, 6, 7, 8, 9, 9.01, 8.9, 9.02, 9, 9], 9),  # a plateau
        ([5, 10, 10, 10], 3),  # the task's maximum
    ],
)
def test_early_stopping(scores, expected_count):
    stage, callback = StageState(1e9), partial(stop_early, ScoreTargets(3.3, 8.5), StrategyConfig())
    train_learner(ScriptedLearner(scores), stage, create_context(), [callback])
    assert len(stage.scores) == expected_count


def test_history_has_each_stages_own_score():
    decisions = iter([StageSpec("evolve", "", 1, Model()), Stop("")])
    problem = TrainingProblem(lambda *_: next(decisions), ScoreTargets(3.3))
    state = TrainingState(best=Snapshot(10, create_matching_policy()))
    trainer = Trainer(problem, create_context(config=TrainingConfig(selection_steps=500)), state)
    assert [trainer.run_next_stage() for _ in range(2)] == [True, False]
    assert state.algorithms == ["evolve"] and state.history[0].score < 8 < state.best.score


class ConstantLearner(Learner):
    name, policy = "constant", create_matching_policy()

    def __init__(self, stage):
        pass

    def train_step(self, progress):
        return None

    def get_progress(self, step_fraction):
        return 1.0


def test_a_new_learner_needs_one_registry_entry(monkeypatch):
    monkeypatch.setitem(LEARNERS, "constant", LearnerEntry(f"{__name__}:ConstantLearner", True))
    monkeypatch.setattr("distill.api.train.METHODS", ("auto", "constant"))
    policy = distill.train("Matching-v0", learning=Learning("constant", steps=500))
    assert policy.parameters.keys() == ConstantLearner.policy.parameters.keys()
    assert distill.evaluate(policy).solved
