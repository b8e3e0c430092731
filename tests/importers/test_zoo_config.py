from pathlib import Path

import gymnasium as gym
import pytest
from import_helpers import create_model, import_policy, write_yaml

from distill import DistillError
from distill.simulation.task import Task

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("path", ["config.yml", "Tank-v0/config.yml", "dqn-tank/Config.yml"])
@pytest.mark.parametrize("wrapper", ["rl_zoo3.wrappers.FrameSkip", "RewardInObservation"])
def test_wrappers_in_a_config_are_rejected_in_every_layout(path, wrapper):
    create_model("Tank-v1").save("dqn-tank.zip")
    write_yaml(path, env_wrapper=["a.Monitor", {wrapper: {"skip": 4}}])
    with pytest.raises(DistillError, match=wrapper.rpartition(".")[2]):
        import_policy("dqn-tank.zip")


def test_a_wrapper_given_as_a_class_is_named():
    create_model("Tank-v1").save("agent.zip")
    write_yaml("config.yml", env_wrapper=gym.wrappers.StickyAction)
    with pytest.raises(DistillError, match="StickyAction"):
        import_policy("agent.zip")


@pytest.mark.parametrize("name", ["config.yml", "args.yml", "env_kwargs.yml"])
def test_env_kwargs_must_be_given(name):
    def write_kwargs(**kwargs):
        write_yaml(name, **(kwargs if name == "env_kwargs.yml" else {"env_kwargs": kwargs}))

    create_model("Tank-v1").save("agent.zip")
    write_yaml("config.yml", policy="MlpPolicy")
    write_kwargs(inflow=4.0, render_mode="rgb_array")
    assert import_policy("agent.zip").env.args == {}
    write_kwargs(inflow=6.0)
    with pytest.raises(DistillError, match=rf"{name}.*--env-arg inflow=6\.0"):
        import_policy("agent.zip")
    assert import_policy("agent.zip", Task.open("Tank-v1", {"inflow": 6.0})).env.args


def test_an_empty_config_is_read_and_a_malformed_one_is_named():
    create_model("Tank-v1").save("agent.zip")
    expected = import_policy("agent.zip")
    for content in ("", "# comment\n", "---\n", "null\n", "{}", "env_wrapper:\nenv_kwargs:\n"):
        Path("config.yml").write_text(content)
        assert import_policy("agent.zip") == expected
    for content in ("a: [", "text", "- 1\n"):
        Path("config.yml").write_text(content)
        with pytest.raises(DistillError, match=r"config\.yml.*YAML mapping"):
            import_policy("agent.zip")
