import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from archive_helpers import ENTRY_DIRECTORY, add_entry, edit_entry_file
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from helpers import (
    DATA,
    create_random_policy,
)

from distill import archive
from distill.simulation.task import Task


def test_a_version_1_archive_always_verifies():
    assert [result.problem for result in archive.verify(root=DATA / "version-1/archive")] == [None]


@pytest.mark.parametrize(
    ("name", "old", "new", "update_checksum", "expected_problem"),
    [
        ("policy.py", "\n", "\r\n", False, None),
        ("policy.py", "import numpy", "# an older template\nimport numpy", True, None),
        ("policy.py", "argmax", "argmin", False, "checksum"),
        ("policy.py", "argmax", "argmin", True, "not the code that distill generates"),
        ("policy.py", "import numpy", "import (", True, "not the code that distill generates"),
        ("policy.py", "Score: ", "Score: 1", True, "policy.py states a mean"),
        ("report.json", '"env": "Matching-v0"', '"env": "CartPole-v1"', True, "different tasks"),
        ("report.json", '"mean": ', '"mean": 1', True, "mean"),
    ],
)
def test_verify_detects_modified_files(name, old, new, update_checksum, expected_problem):
    add_entry()
    edit_entry_file(name, old, new, update_checksum=update_checksum)
    (result,) = archive.verify(root="mine")
    assert expected_problem in result.problem if expected_problem else result.problem is None


def test_running_stored_files_compares_actions_and_scores():
    add_entry()
    edit_entry_file("policy.py", "argmax", "argmin", update_checksum=True)
    assert "return different actions" in archive.verify(root="mine", run_stored=True)[0].problem
    edit_entry_file("policy.py", "argmin", "argmax", update_checksum=True)
    task_id = '"id": "Matching-v0"'
    edit_entry_file(
        "policy.json", task_id, task_id + ', "args": {"max_episode_steps": 5}', update_checksum=True
    )
    assert "now scores" in archive.verify(root="mine", run_stored=True)[0].problem


def test_verify_executes_a_stored_file_only_on_request(cli):
    add_entry()
    statement = "open('executed', 'w').close()"
    edit_entry_file("policy.py", "import numpy", f"{statement}\nimport numpy", update_checksum=True)
    command = ("archive", "verify", "--archive", "mine", "--episodes", 2)
    status, output, _ = cli(*command)
    assert status == 1 and "--run-stored" in output and not Path("executed").exists()
    assert cli(*command, "--run-stored").status == 0
    Path("executed").unlink()
    assert cli(*command, "--refresh").status == cli(*command).status == 0
    assert not Path("executed").exists()


@pytest.mark.parametrize("root", ["mine/Matching-v0", "mine/Matching-v0/good", "empty"])
def test_verifying_a_directory_without_entries_is_an_error(root, assert_usage_error):
    shutil.copytree(DATA / "version-1/archive/CartPole-v1/fixture", ENTRY_DIRECTORY)
    Path("empty").mkdir()
    expected_message = (
        "has no entries" if root == "empty" else f"--archive {Path('mine').resolve()}?"
    )
    assert_usage_error("archive", "verify", "--archive", root, expected_message=expected_message)


def test_entries_from_two_factories_verify_together(cli):
    factories = [lambda: gym.make("Matching-v0"), lambda: gym.make("Heater-v0")]
    for name, factory in zip("ab", factories, strict=True):
        policy = create_random_policy(Task.open(factory))
        archive.add(policy, "mine", name=name, env=factory, episodes=5, keep_below=True)
    assert [r.problem for r in archive.verify(root="mine", envs=factories)] == [None, None]
    command = ("archive", "verify", "--archive", "mine", "--env", "environments:Matching-v0")
    assert cli(*command).status == 1
    assert cli(*command, "--env", "environments:Heater-v0").status == 0


@pytest.fixture
def secret_env_id(monkeypatch):
    def create_env(api_key):
        assert api_key == "hunter2"
        return gym.make("Matching-v0").unwrapped

    monkeypatch.setitem(gym.registry, "Secret-v0", EnvSpec("Secret-v0", create_env))
    return "Secret-v0"


def test_verify_takes_withheld_arguments_and_overrides_no_others(secret_env_id, cli):
    add_entry(env=secret_env_id, env_args={"api_key": "hunter2", "max_episode_steps": 9})
    assert not any(b"hunter2" in p.read_bytes() for p in Path("mine").rglob("*") if p.is_file())
    command = ("archive", "verify", "--archive", "mine")
    status, output, _ = cli(*command)
    assert status == 1 and "--env-arg api_key=VALUE" in output
    arguments = ("--env-arg", "api_key=hunter2", "--env-arg", "max_episode_steps=1")
    assert cli(*command, *arguments).status == 0


def test_an_old_entry_with_a_secret_verifies_and_refreshing_removes_the_secret(monkeypatch):
    spec = gym.spec("CartPole-v1")
    spec = EnvSpec(spec.id, lambda api_key: CartPoleEnv(), max_episode_steps=spec.max_episode_steps)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    shutil.copytree(DATA / "version-1/archive/CartPole-v1/fixture", ENTRY_DIRECTORY)
    args = '{"api_key": "hunter2"}'
    for name, old, new in (
        ("policy.json", '"id": "CartPole-v1"', f'"id": "CartPole-v1", "args": {args}'),
        ("policy.py", 'make("CartPole-v1"', f'make("CartPole-v1", **{args}'),
        ("report.json", '"env_args": {}', f'"env_args": {args}'),
    ):
        edit_entry_file(name, old, new, update_checksum=True)
    assert archive.verify(root="mine")[0].problem is None
    assert archive.verify(root="mine", refresh=True)[0].problem is None
    assert not any("hunter2" in path.read_text() for path in ENTRY_DIRECTORY.iterdir())


def test_refresh_stores_the_current_source_and_keeps_the_score():
    report, _ = add_entry()
    current_source = (ENTRY_DIRECTORY / "policy.py").read_text()
    edit_entry_file(
        "policy.py", "import numpy", "# an older template\nimport numpy", update_checksum=True
    )
    assert archive.verify(root="mine", refresh=True) == archive.verify(root="mine")
    assert (ENTRY_DIRECTORY / "policy.py").read_text() == current_source
    assert archive.entries("mine")[0].report == report
