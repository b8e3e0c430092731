import csv
import json
from pathlib import Path

import environments
import numpy as np
import pytest
from helpers import (
    create_random_policy,
)

import distill
from distill import Policy
from distill.simulation import seeds
from distill.simulation.task import Task

pytestmark = pytest.mark.usefixtures("short_selection")


def test_compare_writes_rows_that_can_be_emitted(cli, policy_path):
    done = cli("compare", policy_path, "--bits", "2,5,8", "--ablations", "-o", "out", "--json")
    rows = done.json["rows"]
    assert [row["bits"] for row in rows[:7]] == [None, 2, 2, 5, 5, 8, 8] and rows[0]["drop"] == 0
    assert {"no K", "3 eigenvalues", "1 decimal"} <= {row["ablation"] for row in rows}
    passing = [row for row in rows if row["verdict"] == "passes"]
    smallest = next(row for row in rows if row["file"] == done.json["smallest"])
    assert smallest["bytes"] == min(row["bytes"] for row in passing)
    repeated = distill.evaluate(
        f"out/{smallest['file']}", episodes=smallest["episodes"], seed=done.json["first_seed"]
    )
    assert repeated.mean == smallest["mean"]
    recorded = Policy.load(f"out/{smallest['file']}").scores["numpy"]
    assert recorded.mean == done.json["smallest_score"]["mean"]
    assert abs(recorded.first_seed - done.json["first_seed"]) >= seeds.CHECK_BLOCK
    assert json.loads(Path("out/compare.json").read_text()) == done.json
    assert len(list(csv.DictReader(Path("out/compare.csv").read_text().splitlines()))) == len(rows)
    assert Path("out/compare.png").read_bytes().startswith(b"\x89PNG")
    assert cli("compare", policy_path, "-o", "out").status == 2


def test_compare_takes_several_families_and_stops_hopeless_rows(cli, policy_path):
    linear = create_random_policy(Task.open("Matching-v0"), "linear")
    linear.with_parameters(
        {(0, "W"): np.eye(3) + np.array([[40], [0], [0]]), (0, "b"): np.zeros(3)}
    ).save("linear.json")
    done = cli(
        "compare", policy_path, "linear.json", "--bits", 2, "--methods", "nearest", "-o", "out"
    )
    rows = json.loads(Path("out/compare.json").read_text())["rows"]
    assert [row["policy"] for row in rows] == ["eigen", "eigen", "linear", "linear"]
    assert (rows[3]["verdict"], rows[3]["episodes"]) == ("hopeless", 20) and "hopeless" in done.out


def test_compare_does_not_redo_finished_rows(policy_path, monkeypatch):
    def interrupt(status):
        if status.activity.startswith("checking") and status.done > 0.5:
            raise KeyboardInterrupt

    uninterrupted = distill.compare(policy_path, "uninterrupted", bits=[3, 4])
    with pytest.raises(KeyboardInterrupt):
        distill.compare(policy_path, bits=[3, 4], listener=interrupt)
    reset_seeds, reset = [], environments.MatchingEnv.reset
    monkeypatch.setattr("distill.api.compare.Quantization", None)
    monkeypatch.setattr(
        environments.MatchingEnv,
        "reset",
        lambda env, **options: reset_seeds.append(options["seed"]) or reset(env, **options),
    )
    assert distill.compare(policy_path, bits=[3, 4]).rows == uninterrupted.rows
    # Only the last row runs, and the original's first episodes, to notice a changed environment.
    assert reset_seeds.count(uninterrupted.first_seed) == 2
