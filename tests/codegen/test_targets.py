"""The target registry, and how a file name selects a target."""

import importlib.util
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from languages import run_command

import distill
from distill import DistillError
from distill.codegen.targets import TARGETS, infer_target


def test_every_target_has_templates_and_a_runner():
    for name, target in TARGETS.items():
        assert (ROOT / "templates" / name / "skeleton.j2").is_file()
        assert importlib.util.find_spec(f"distill.verification.runners.{target.runner}")
        assert TARGETS[infer_target(f"policy{target.suffix}")].runner == target.runner


def test_the_registry_imports_no_heavy_library():
    program = "import sys, distill.codegen.targets; print(*sys.modules)"
    modules = run_command(sys.executable, "-c", program).split()
    assert not {"numpy", "gymnasium", "jinja2"} & set(modules)


@pytest.mark.parametrize("name", ["policy.rs", "policy.gd"])
def test_an_unknown_suffix_is_rejected(assert_usage_error, policy_path, name):
    assert_usage_error(
        "emit",
        policy_path,
        "-o",
        name,
        expected_message=f"No target writes {Path(name).suffix} files",
    )
    with pytest.raises(DistillError, match="No target writes"):
        distill.emit(policy_path, name)
    assert not Path(name).exists()


def test_a_dash_is_standard_output(cli, policy_path):
    assert cli("emit", policy_path, "-o", "-").out == distill.emit(policy_path)
    assert not Path("-").exists()
