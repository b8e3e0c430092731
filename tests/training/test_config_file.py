import dataclasses
from pathlib import Path

import gymnasium as gym
import msgspec
import pytest
from helpers import ROOT
from msgspec.structs import replace

from distill import DistillError
from distill.simulation.task import Task
from distill.training.config import TrainingConfig
from distill.training.config_file import PRESET_DIRECTORY, load_config

CLEAN_TEXT = "[ppo]\ngamma = 0.9\nstep_penalty = [0.5]\ntotal_steps = 1000000\n"


def load_text(content):
    Path("mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(Task.open("Matching-v0"), "mine.toml")


def test_ppo_settings_reach_the_wide_network_unless_it_has_its_own():
    config = load_text(f"{CLEAN_TEXT}[wide_ppo]\nstep_penalty = [0.1, 0.0]\n")
    assert (config.ppo.gamma, config.wide_ppo.gamma) == (0.9, 0.9)
    assert (config.ppo.step_penalty, config.wide_ppo.step_penalty) == ((0.5,), (0.1, 0.0))
    assert config.wide_ppo.norm_obs and config.sac == TrainingConfig().sac


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_TEXT,
        CLEAN_TEXT.replace("\n", "\r\n\r\n"),
        CLEAN_TEXT.upper(),
        CLEAN_TEXT.replace("[0.5]", "0.5").replace("1000000", "1e6").replace("p_p", "p-p"),
    ],
)
def test_ordinary_variants_give_the_same_settings(text):
    assert load_text(text) == load_text(CLEAN_TEXT)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[ppo]\ngama = 0.9", r"no setting 'ppo.gama'. Did you mean ppo.gamma\?"),
        ("gamma = 0.9", "Did you mean ppo.gamma or wide_ppo.gamma or sac.gamma"),
        ("[ppo]\ngamma = 1.5", "<= 1.0 - at `ppo.gamma`"),
        ("[ppo]\ngamma = nan", "at `ppo.gamma`"),
        ("[ppo]\nnum_envs = 0", "at `ppo.num_envs`"),
        ("[ppo]\nlog_std = []", "at `ppo.log_std`"),
        ("[ppo_finetuning]\ngamma = 'high'", "gamma"),
        ("[strategy]\nmethods = ['dqn']", "'dqn' - at `strategy.methods"),
        ("ppo = 3", "ppo must be a table"),
        ("[ppo]\ngamma = 0.9\nGamma = 0.8", "given twice"),
        ("ppo:\n  gamma: 0.9", "is not TOML"),
        ("a = " + "[" * 100_000, "is not TOML"),
        (CLEAN_TEXT.encode("utf-16"), "in UTF-8"),
        ("#" * 2**21, "limit of 1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_one_message_with_its_cause(content, expected):
    with pytest.raises(DistillError, match=f"mine.toml.*{expected}"):
        load_text(content)


@pytest.mark.parametrize("path", sorted(PRESET_DIRECTORY.iterdir()), ids=lambda path: path.stem)
def test_each_preset_is_an_ordinary_file_for_a_registered_task(path):
    config = load_config(Task.open("Matching-v0"), path)
    assert path.stem in gym.registry and config != TrainingConfig(config.description)


def test_a_preset_applies_only_to_the_unchanged_task(monkeypatch):
    plain = Task.open("Acrobot-v1")
    assert load_config(plain).description == "Using the Acrobot-v1 preset."
    assert load_config(plain).angles and load_config(plain, "none") == TrainingConfig()
    assert not load_config(plain, {"ppo": {"gamma": 0.9}}).angles
    assert load_config(Task.open("Acrobot-v1", {"max_episode_steps": 500})) == load_config(plain)
    assert load_config(Task.open("Matching-v0")) == TrainingConfig()
    cases = [(Task.open("Acrobot-v1", {"max_episode_steps": 9}), "one in max_episode_steps")]
    cases.append((Task.open("environments:Acrobot-v1"), "your own module"))
    spec = dataclasses.replace(gym.spec("Heater-v0"), id="Acrobot-v1")
    monkeypatch.setitem(gym.registry, "Acrobot-v1", spec)
    cases.append((Task.open("Acrobot-v1"), "your own module"))
    for task, reason in cases:
        config = load_config(task)
        assert replace(config, description=None) == load_config(task, "none")
        assert "does not apply" in config.description and reason in config.description


def test_the_docs_name_every_table():
    text = (ROOT / "docs/configuration.md").read_text("utf-8")
    settings = msgspec.to_builtins(TrainingConfig())
    tables = [name for name, value in settings.items() if isinstance(value, dict)]
    assert [name for name in tables if f"`[{name}]`" not in text] == []
