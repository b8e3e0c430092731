"""What every command starts with: a task, a policy, workers and a budget."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from distill import files
from distill.codegen.targets import get_target_for_path
from distill.errors import DistillError, ensure
from distill.policy.policy import Policy
from distill.redaction import redact_command
from distill.simulation.simulator import Simulator
from distill.simulation.task import EnvLike, Task
from distill.simulation.vector_env import check_episodes_end
from distill.simulation.workers import Workers
from distill.storage.paths import locate_policy_file
from distill.storage.report import current_command

PolicyLike = Policy | files.AnyPath
# A number of local processes, a Dask scheduler's address, or None for all local cores.
WorkerSpec = int | str | None


def record_command[**Options, Result](
    function: Callable[Options, Result],
) -> Callable[Options, Result]:
    """Record a call for its report, unless a command line is already recorded."""

    def format_argument(value: Any) -> str:
        if isinstance(value, Policy) or callable(value):
            return f"<{getattr(value, '__name__', type(value).__name__)}>"
        return repr(os.fspath(value) if isinstance(value, os.PathLike) else value)

    @functools.wraps(function)
    def call(*args: Options.args, **kwargs: Options.kwargs) -> Result:
        arguments = list(map(format_argument, args))
        arguments += [f"{key}={format_argument(value)}" for key, value in kwargs.items()]
        call_text = f"distill.{function.__name__}({', '.join(arguments)})"
        with current_command.set(current_command.get() or redact_command(call_text)):
            return function(*args, **kwargs)

    return call


def load_policy(policy: PolicyLike, filename: str = "policy.json") -> Policy:
    """Return a policy from its file, or `filename` of its run's directory or archive entry."""
    if isinstance(policy, Policy):
        return policy
    path = locate_policy_file(policy, filename)
    try:
        return Policy.load(path)
    except DistillError as error:
        if get_target_for_path(path):
            error.add_note("This command needs the policy.json that the code was emitted from.")
        elif path.suffix.lower() in (".zip", ".onnx", ".pt", ".pth"):
            error.add_note("An agent must first go through distill import.")
        elif re.search(r"-v\d+$", path.name):
            error.add_note("If that is a task, distill run makes a policy for it.")
        raise


def bind_to_task(policy: Policy, task: Task) -> Policy:
    """Return a policy that fits the task. On another task than its own, it loses its scores."""
    task.check_spaces(policy)
    # An equal `task.env` may still hold withheld values that `policy.env` lacks.
    return replace(policy, env=task.env, scores=policy.scores if task.env == policy.env else {})


def open_policy(
    policy: PolicyLike,
    env: EnvLike | None,
    env_args: Mapping[str, Any] | None,
    filename: str = "policy.json",
) -> tuple[Policy, Task]:
    loaded = load_policy(policy, filename)
    task = Task.open_recorded(loaded.env, env, env_args)
    return bind_to_task(loaded, task), task


def open_workers(workers: WorkerSpec) -> Workers:
    return Workers(cluster=workers) if isinstance(workers, str) else Workers(workers)


def get_threshold(task: Task, min_score: float | None) -> float | None:
    if min_score is None:
        return task.threshold
    ensure(math.isfinite(min_score), f"min_score must be finite, got {min_score}.")
    return min_score


def check_method(method: str, methods: Sequence[str]) -> None:
    ensure(method in methods, f"There is no method {method!r}: choose {', '.join(methods)}.")


def get_timeout_seconds(seconds: float | None, steps: int | None, default: float = 600) -> float:
    """Check a budget. With `steps` alone there is no timeout, so results do not depend on speed."""
    ensure(seconds is None or seconds > 0, f"seconds must be above zero, got {seconds}.")
    ensure(steps is None or steps > 0, f"steps must be above zero, got {steps}.")
    return seconds or (math.inf if steps else default)


@contextlib.contextmanager
def open_simulator(task: Task, workers: WorkerSpec) -> Iterator[Simulator]:
    check_episodes_end(task)
    with open_workers(workers) as pool:
        simulator = Simulator(task, pool)
        simulator.start_workers()
        yield simulator
