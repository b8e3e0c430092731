import logging
import sys

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec


@pytest.fixture
def compare_command(monkeypatch, policy_path):
    """A short command whose environment logs one INFO record to distill's logger when created."""

    def create_env():
        logging.getLogger("distill").info("Selected [bold]PPO")
        return gym.make("Matching-v0").unwrapped

    spec = EnvSpec("Logging-v0", create_env, max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    options = "--env Logging-v0 --bits 8 --methods nearest --episodes 20 --json"
    return ["compare", policy_path, *options.split()]


def test_verbose_prints_info_records_to_stderr_for_one_command(cli, compare_command):
    result = cli(*compare_command, "--verbose")
    assert "Selected [bold]PPO" in result.err.splitlines() and result.json["rows"]
    assert "Selected" not in cli(*compare_command).err


def test_verbose_erases_the_progress_bar_before_each_record(cli, compare_command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    erase_line = "\x1b[2K"
    assert f"{erase_line}Selected [bold]PPO\n" in cli(*compare_command, "--verbose").err
