"""The published walker: its packed words, its actions and its emitted file."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, quantize_nearest, run_process
from languages import compute_actions, run_command

from distill import AgentOptions, emit
from distill.importers.registry import read_agent
from distill.policy.arrays import PackedIntegers
from distill.simulation.task import Task

PUBLISHED = json.loads((DATA / "bipedalwalker.json").read_text())


@pytest.fixture(scope="module")
def walker():
    return read_agent(DATA / "bipedalwalker.json", Task.open("BipedalWalker-v3"), AgentOptions())


def test_words_decode_and_repack_bit_for_bit(walker):
    indices = walker.layers[0].B.indices.array
    assert indices[0].tolist() == PUBLISHED["first_row_of_indices"]
    assert list(PackedIntegers.from_array(indices, 5).words) == PUBLISHED["words"]
    assert walker.bytes == 484


def test_nearest_rounding_of_its_weights_gives_the_same_words(walker):
    assert quantize_nearest(walker.with_parameters(walker.parameters)).layers == walker.layers


def test_the_package_reproduces_the_published_cases(walker):
    observations = np.array([case["obs"] for case in PUBLISHED["cases"]])
    expected = [case["action"] for case in PUBLISHED["cases"]]
    np.testing.assert_allclose(
        walker.select_actions(walker.compute_outputs(observations)), expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("target", "tolerance"),
    [("numpy", 1e-7), ("python", 1e-12), ("js", 1e-12), ("c", 1e-5), ("c-integer", 0.01)],
)
def test_each_file_reproduces_the_published_cases(walker, target, tolerance):
    (actual,) = compute_actions(
        target, [(walker, [np.array(case["obs"]) for case in PUBLISHED["cases"]])]
    )
    np.testing.assert_allclose(
        actual, [case["action"] for case in PUBLISHED["cases"]], atol=tolerance
    )


def test_the_file_is_short_passes_lint_and_has_the_credit(walker):
    lines = emit(walker, "walker.py").splitlines()
    assert len(lines) <= 69 and max(map(len, lines)) <= 100
    assert "kiockete" in Path("walker.py").read_text()
    run_command(sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "walker.py")


def test_the_demo_runs_ten_episodes_above_the_threshold(walker):
    emit(walker, "walker.py")
    *episodes, summary = run_process(sys.executable, "walker.py").stdout.splitlines()[-11:]
    assert [line.split()[0] for line in episodes] == ["Episode"] * 10
    assert float(summary.split()[1].rstrip(",")) > 300
