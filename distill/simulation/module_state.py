"""Digests of the modules that define an environment, which detect patches and outdated imports.

A worker is a new interpreter, so it lacks the caller's changes to an imported module.
"""

import argparse
import contextlib
import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
import types
import uuid
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from importlib.machinery import SourceFileLoader
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np
from gymnasium.envs import registration

from distill.errors import DistillError, is_user_file

# Maps an attribute's name, such as `FPS` or `LunarLander.step`, to a digest of its value.
Digests = dict[str, str]

PROCESS_ID = uuid.uuid4().hex
_INITIAL_MODULES = frozenset(sys.modules)
_MAX_DEPTH = 6
_SOURCE_KEY = "py"  # reported as module.py
# The initial digests of each user module that distill imported itself.
_import_baselines: dict[str, Digests] = {}
_verified_snapshots: set[str] = set()


class WorkerMismatchError(DistillError):
    """A worker's copy of the environment differs from the calling process's."""


def _is_user_module(module: object) -> bool:
    return is_user_file(getattr(module, "__dict__", {}).get("__file__") or "")


def _is_reloadable(module: Any) -> bool:
    is_builtin_task = module.__name__.startswith("gymnasium.envs.") and module is not registration
    return is_builtin_task or _is_user_module(module)


def _normalize_value(value: Any, depth: int = 0) -> Any:
    """Return data whose repr is the same in every process that holds an equal `value`."""
    parts: Iterable[Any]
    match value:
        case None | int() | float() | complex() | str() | bytes() | Enum() | PurePath():
            return value
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        case type():
            return value.__module__, value.__qualname__
        case _ if depth > _MAX_DEPTH:
            parts = ()
        case set() | frozenset():
            return sorted(repr(_normalize_value(item, depth + 1)) for item in value)
        case dict():
            parts = list(value.items())
        case list() | tuple():
            parts = value
        case types.FunctionType():
            parts = value.__code__, value.__defaults__, value.__kwdefaults__
        case types.CodeType():
            parts = value.co_code, value.co_consts, value.co_names
        case staticmethod() | classmethod():
            parts = [value.__func__]
        case property():
            parts = [value.fget]
        case functools.partial():
            parts = value.func, value.args, value.keywords
        case _:
            is_configuration = (
                dataclasses.is_dataclass(value)
                or isinstance(value, types.SimpleNamespace | argparse.Namespace)
                or _is_user_module(sys.modules.get(type(value).__module__))
            )
            parts = [getattr(value, "__dict__", None)] if is_configuration else ()
    return type(value).__name__, [_normalize_value(part, depth + 1) for part in parts]


def _compute_digests(module: types.ModuleType) -> Digests:
    attributes = dict(vars(module))
    if _is_user_module(module) and (path := Path(str(module.__file__))).is_file():
        attributes[_SOURCE_KEY] = path.read_bytes().splitlines()
    for name, value in list(attributes.items()):
        if isinstance(value, type) and value.__module__ == module.__name__:
            attributes |= {f"{name}.{key}": item for key, item in vars(value).items()}
    return {
        name: hashlib.sha256(repr(_normalize_value(value)).encode()).hexdigest()[:12]
        for name, value in attributes.items()
        if (inspect.isfunction(value) or not name.endswith(("__", ".metadata")))
        and not inspect.ismodule(value)
    }


