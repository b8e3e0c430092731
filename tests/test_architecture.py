import ast
import inspect
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run_process

import distill

PUBLIC_NAMES = [
    pytest.param(module, name, id=name)
    for module in (distill, distill.archive)
    for name in module.__all__
]


@pytest.mark.parametrize(
    ("package", "statement", "expected_violation"),
    [
        ("cli", "import distill.policy.policy", None),
        ("policy", "import distill.cli", "distill.policy.added -> distill.cli"),
        ("api", "from distill import archive", "distill.api.added -> distill.archive"),
        ("training", "from ..importers import sb3", "distill.training.added -> distill.importers"),
        ("storage", "from distill import run", "distill.storage.added -> distill "),
    ],
)
def test_the_import_contracts_reject_only_imports_against_the_layer_order(
    package, statement, expected_violation
):
    shutil.copytree(ROOT / "distill", "distill", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    Path("distill", package, "added.py").write_text(statement)
    program = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    result = run_process(sys.executable, "-c", program, "--no-cache")
    assert result.returncode == (1 if expected_violation else 0), result.stdout
    assert (expected_violation or " 0 broken") in result.stdout


@pytest.mark.parametrize(("module", "name"), PUBLIC_NAMES)
def test_every_public_name_has_a_docstring_in_its_source(module, name):
    # Dataclasses and named tuples generate a `__doc__`, so read the source instead.
    value = getattr(module, name)
    tree = ast.parse(inspect.getsource(value))
    assert ast.get_docstring(tree if inspect.ismodule(value) else tree.body[0])


def test_public_names_are_listed_and_load_on_first_access():
    program = """
import sys, distill
assert {"archive", "run", "Policy"} <= set(dir(distill)) and "numpy" not in sys.modules
assert callable(distill.archive.entries) and not hasattr(distill, "missing")
"""
    result = run_process(sys.executable, "-c", program)
    assert result.returncode == 0, result.stderr
