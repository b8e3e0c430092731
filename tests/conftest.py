import json
import signal
import sys
from typing import NamedTuple

import environments  # noqa: F401
import psutil
import pytest
from helpers import create_matching_policy
from hypothesis import settings

from distill.cli import main
from distill.training.config import TrainingConfig

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Most tests are too short to amortize the startup of worker processes.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command line in this process."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["distill", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as exit_info:
            main()
        signal.signal(signal.SIGTERM, handler)
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def assert_usage_error(cli):
    """Assert that a command exits 2 with `expected_message` in the last line of stderr."""

    def check_command(*arguments, expected_message):
        status, out, err = cli(*arguments)
        assert (status, out) == (2, "")
        assert expected_message in err.splitlines()[-1]
        assert err.count("Error:") >= 1 and "Traceback" not in err

    return check_command


@pytest.fixture
def resource_limits():
    """Limit the test to 1 GiB of additional address space and 60 s of CPU time."""
    resource = pytest.importorskip("resource")

    def raise_timeout(*_):
        raise TimeoutError

    limits = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGPROF, raise_timeout)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, 60)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, handler)
    resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.fixture
def policy_path(tmp_path):
    """The name of a high-scoring full-precision policy file for Matching-v0."""
    create_matching_policy().save(tmp_path / "full.json")
    return "full.json"


@pytest.fixture
def short_selection(monkeypatch):
    """Give the commands a preset with short candidate selection."""
    config = TrainingConfig(selection_steps=3000, quantization_steps=20_000)
    for command in ("quantize", "compare", "shrink"):
        monkeypatch.setattr(f"distill.api.{command}.load_config", lambda *_: config)