@functools.cache
def _compute_unpatched_digests(name: str) -> Digests:
    """Execute a second copy of a Gymnasium module, which has no side effects."""
    spec: Any = importlib.util.find_spec(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return _compute_digests(module)


def _find_changed_digests(module: types.ModuleType) -> Digests:
    """Return the digests of the source file, and of attributes that may differ on import."""
    digests, name = _compute_digests(module), module.__name__
    is_gymnasium = name.startswith("gymnasium.")
    baseline = _compute_unpatched_digests(name) if is_gymnasium else _import_baselines.get(name, {})
    if baseline.get(_SOURCE_KEY) != digests.get(_SOURCE_KEY):
        return digests
    return {
        key: digest
        for key, digest in digests.items()
        if digest != baseline.get(key) or (key == _SOURCE_KEY and not is_gymnasium)
    }


@contextlib.contextmanager
def record_imports() -> Iterator[None]:
    """Record the initial state of the user modules that the block imports."""
    known_names = set(sys.modules)
    yield
    for name in sys.modules.keys() - known_names:
        if _is_user_module(module := sys.modules[name]):
            _import_baselines[name] = _compute_digests(module)


def _find_modules(root_names: Iterable[str]) -> list[types.ModuleType]:
    """Return the root modules, and the user and `gymnasium.envs` modules that they refer to."""
    modules = {name: sys.modules[name] for name in root_names if name in sys.modules}
    pending = list(modules.values())
    while pending:
        for value in list(vars(pending.pop()).values()):
            if isinstance(value, type | types.FunctionType):
                value = sys.modules.get(value.__module__)
            if inspect.ismodule(value) and value.__name__ not in modules and _is_reloadable(value):
                modules[value.__name__] = value
                pending.append(value)
    # `__main__` is pickled by value, and other loaders may compile a module differently.
    return [
        module
        for name, module in modules.items()
        if name != "__main__"
        and name.partition(".")[0] not in sys.stdlib_module_names
        and type(getattr(module, "__loader__", None)) is SourceFileLoader
    ]


@dataclasses.dataclass(frozen=True)
class ModuleSnapshot:
    """For each module, the digests of the attributes that may differ from those of a new import."""

    digests: dict[str, Digests]
    root_names: frozenset[str]
    process_id: str
    snapshot_id: str

    @classmethod
    def capture(cls, root_names: Iterable[str]) -> Self:
        root_names = frozenset(root_names)
        digests = {
            module.__name__: changed
            for module in _find_modules(root_names)
            if (changed := _find_changed_digests(module))
        }
        return cls(digests, root_names, PROCESS_ID, uuid.uuid4().hex)

    @property
    def gymnasium_patches(self) -> list[str]:
        """The names of the attributes of Gymnasium's own modules that user code has changed."""
        modules = (name for name in self.digests if name.startswith("gymnasium."))
        return sorted(attribute for name in modules for attribute in self.digests[name])

    def _read_local_digests(self) -> dict[tuple[str, str], str | None]:
        imported_names = [name for name in self.digests if name in sys.modules]
        local = {name: _compute_digests(sys.modules[name]) for name in imported_names}
        return {(name, key): local[name].get(key) for name in local for key in self.digests[name]}

    def verify_modules(self, step_environment: Callable[[], None]) -> None:
        """Raise `WorkerMismatchError` if this process's modules differ from the snapshot.

        Attributes that `step_environment` changes are counters or caches, and are ignored.
        """
        if self.process_id == PROCESS_ID or self.snapshot_id in _verified_snapshots:
            return
        for name in self.root_names & self.digests.keys():
            try:
                importlib.import_module(name)
            except ImportError as error:
                raise WorkerMismatchError(f"A worker cannot import {name}.") from error
        before = self._read_local_digests()
        if differing := [key for key in before if before[key] != self.digests[key[0]][key[1]]]:
            with contextlib.suppress(Exception):
                step_environment()
            after = self._read_local_digests()
            if patched := [key for key in differing if before[key] == after[key]]:
                cause = ".".join(min(patched, key=lambda key: key[1] != _SOURCE_KEY))
                raise WorkerMismatchError(
                    f"{cause} differs between a worker and the calling process. Each worker "
                    "imports its own copy, without the changes made after the import."
                )
        _verified_snapshots.add(self.snapshot_id)


def unload_environment_modules(client_process_id: str) -> None:
    """Make a long-lived worker import the user's modules, and those they may patch, again."""
    if client_process_id == PROCESS_ID:
        return
    for name in sys.modules.keys() - _INITIAL_MODULES:
        module = sys.modules[name]
        if inspect.ismodule(module) and _is_reloadable(module):
            del sys.modules[name]
            parent_name, _, attribute = name.rpartition(".")
            getattr(sys.modules.get(parent_name), "__dict__", {}).pop(attribute, None)
    importlib.invalidate_caches()
