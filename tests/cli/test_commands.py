import sys
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import run_process
from PIL import Image

import distill
from distill.storage.paths import lock_output_directory


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("run BipedalWalkr-v3", "Did you mean BipedalWalker-v3?"),
        ("run LunarLander-v2", "The current version is LunarLander-v3"),
        ("run cartpole-v1", "Did you mean CartPole-v1?"),
        ("run mine.py:Thing-v0", "without .py: mine:Thing-v0"),
        ("run full.json", "give an agent to --teacher"),
        ("run CartPole-v1 -o policy.py", "--out must be a directory"),
        ("train CartPole-v1 -o policy.py", "as JSON, not code"),
        ("quantize full.json -o policy.h", "as JSON, not code"),
        ("emit full.json --target c -o policy.py", "wrong suffix for the c target"),
        ("emit full.json -o policy.json", "wrong suffix for the numpy target"),
        ("emit CartPole-v1", "eigen-5bit, linear-12b"),
        ("emit CartPole-v1/linear-12b/policy.py", "needs the policy.json"),
        ("emit agent.zip", "distill import"),
        ("compare mine:Thing-v0", "If that is a task"),
        ("archive show Thing-v0/first", "give --archive"),
        ("run CartPole", "needs a version"),
        ("run Zzyzx-v0", "module:Name-v0"),
        ("run nowhere:Thing-v0", "Cannot import the module nowhere"),
        ("run CartPole-v1 --env-arg colour=red", "colour"),
        ("run CartPole-v1 --env-arg colour", "expected a value such as gravity=-5.0, got 'colour'"),
        ("run Broken-v0 --env-arg fault=image", "is an image"),
        ("run Broken-v0 --env-arg fault=raises", "the valve is stuck"),
        ("run Broken-v0 --env-arg fault=reward", "NaN or infinite reward"),
        ("run Broken-v0 --env-arg fault=observation", "NaN or infinite observation"),
        ("eval full.json --env Broken-v0 --env-arg fault=raises", "the valve is stuck"),
        ("eval full.json --env Broken-v0 --env-arg fault=reward", "NaN or infinite reward"),
        ("eval full.json --env Broken-v0 --env-arg fault=observation", "NaN or infinite obs"),
        ("run Endless-v0", "max_episode_steps"),
        ("run CartPole-v1 --bits 9", "9 bits is not possible"),
        ("run CartPole-v1 --max-drop lots", "not a limit"),
        ("run CartPole-v1 --seed -1", "seed"),
        ("run CartPole-v1 --time 0", "above zero"),
        ("run CartPole-v1 --model tree", "is not one of 'auto', 'eigen'"),
        ("run CartPole-v1 --basis fourier", "is not one of 'mawb'"),
        ("run CartPole-v1 --target c-integer", "is not one of 'numpy'"),
        ("run CartPole-v1 --hidden 8", "--model mlp"),
        ("run CartPole-v1 --inputs 2-9", "no input 9"),
        ("run CartPole-v1 --basis awr", "--model wavelet"),
        ("run CartPole-v1 --resume", "no interrupted run"),
        ("run CartPole-v1 --integer --model wavelet", "integer target"),
        ("run BipedalWalker-v3 -o full.json/inside", "Cannot write to"),
        ("run BipedalWalker-v3 -o .", "full.json already exists"),
        ("train BipedalWalker-v3 -o full.json", "already exists"),
        ("train BipedalWalker-v3 -o .", "is a directory"),
        ("quantize full.json -o full.json", "this command's input"),
        ("emit full.json -o full.json", "wrong suffix for the numpy target"),
        ("emit full.json --name 2fast", "not an identifier"),
        ("emit missing.json", "Cannot read missing.json"),
        ("eval full.json --env CartPole-v1", "does not fit CartPole-v1"),
        ("eval full.json --episodes 1", "at least 2"),
        ("play full.json -o walk.mp4", "must end in .gif"),
        ("play full.json -o walk.gif", "cannot render"),
        ("shrink Pendulum-v1/eigen-5bit", "has no threshold"),
        ("compare full.json --bits 1-3", "1 bits is not possible"),
        ("compare full.json --methods best", "no method 'best'"),
        ("compare full.json CartPole-v1/eigen-5bit", "not all for"),
    ],
)
def test_invalid_input_prints_one_message_and_writes_no_file(
    assert_usage_error, policy_path, command, expected_message
):
    original_content = Path(policy_path).read_bytes()
    assert_usage_error(*command.split(), expected_message=expected_message)
    assert [path.name for path in Path().iterdir()] == [policy_path]
    assert Path(policy_path).read_bytes() == original_content


