import shutil
from pathlib import Path

import pytest
import torch
from import_helpers import (
    UNIT_BOX,
    assert_emitted_actions,
    assert_same_actions,
    create_model,
    create_predictor,
    import_policy,
    import_with_spaces,
    save_agent,
    write_yaml,
)
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from distill import DistillError

pytestmark = pytest.mark.filterwarnings("ignore")


def train_normalized(algorithm, seed=0, step_count=64, callback=None):
    """Return a model on Tank-v1 that compares its two normalized inputs, and its VecNormalize."""
    env = VecNormalize(make_vec_env("Tank-v1"))
    model = create_model(env, algorithm, seed).learn(step_count, callback)
    layer = model.q_net.q_net[0] if algorithm is DQN else model.policy.action_net
    layer.weight.data = torch.eye(2)
    return model, env


def test_statistics_are_found_selected_or_reported_missing():
    model, env = save_agent("PPO", UNIT_BOX, normalize={}, n_steps=4, batch_size=4)
    model.learn(4).save("agent.zip")
    env.save("vecnormalize.pkl")
    Path("vecnormalize.pkl").rename("Vec_Normalize.PKL")
    assert_emitted_actions(import_with_spaces("agent.zip", UNIT_BOX), create_predictor(model, env))
    shutil.copy("Vec_Normalize.PKL", "vecnormalize.pkl")
    with pytest.raises(DistillError, match="ambiguous"):
        import_with_spaces("agent.zip", UNIT_BOX)
    shutil.copy("agent.zip", "rl_model_100_steps.zip")
    shutil.copy("vecnormalize.pkl", "rl_model_vecnormalize_100_steps.pkl")
    assert (
        "100_steps.pkl" in import_with_spaces("rl_model_100_steps.zip", UNIT_BOX).origin.history[0]
    )
    Path("isolated").mkdir()
    shutil.copy("agent.zip", "isolated")
    with pytest.raises(DistillError, match="are missing"):
        import_with_spaces("isolated/agent.zip", UNIT_BOX)
    assert import_with_spaces(
        "isolated/agent.zip", UNIT_BOX, stats="vecnormalize.pkl"
    ).preprocessing_layers
    assert not import_with_spaces("isolated/agent.zip", UNIT_BOX, stats=False).preprocessing_layers


def test_another_agents_statistics_are_not_used():
    save_agent("PPO", UNIT_BOX, normalize={})
    model, _ = save_agent("PPO", UNIT_BOX, n_steps=4, batch_size=4)
    model.learn(4).save("agent.zip")
    assert not import_with_spaces("agent.zip", UNIT_BOX).preprocessing_layers


@pytest.mark.parametrize("directory", ["Tank-v1", "Tank-v0", "Renamed-v3"])
def test_best_model_finds_the_statistics_of_its_run(directory, tmp_path):
    model, env = train_normalized(DQN)
    model.save("run/best_model.zip")
    write_yaml(f"run/{directory}/config.yml", normalize=True)
    model.learn(400, reset_num_timesteps=False)
    env.save(f"run/{directory}/vecnormalize.pkl")
    policy = import_policy(tmp_path / "run/best_model.zip", "import_helpers:Tank-v1")
    assert_same_actions(policy, create_predictor(DQN.load("run/best_model.zip"), env))
    assert tmp_path.name not in policy.to_json()


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_missing_statistics_and_those_of_another_run_are_rejected(algorithm):
    model, env = train_normalized(algorithm)
    model.save("agent.zip")
    with pytest.raises(DistillError, match="statistics are missing"):
        import_policy("agent.zip")
    for step_count in (32, 64):
        train_normalized(algorithm, 1, step_count)[1].save("vecnormalize.pkl")
        with pytest.raises(DistillError, match="from another run"):
            import_policy("agent.zip")
    assert import_policy("agent.zip", stats="vecnormalize.pkl").preprocessing_layers
    env.save("vecnormalize.pkl")
    assert_same_actions(import_policy("agent.zip"), create_predictor(model, env))


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_statistics_saved_by_a_callback_are_accepted(algorithm):
    train_normalized(algorithm, 0, 128, CheckpointCallback(64, ".", save_vecnormalize=True))
    for step_count in (64, 128):
        history = import_policy(f"rl_model_{step_count}_steps.zip").origin.history
        assert f"vecnormalize_{step_count}_steps" in history[0]


def test_an_off_policy_agent_without_statistics_loads_none():
    create_model("Tank-v1", DQN).learn(40).save("agent.zip")
    assert not import_policy("agent.zip").preprocessing_layers
    train_normalized(DQN)[1].save("vecnormalize.pkl")
    with pytest.raises(DistillError, match="from another run"):
        import_policy("agent.zip")
