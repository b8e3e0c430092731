"""Scoring Python, C and JavaScript files with their runners."""

import importlib
from pathlib import Path

import pytest
from languages import require_tools

import distill
from distill.codegen.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_names_a_runner_module(target):
    runner = importlib.import_module(f"distill.verification.runners.{TARGETS[target].runner}")
    assert callable(runner.find_tool) and callable(runner.open_actor_factory)


@pytest.mark.parametrize(
    ("options", "file_name"),
    [("", "a.py"), ("--target python", "a.py"), ("", "a.h"), ("--integer", "a.hpp"), ("", "a.mjs")],
)
@pytest.mark.parametrize("entry", ["CartPole-v1/eigen-5bit", "Pendulum-v1/eigen-5bit"])
def test_eval_executes_each_file_type(cli, entry, options, file_name):
    require_tools({"py": "sh", "h": "cc", "hpp": "cc", "mjs": "node"}[file_name[2:]])
    assert (
        cli("emit", entry, *options.split(), "--name", "custom_name", "-o", file_name).status == 0
    )
    report = cli("eval", file_name, "--episodes", 4, "--json").json
    assert report["mean"] == pytest.approx(distill.evaluate(entry, episodes=4).mean, rel=0.02)
    assert report["file_bytes"] == Path(file_name).stat().st_size


def test_eval_scores_a_hand_written_script(cli):
    Path("rule.py").write_text("def policy(obs):\n    print('x')\n    return sum(obs[1:]) > 0\n")
    report = cli("eval", "rule.py", "--env", "CartPole-v1", "--episodes", 80, "--json").json
    assert (report["mean"], report["solved"], report["bytes"]) == (500, True, None)
    result = cli("eval", "rule.py", "--env", "CartPole-v1", "--episodes", 2, "--min-score", 501)
    assert result.status == 1


@pytest.mark.parametrize(
    ("file_name", "source", "message"),
    [
        ("a.py", "def policy(obs) return", "SyntaxError"),
        ("a.py", "x = 1", "no function policy"),
        ("a.py", "def policy(obs): return obs[9]", "IndexError"),
        ("a.py", "def policy(obs): return [0, 1]", "needs Discrete"),
        ("a.py", "def policy(obs): return float('nan')", "returned nan"),
        ("a.h", "int policy(const float *obs) { return x; }", "does not compile"),
        ("a.h", "int policy(const int16_t *obs) { return 0; }", "no POLICY_OBS_SHIFTS"),
        ("a.h", "int x;", "no function policy"),
        ("a.mjs", "export const x = 1;", "no function policy"),
        ("a.mjs", "export function (", "SyntaxError"),
    ],
)
def test_an_invalid_script_gives_one_error_message(assert_usage_error, file_name, source, message):
    require_tools({"py": "sh", "h": "cc", "mjs": "node"}[file_name[2:]])
    Path(file_name).write_text(source)
    assert_usage_error("eval", file_name, "--env", "CartPole-v1", expected_message=message)


@pytest.mark.parametrize(("target", "tool"), [("c", "C compiler"), ("js", "Node.js")])
def test_a_missing_tool_is_reported_before_training(assert_usage_error, monkeypatch, target, tool):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert_usage_error("run", "BipedalWalker-v3", "--target", target, expected_message=tool)


def test_a_c_file_for_another_task_is_rejected(cli, assert_usage_error):
    require_tools("cc")
    cli("emit", "CartPole-v1/eigen-5bit", "-o", "a.h")
    assert_usage_error(
        "eval", "a.h", "--env", "Acrobot-v1", expected_message="does not fit Acrobot-v1"
    )


def test_eval_calls_the_policy_and_not_its_helper():
    require_tools("cc")
    Path("rule.h").write_text(
        "static int left(const float *obs) { return obs[1] + obs[2] + obs[3] <= 0; }\n"
        "int policy(const float *obs) { return !left(obs); }\n"
    )
    assert distill.evaluate("rule.h", env="CartPole-v1", episodes=2).mean == 500
