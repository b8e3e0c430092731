import json
import logging
import sys
from pathlib import Path

import environments
import pytest
from helpers import DISTILL_COMMAND, run_process

import distill
from distill import Learning, Policy


def test_run_solves_cartpole_from_the_command_line():
    done = run_process(*DISTILL_COMMAND, "run", "CartPole-v1", "--json")
    report, directory = json.loads(done.stdout), Path("runs/CartPole-v1")
    assert done.returncode == 0 and report["solved"] and "evolution" in done.stderr
    assert {p.name for p in directory.iterdir()} == {
        "full.json",
        "learning-curve.csv",
        "learning-curve.png",
        "policy.json",
        "policy.py",
        "report.json",
    }
    assert report["command"] == "distill run CartPole-v1 --json"
    assert report["bytes"] == Policy.load(directory / "policy.json").bytes
    assert f"Score: {report['mean']:.1f}" in (directory / "policy.py").read_text()
    repeated = distill.evaluate(directory / "policy.py", seed=report["seeds"]["first"], episodes=5)
    assert repeated.returns == report["returns"][:5]


def test_a_module_in_the_current_directory_with_arguments():
    source = Path(environments.__file__).read_text().replace("environments:", "mine:")
    Path("mine.py").write_text(source)
    options = ["--env-arg", "loss=0.09", "--env-arg", "verbose=True", "--workers", 2, "--json"]
    done = run_process(
        *DISTILL_COMMAND,
        "run",
        "mine:Heater-v0",
        *options,
        "--steps",
        "150k",
        "--method",
        "evolve",
        "-o",
        "out",
    )
    assert json.loads(done.stdout)["env_args"] == {"loss": 0.09, "verbose": True}
    assert "Mean 2" in run_process(sys.executable, "out/policy.py").stdout
    assert "repeat the id with --env" in run_process(*DISTILL_COMMAND, "eval", "out").stderr
    done = run_process(*DISTILL_COMMAND, "eval", "out", "--env", "mine:Heater-v0", "--json")
    assert json.loads(done.stdout)["env_args"]["loss"] == 0.09


def test_a_factory_works_from_an_unguarded_script():
    Path("script.py").write_text(
        "import distill, gymnasium, environments\n"
        "class Mine(environments.HeaterEnv): pass\n"
        "create_env = lambda: gymnasium.wrappers.TimeLimit(Mine(), 30)\n"
        "learning = distill.Learning(steps=20_000)\n"
        "result = distill.run(create_env, workers=2, learning=learning, max_drop=99)\n"
        "print(result.passed, result.report.solved)\n"
    )
    assert run_process(sys.executable, "script.py").stdout == "True None\n"


def test_a_missed_threshold_exits_1_and_keeps_marked_files(cli):
    status, _, err = cli("run", "Matching-v0", "--steps", 3000, "--min-score", 50, "-o", "out")
    assert status == 1 and "below 50" in err and "Try " in err
    names = {path.name for path in Path("out").glob("policy*")}
    assert names == {"policy.unverified.json", "policy.unverified.py"}
    assert Path("out/policy.unverified.py").read_text().startswith('"""UNVERIFIED')
    assert "UNVERIFIED" in distill.emit("out/policy.unverified.json", target="js")
    assert cli("run", "Matching-v0", "--steps", 40_000, "-o", "out", "--force").status == 0
    assert not list(Path("out").glob("*unverified*"))


def test_default_directories_never_collide(cli):
    for _ in range(2):
        cli("run", "Matching-v0", "--steps", 500, "--min-score", 0, "--max-drop", 9)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["Matching-v0", "Matching-v0-2"]


def test_several_seeds_give_the_run_of_the_best(cli):
    common = ("run", "Matching-v0", "--steps", 4000, "--min-score", 0)
    report = cli(*common, "--seed", 5, "--seeds", 3, "-o", "all", "--json").json
    best = max(report["spread"], key=lambda pair: pair[1])[0]
    assert [seed for seed, _ in report["spread"]] == [5, 6, 7]
    assert report["seeds"]["training"] == best
    assert cli(*common, "--seed", best, "-o", "one").status == 0
    assert Policy.load("all/policy.json") == Policy.load("one/policy.json")
    assert Policy.load(f"all/seed-{best}.json") == Policy.load("one/full.json")
    assert len(list(Path("all").glob("seed-*"))) == 3


def test_finished_seeds_are_not_trained_again(caplog):
    def interrupt(status):
        if status.activity.startswith("training") and status.done > 0.9:
            raise KeyboardInterrupt

    options = {"seeds": 2, "learning": Learning(steps=3000), "min_score": 0, "max_drop": 9}
    with pytest.raises(KeyboardInterrupt):
        distill.run("Matching-v0", listener=interrupt, **options)
    caplog.set_level(logging.INFO, "distill")
    assert distill.run("Matching-v0", resume=True, **options).passed
    assert not any(
        message.startswith(("Starting evolve", "Starting wide")) for message in caplog.messages
    )
