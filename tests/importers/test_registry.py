import pickle
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import stable_baselines3 as sb3
from helpers import create_task
from import_helpers import (
    DISCRETE,
    OBSERVATION_BOX,
    DeterministicModule,
    export_onnx,
    import_policy,
    save_agent,
    serialize_tensors,
)
from torch import nn

from distill import AgentOptions, DistillError
from distill.api.import_agent import load_teacher
from distill.simulation.task import Task


def test_import_evaluates_the_agent_and_credit_reaches_the_emitted_file(cli):
    sb3.PPO("MlpPolicy", gym.make("CartPole-v1"), seed=0, device="cpu").save("agent.zip")
    result = cli(
        "import", "agent.zip", "--env", "CartPole-v1", "--credit", "Ada", "-o", "full.json"
    )
    assert result.status == 0 and "Not solved" in result.out
    cli("quantize", "full.json", "--method", "nearest", "--max-drop", 999, "-o", "small.json")
    assert "Credit: Ada" in cli("emit", "small.json", "--target", "c").out


@pytest.mark.filterwarnings("ignore")
def test_import_and_teacher_detect_each_format_by_content():
    model, _ = save_agent("PPO", DISCRETE)
    export_onnx(DeterministicModule(model.policy))
    state = nn.Linear(3, 3).state_dict()
    Path("zipped.pt").write_bytes(serialize_tensors(state))
    Path("legacy.pt").write_bytes(serialize_tensors(state, is_zip=False))
    task = create_task(OBSERVATION_BOX, DISCRETE)
    for path in ("agent.zip", "agent.onnx", "zipped.pt", "legacy.pt"):
        expected = import_policy(path, task).layers
        shutil.copy(path, "no_suffix")
        assert import_policy("no_suffix", task).layers == expected
        assert load_teacher("no_suffix", task, AgentOptions()).teacher.layers == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text", "is not a Stable-Baselines3 zip, .* or a torch state dict"),
        (pickle.dumps("stable_baselines.ppo2"), "Stable-Baselines 2"),
        (b"PK truncated", "damaged"),
    ],
    ids=["text", "sb2", "truncated zip"],
)
def test_import_and_teacher_reject_an_unsupported_format(content, message):
    Path("agent.bin").write_bytes(content)
    with pytest.raises(DistillError, match=message):
        import_policy("agent.bin")
    with pytest.raises(DistillError, match=message):
        load_teacher("agent.bin", Task.open("Tank-v1"), AgentOptions())
