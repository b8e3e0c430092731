from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT, create_matching_policy
from torch import nn

import distill
from distill import DistillError, Learning, Model


@pytest.mark.parametrize(
    ("kind", "model"),
    [("box", "eigen"), ("discrete", "mlp"), ("multidiscrete", "linear"), ("multibinary", "linear"),
     ("box", "wavelet"), ("discrete", "wavelet"), ("discrete", "fourier")],
)  # fmt: skip
def test_a_function_trains_a_student_of_any_family(kind, model):
    student = distill.train(
        "Matching-v0",
        model=model,
        teacher=lambda observation: environments.get_best_action(observation, kind),
        env_args={"kind": kind},
        learning=Learning(steps=6000),
    )
    assert distill.evaluate(student).mean > 9


def test_run_reports_teacher_student_and_emitted_file(cli):
    create_matching_policy().save("teacher.json")
    result = cli(
        "run", "Matching-v0", "--teacher", "teacher.json", "--model", "linear", "--steps", "20k"
    )
    assert result.status == 0
    assert [line.split()[:2] for line in result.out.splitlines()[2:5]] == [
        ["teacher", "240"],
        ["original", "48"],
        ["5-bit", "numpy"],
    ]


def test_a_low_scoring_teacher_waives_the_threshold_but_not_the_gap(cli):
    Path("teacher.py").write_text(
        "def act_poorly(obs): return -1 if obs[0] > 0 else 0\n"
        "def act_optimally(obs): return obs.argmax() - 1\n"
    )
    arguments = (
        "run",
        "Matching-v0",
        "--model",
        "linear",
        "--inputs",
        0,
        "--steps",
        "9k",
        "--json",
    )
    weak = cli(*arguments, "--teacher", "teacher.py:act_poorly", "--max-drop", 1)
    assert (weak.status, weak.json["solved"]) == (0, False)
    good = cli(*arguments, "--teacher", "teacher.py:act_optimally", "--quantizer", "feedback")
    assert good.status == 1 and "gap to the teacher" in good.json["problems"][-1]


def test_exceeding_a_saturated_action_has_no_loss():
    def compute_saturated_action(observation):
        return np.where(observation[:2] > 0, [3, 2.5], [-1, 2])

    options = {"model": "linear", "env_args": {"kind": "box"}, "learning": Learning(steps=1)}
    student = distill.train("Matching-v0", teacher=compute_saturated_action, **options)
    assert student.act(np.float32([0.3, -0.3, 0])).tolist() == [3, 2]


def test_a_changed_teacher_does_not_resume():
    def raise_interrupt(status):
        if status.score is not None:
            raise KeyboardInterrupt

    Path("teacher.py").write_text("def policy(obs): return obs.argmax() - 1")
    options = {"teacher": "teacher.py", "model": "linear", "learning": Learning(steps=9000)}
    with pytest.raises(KeyboardInterrupt):
        distill.train("Matching-v0", "full.json", listener=raise_interrupt, **options)
    Path("teacher.py").write_text("def policy(obs): return obs[:2].argmax() - 1")
    with pytest.raises(DistillError, match="another task, model, teacher"):
        distill.train("Matching-v0", "full.json", resume=True, **options)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_model_that_cannot_be_imported_trains_a_student():
    # Layer normalization preserves the argmax, which is the best action of Matching-v0.
    torch.onnx.export(nn.LayerNorm(3), (torch.zeros(1, 3),), "agent.onnx", dynamo=False)
    with pytest.raises(DistillError, match=r"cannot be imported exactly.*--teacher"):
        distill.import_agent("agent.onnx", "Matching-v0")
    options = {"model": "linear", "learning": Learning(steps=3000)}
    student = distill.train("Matching-v0", teacher="agent.onnx", **options)
    assert distill.evaluate(student).mean > 9
    assert student.origin.credit == "distilled from the agent agent.onnx"


def test_the_published_walker_weights_train_a_student():
    teacher = ROOT / "tests/data/bipedalwalker.json"
    options = {"env_args": {"max_episode_steps": 200}, "learning": Learning(steps=10_000)}
    student = distill.train("BipedalWalker-v3", teacher=teacher, **options)
    teacher_report = distill.import_agent(
        teacher, "BipedalWalker-v3", env_args=options["env_args"], episodes=8
    ).report
    assert teacher_report.bytes == 484
    assert distill.evaluate(student, episodes=8).mean > 0.7 * teacher_report.mean > 0


def compute_sine_action(observation):
    return np.sin(3 * observation).mean(keepdims=True)


class SineEnv(gym.Env):
    """One step, whose best action is too nonlinear for the default student."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (8,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.uniform(-1, 1, 8).astype(np.float32)
        return self.observation, {}

    def step(self, action):
        error = abs(action - compute_sine_action(self.observation)).item()
        return self.observation, float(error < 0.1), True, False, {}


def test_a_low_scoring_student_grows_only_if_its_size_is_unspecified():
    options = {"teacher": compute_sine_action, "learning": Learning(steps=8000)}
    students = [distill.train(SineEnv, model=model, **options) for model in (Model(), "eigen")]
    fixed_size, grown_size = (student.trainable_layers[0].eigenvalues for student in students)
    assert fixed_size == Model().eigenvalues < grown_size
    fixed, grown = (distill.evaluate(student, env=SineEnv, episodes=1000) for student in students)
    assert grown.mean > fixed.mean > 0.3