def test_a_missing_extra_prints_the_install_command():
    program = "import sys; sys.modules['Box2D'] = None; from distill.cli import main; main()"
    result = run_process(sys.executable, "-c", program, "run", "BipedalWalker-v3")
    assert result.returncode == 2 and 'pip install ".[box2d]"' in result.stderr
    assert "SWIG" in result.stderr


def test_two_jobs_cannot_lock_the_same_directory(assert_usage_error):
    with lock_output_directory(Path("out")):
        assert_usage_error(
            "run", "CartPole-v1", "-o", "out", "--force", expected_message="Another distill job"
        )


@pytest.mark.parametrize(
    ("command", "excluded_module"),
    [
        ("--help", "numpy"),
        ("emit --help", "numpy"),
        ("run --help", "torch"),
        ("emit full.json", "torch"),
    ],
)
def test_commands_import_no_unneeded_library(policy_path, command, excluded_module):
    result = run_process(sys.executable, "-X", "importtime", "-m", "distill", *command.split())
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "click" in imported and excluded_module not in imported


def test_train_quantize_emit_and_eval_compose(cli):
    assert (
        cli("train", "Matching-v0", "--steps", "40k", "-o", "full.json", "--json").json["bytes"]
        == 360
    )
    assert "Paired drop" in cli("quantize", "full.json", "-o", "policy.json").out
    assert cli("emit", "policy.json", "-o", "policy.py").status == 0
    script_report, policy_report = (
        cli("eval", name, "--json").json for name in ("policy.py", "policy.json")
    )
    assert script_report["returns"] == policy_report["returns"]


def test_play_saves_an_animated_gif(cli):
    result = cli("play", "CartPole-v1/eigen-5bit", "-o", "walk.gif", "--length", "2s", "--json")
    assert result.json["score"] == 500
    with Image.open("walk.gif") as gif:
        assert gif.width == 400 and gif.n_frames > 10


def test_play_opens_a_window_or_reports_a_missing_display(cli, assert_usage_error, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    step_limit = ("--env-arg", "max_episode_steps=5")
    assert cli("play", "CartPole-v1/eigen-5bit", *step_limit).out == "Score 5.0.\n"
    if sys.platform == "linux":
        for variable in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
            monkeypatch.delenv(variable, raising=False)
        assert_usage_error("play", "CartPole-v1/eigen-5bit", expected_message="no screen")


def test_run_preserves_the_users_files(cli, assert_usage_error):
    Path("out").mkdir()
    for name in ("learning.png", ".notes.partial", "full.partial.json"):
        Path("out", name).write_text("mine")
    command = ("run", "Matching-v0", "--steps", 500, "--min-score", 0, "--max-drop", 9, "-o", "out")
    assert_usage_error(*command, expected_message="full.partial.json was not written by distill")
    Path("out/full.partial.json").unlink()
    assert cli(*command).status == 0
    assert Path("out/learning.png").read_text() == Path("out/.notes.partial").read_text() == "mine"


def test_play_takes_a_factory_that_can_render():
    entry = "CartPole-v1/eigen-5bit"
    with pytest.raises(distill.DistillError, match="must take render_mode"):
        distill.play(entry, "a.gif", env=lambda: gym.make("CartPole-v1"))
    render_arguments = {"render_mode": "rgb_array", "max_episode_steps": 4}
    assert (
        distill.play(entry, "a.gif", env=lambda: gym.make("CartPole-v1", **render_arguments)) == 4
    )
