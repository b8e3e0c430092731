import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT
from import_helpers import (
    ASYMMETRIC_BOX,
    DISCRETE,
    OBSERVATION_BOX,
    UNIT_BOX,
    assert_emitted_actions,
    create_model,
    create_predictor,
    import_policy,
    import_with_spaces,
    load_emitted_policy,
    rewrite_zip,
    save_agent,
    serialize_tensors,
)
from torch import nn

from distill import AgentOptions, DistillError
from distill.importers.registry import read_agent
from distill.simulation.task import Task

pytestmark = pytest.mark.filterwarnings("ignore")


ZOO_DIRECTORY = ROOT.parent / "shared" / "teachers"


ZOO_INDEX = json.loads((ZOO_DIRECTORY / "index.json").read_text()) if ZOO_DIRECTORY.exists() else {}


@pytest.mark.parametrize("name", [name for name in ZOO_INDEX if name != "ppo-Swimmer-v3"])
def test_zoo_agents_reproduce_their_actions(name):
    if ZOO_INDEX[name]["env"].endswith("v5"):
        pytest.importorskip("mujoco")
    task = Task.open(ZOO_INDEX[name]["env"])
    act = load_emitted_policy(
        read_agent(ZOO_DIRECTORY / ZOO_INDEX[name]["file"], task, AgentOptions())
    )
    expected = np.load(ZOO_DIRECTORY / name / "expected.npz")
    np.testing.assert_allclose(
        [act(observation) for observation in expected["obs"]], expected["actions"], 0, 1e-4
    )


@pytest.mark.parametrize(
    ("algorithm", "actions", "options"),
    [
        *(
            (name, ASYMMETRIC_BOX, {})
            for name in ("PPO", "A2C", "TRPO", "ARS", "SAC", "TQC", "TD3", "DDPG")
        ),
        *((name, DISCRETE, {}) for name in ("PPO", "ARS", "DQN", "QRDQN")),
        *((name, ASYMMETRIC_BOX, {"use_sde": True}) for name in ("PPO", "SAC", "TQC")),
        ("PPO", ASYMMETRIC_BOX, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        ("SAC", ASYMMETRIC_BOX, {"use_sde": True, "policy_kwargs": {"clip_mean": 0.5}}),
        ("SAC", ASYMMETRIC_BOX, {"use_sde": True, "policy_kwargs": {"clip_mean": 0}}),
        ("ARS", ASYMMETRIC_BOX, {"policy": "LinearPolicy"}),
        ("ARS", ASYMMETRIC_BOX, {"policy_kwargs": {"net_arch": []}}),
        ("ARS", ASYMMETRIC_BOX, {"policy_kwargs": {"squash_output": False, "with_bias": False}}),
        ("PPO", spaces.MultiDiscrete([3, 2]), {}),
        ("A2C", spaces.MultiBinary(4), {}),
        ("PPO", UNIT_BOX, {"policy_kwargs": {"net_arch": []}}),
        ("PPO", UNIT_BOX, {"policy_kwargs": {"net_arch": {"pi": [4] * 7, "vf": [2]}}}),
        *(
            ("TD3", ASYMMETRIC_BOX, {"policy_kwargs": {"activation_fn": function}})
            for function in (nn.Tanh, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Mish, nn.Sigmoid)
        ),
        ("PPO", ASYMMETRIC_BOX, {"normalize": {"clip_obs": 1.2, "epsilon": 0.5}}),
        ("SAC", ASYMMETRIC_BOX, {"normalize": {}}),
        ("PPO", ASYMMETRIC_BOX, {"normalize": {"norm_obs": False}}),
    ],
    ids=str,
)
def test_each_algorithm_imports_exactly(algorithm, actions, options):
    model, env = save_agent(algorithm, actions, **options)
    assert_emitted_actions(import_with_spaces("agent.zip", actions), create_predictor(model, env))


def test_layers_shared_with_the_critic_are_import_with_spaces():
    model, env = save_agent("PPO", UNIT_BOX)
    state = model.policy.state_dict()
    old = {key.replace("policy_net.0", "shared_net.0"): value for key, value in state.items()}
    path = rewrite_zip(
        lambda members: {
            "policy.pth": serialize_tensors(
                dict(sorted(old.items(), key=lambda item: "shared" in item[0]))
            )
        }
    )
    assert_emitted_actions(import_with_spaces(path, UNIT_BOX), create_predictor(model, env))


def test_unsupported_agents_are_rejected_by_name():
    def assert_rejected(path, message, actions=UNIT_BOX, observations=OBSERVATION_BOX):
        with pytest.raises(DistillError, match=message):
            import_with_spaces(path, actions, observations)

    save_agent("RecurrentPPO", UNIT_BOX, policy="MlpLstmPolicy")
    assert_rejected("agent.zip", "recurrent")
    save_agent("A2C", UNIT_BOX, spaces.Box(0, 255, (1, 36, 36), np.uint8), policy="CnnPolicy")
    assert_rejected("agent.zip", "convolutional")
    save_agent("PPO", UNIT_BOX, spaces.Box(-1, 1, (12,)))
    assert_rejected("agent.zip", "4 stacked frames")
    save_agent("PPO", UNIT_BOX)
    assert_rejected("agent.zip", "another action space", ASYMMETRIC_BOX)
    assert_rejected("agent.zip", "another action space", spaces.Discrete(2))
    assert_rejected("agent.zip", "takes 3 inputs", observations=spaces.Box(-1, 1, (5,)))
    with zipfile.ZipFile("old.zip", "w") as archive:
        archive.writestr("parameter_list", "[]")
    assert_rejected("old.zip", "Stable-Baselines 2")
    with zipfile.ZipFile("large.zip", "w") as archive:
        archive.writestr("padding", "")
        archive.getinfo("padding").file_size = 2**30  # written to the central directory
    assert_rejected("large.zip", "expands to more than")
    Path("agent").mkdir()
    Path("agent/config.yml").write_text(
        "!!python/object/apply:collections.OrderedDict\n"
        "- - - env_wrapper\n    - sb3_contrib.common.wrappers.TimeFeatureWrapper\n"
    )
    assert_rejected("agent.zip", "TimeFeatureWrapper")


def test_an_unknown_tensor_is_rejected():
    model = create_model("Tank-v1")
    model.policy.register_buffer("input_gain", torch.ones(2))
    model.save("agent.zip")
    with pytest.raises(DistillError, match="input_gain"):
        import_policy("agent.zip")
