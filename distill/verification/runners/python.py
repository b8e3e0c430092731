"""Runs a Python policy file, with a new copy of it and of its helper modules for each episode."""

import contextlib
import copy
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from distill.errors import ensure, wrap_user_errors
from distill.simulation.task import Task
from distill.simulation.variants import get_creator_module
from distill.verification.script import Actor, ActorFactory, Script

_MODULE_NAME = "_distill_script"
_import_lock = threading.RLock()
_compile_source = lru_cache(8)(compile)


def find_tool() -> str:
    return sys.executable


class _HelperModules:
    """Finds the modules in `sys.modules` that were imported from a script's directory."""

    def __init__(self, directory: Path, shared_packages: set[str]) -> None:
        self.directory = str(directory)
        paths = (path for path in directory.glob("*") if path.suffix in ("", ".py"))
        self._packages = {path.stem: path for path in paths if path.stem not in shared_packages}
        self._module_count, self._names = 0, list[str]()

    def _is_helper(self, name: str) -> bool:
        package = self._packages[name.partition(".")[0]].with_suffix("")
        spec = getattr(sys.modules[name], "__spec__", None)
        # An extension module cannot be loaded twice, and a namespace package has no origin.
        if not spec or (spec.origin and not spec.origin.endswith(".py")):
            return False
        paths = [spec.origin] if spec.origin else spec.submodule_search_locations or []
        return any(Path(path).resolve().with_suffix("").is_relative_to(package) for path in paths)

    def find_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._packages]
        return {name: sys.modules[name] for name in names if self._is_helper(name)}

    def get_host_names(self) -> list[str]:
        """Return the helpers that the calling program has imported for itself."""
        if self._module_count != len(sys.modules):
            self._module_count, self._names = len(sys.modules), list(self.find_modules())
        return self._names


class _ModuleScope:
    """One episode's modules, which are in `sys.modules` only while the script runs."""

    def __init__(self, helpers: _HelperModules, module: ModuleType) -> None:
        self._helpers, self._modules = helpers, {_MODULE_NAME: module}

    def call_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with _import_lock:
            names = self._helpers.get_host_names()
            host_modules = {name: sys.modules.pop(name) for name in names if name in sys.modules}
            sys.modules.update(self._modules)
            sys.path.insert(0, self._helpers.directory)
            module_count = len(sys.modules)
            try:
                return function(*arguments)
            finally:
                if len(sys.modules) != module_count:
                    self._modules |= self._helpers.find_modules()
                sys.path.remove(self._helpers.directory)
                for name in self._modules:
                    sys.modules.pop(name, None)
                sys.modules.update(host_modules)


def _list_shared_packages(task: Task) -> set[str]:
    """Return the packages that belong to the environment or to distill, and not to the script."""
    references = (get_creator_module(task.source), str(task.env.id), "distill", "__main__")
    return {re.split("[.:]", reference)[0] for reference in references}


@contextlib.contextmanager
def open_actor_factory(script: Script, task: Task) -> Iterator[ActorFactory]:
    path = script.path
    with wrap_user_errors(f"{path.name} failed"):
        code = _compile_source(script.source, str(path), "exec")
    defined_names = re.findall(r"(?m)^def (\w+)\(obs\)", script.source.decode(errors="replace"))
    names = [script.function or "policy", script.select_function(defined_names)]
    helpers = _HelperModules(path.parent.resolve(), _list_shared_packages(task))
    error_prefix = f"{path.name} failed on an observation of {task.env}"

    def create_actor() -> Actor:
        module = ModuleType(_MODULE_NAME)
        module.__file__ = str(path)
        scope = _ModuleScope(helpers, module)
        with wrap_user_errors(f"{path.name} failed"):
            scope.call_function(exec, code, vars(module))
        functions = [vars(module)[name] for name in names if callable(vars(module).get(name))]
        ensure(functions, f"{path.name} has no function {names[0]}(obs).")

        def compute_action(observation: Any) -> Any:
            # The environment may still use the array, and the script may modify it in place.
            is_array = isinstance(observation, np.ndarray)
            observation = observation.copy() if is_array else copy.deepcopy(observation)
            with wrap_user_errors(error_prefix):
                return scope.call_function(functions[0], observation)

        return compute_action

    yield create_actor
