"""Resolving an id to its Gymnasium spec, with a correction for an id that does not resolve."""

import dataclasses
import importlib
import os
import re
import shlex
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration

from distill.errors import DistillError, ensure, wrap_user_errors


def import_environment_module(module_name: str) -> None:
    # Workers inherit sys.path, so the working directory has to stay on it.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with wrap_user_errors(f"Cannot import the module {module_name}"):
        importlib.import_module(module_name)


def find_spec(name: str) -> registration.EnvSpec:
    """Return the spec of `Name-v0` or `module:Name-v0`, in a form that workers can unpickle."""
    module_name, _, env_id = name.rpartition(":")
    if re.search(r"\.py$|[/\\]", module_name):
        raise DistillError(_explain_module_path(module_name, env_id))
    if module_name:
        import_environment_module(module_name)
    if env_id not in gym.registry:
        if versions := [known for known in gym.registry if known.rpartition("-v")[0] == env_id]:
            suggestion = name.removesuffix(env_id) + versions[-1]
            raise DistillError(f"The id {env_id} needs a version. Did you mean {suggestion}?")
        ensure(
            not callable(getattr(sys.modules.get(module_name), env_id, None)),
            f"{env_id} is not a registered id. {_suggest_registration(module_name, env_id)}, and "
            f"write {name}-v0.",
        )
        raise DistillError(_explain_unknown_id(env_id))
    spec = gym.registry[env_id]
    # A worker has another __main__, so a class from there must be pickled by value.
    creators: dict[str, Any] = {
        field: registration.load_env_creator(reference)
        for field in ("entry_point", "vector_entry_point")
        if isinstance(reference := getattr(spec, field), str) and reference.startswith("__main__:")
    }
    return dataclasses.replace(spec, **creators) if creators else spec


def _suggest_registration(module_name: str, class_name: str) -> str:
    call = f'gymnasium.register("{class_name}-v0", {class_name}, max_episode_steps=1000)'
    return f"Add {call} to {module_name}"


def _explain_module_path(module_path: str, env_id: str) -> str:
    """Return how to name an environment whose module was given as a file path."""
    path = Path(f"{module_path.removesuffix('.py')}.py")
    source = path.read_text(errors="replace") if os.path.isfile(path) else ""  # noqa: PTH113
    registered_ids = re.findall(r"""register\(\s*(?:id\s*=\s*)?["']([^"']+)""", source)
    steps = ["Name the module, not its file."]
    if registered_ids:
        env_id = get_close_matches(env_id, registered_ids, n=1, cutoff=0)[0]
    elif env_id.isidentifier():
        steps.append(f"{_suggest_registration(path.name, env_id)}.")
        env_id += "-v0"
    directory, module_name = path.parent, path.stem
    while directory.name.isidentifier() and (directory / "__init__.py").exists():
        directory, module_name = directory.parent, f"{directory.name}.{module_name}"
    if directory != Path():
        steps.append(f"Set PYTHONPATH={shlex.quote(str(directory))} for the command.")
    return " ".join([*steps, f"Write the id without .py: {module_name}:{env_id}."])


def find_newest_id(env_id: str) -> str | None:
    name = env_id.rpartition("-v")[0].lower()
    specs = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0].lower() == name]
    return max(specs, key=lambda spec: spec.version or 0).id if specs and name else None


def _explain_unknown_id(env_id: str) -> str:
    known_ids = {name.lower(): name for name in gym.registry}
    if Path(env_id).suffix and os.path.isfile(env_id):  # noqa: PTH113  (an overlong name would raise)
        return f"{env_id} is a file. Name the task first, and give an agent to --teacher."
    if env_id.lower() not in known_ids and (newest := find_newest_id(env_id)):
        return f"Gymnasium has no {env_id}. The current version is {newest}."
    if matches := get_close_matches(env_id.lower(), known_ids, n=1):
        closest = known_ids[matches[0]]
        return f"Gymnasium has no {env_id}. Did you mean {find_newest_id(closest) or closest}?"
    return f"Gymnasium has no {env_id}. For your own environment, write module:Name-v0."
