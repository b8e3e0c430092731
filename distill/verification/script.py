"""A policy's source file, and executing it with the runner of its target.

A runner is a module in `runners` that defines `find_tool()` and `open_actor_factory(script, task)`.
"""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from distill import files
from distill.codegen.targets import TARGETS, get_target_for_path, infer_target
from distill.codegen.task_line import parse_task_line
from distill.errors import ensure
from distill.policy.provenance import Environment
from distill.simulation.task import Task

# Maps the raw observations of one episode, in time order, to actions.
Actor = Callable[[Any], Any]
# Returns the actor of a new episode, which has its own state and outlives the factory.
ActorFactory = Callable[[], Actor]


def _import_runner(path: files.AnyPath) -> ModuleType:
    return importlib.import_module(f".runners.{TARGETS[infer_target(path)].runner}", __package__)


def check_runner_tool(suffix: str) -> None:
    """Raise if the compiler or interpreter for files with `suffix` is missing."""
    _import_runner(f"policy{suffix}").find_tool()


@dataclass(frozen=True)
class Script:
    """A source file. `function` is the name to call, or None to detect it."""

    source: bytes
    path: Path
    function: str | None = None

    @classmethod
    def load(cls, path: files.AnyPath, function: str | None = None) -> Self:
        ensure(get_target_for_path(path), f"{path} is not a Python, C or JavaScript file.")
        source = files.read_bytes(path)
        ensure(b"\0" not in source, f"{path} is UTF-16 or binary. Save it as UTF-8.")
        return cls(source, Path(path), function)

    @property
    def env(self) -> Environment:
        return parse_task_line(self.source, self.path)

    def select_function(self, defined_names: list[str]) -> str:
        """Return `function` if set, else the only one of `defined_names`, else `policy`."""
        return self.function or (defined_names[0] if len(defined_names) == 1 else "policy")

    def open_actor_factory(self, task: Task) -> AbstractContextManager[ActorFactory]:
        return _import_runner(self.path).open_actor_factory(self, task)
