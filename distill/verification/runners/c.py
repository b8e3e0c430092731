"""Runs a C policy header through the system's compiler."""

import contextlib
import ctypes
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from distill import files
from distill.errors import DistillError, ensure
from distill.policy.schema import MAX_INPUTS
from distill.policy.spaces import flatten_observation
from distill.simulation.task import Task
from distill.verification.script import Actor, ActorFactory, Script

_library_ids = itertools.count()


def find_tool() -> list[str]:
    configured_command = shlex.split(os.environ.get("CC", ""))
    for command in [configured_command] if configured_command else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    raise DistillError("Running a C file needs a C compiler. Install gcc or clang, or set CC.")


def _generate_defines(script: Script) -> str:
    """Return the macros with which templates/c/driver.c calls the policy function of `script`."""
    source, name = script.source.decode(errors="replace"), script.path.name
    pattern = r"\b(void|int)\s+(\w+)\s*\(\s*const\s+(float|int16_t)\s*\*\s*obs"
    signatures = {match[2]: (match[1], match[3]) for match in re.finditer(pattern, source)}
    symbol = script.select_function(list(signatures))
    ensure(symbol in signatures, f"{name} has no function {symbol}(const float *obs, ...).")
    return_type, input_type = signatures[symbol]
    defines = {"POLICY": symbol, "DISCRETE": int(return_type == "int"), "MAX_INPUTS": MAX_INPUTS}
    for macro in ("INPUTS", "ACTIONS", "OBS_SHIFTS", "ACTION_SHIFTS"):
        if f"#define {symbol.upper()}_{macro} " in source:
            defines[macro] = f"{symbol.upper()}_{macro}"
    has_scales = input_type == "float" or "OBS_SHIFTS" in defines
    ensure(has_scales, f"{name} takes int16_t inputs but has no {symbol.upper()}_OBS_SHIFTS.")
    return "".join(f"#define DISTILL_{macro} {value}\n" for macro, value in defines.items())


@lru_cache(32)
def _compile_script(script: Script) -> bytes:
    """Return the bytes of a shared library that exports only the driver's functions."""
    defines, path = _generate_defines(script), script.path
    driver = (files.get_resource_directory("templates") / "c" / "driver.c").read_text()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        Path(directory, "distill_script.h").write_bytes(script.source)
        Path(directory, "driver.c").write_text(f'#include "distill_script.h"\n{defines}{driver}')
        options = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
        command = [*find_tool(), *options, f"-I{path.parent}", "driver.c", "-o", "policy.so", "-lm"]
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, errors="replace"
        )
        if process.returncode:
            lines = process.stderr.splitlines() or ["no message"]
            message = next((line for line in lines if "error" in line), lines[0])
            message = message.replace("distill_script.h", path.name)
            raise DistillError(f"{path.name} does not compile: {message}")
        return Path(directory, "policy.so").read_bytes()


def _load_library(binary: bytes, name: str) -> ctypes.CDLL:
    """Load a private copy, with its own static variables. It is unloaded when it is collected."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        # The loader reuses a library whose path it has already loaded.
        path = Path(directory, f"policy{next(_library_ids)}.so")
        path.write_bytes(binary)
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            raise DistillError(f"{name} does not link: {error}.") from error
    if os.name == "posix":
        # ctypes documents `_handle` as public.
        weakref.finalize(library, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle))
    return library


@contextlib.contextmanager
def open_actor_factory(script: Script, task: Task) -> Iterator[ActorFactory]:
    script, name = replace(script, path=script.path.resolve()), script.path.name
    if re.search(rb'include\s*"', script.source):  # included files are not in the cache key
        _compile_script.cache_clear()
    binary = _compile_script(script)
    input_size = task.observation_space.size
    action_size = int(np.prod(getattr(task.action_space, "shape", ())))

    def create_actor() -> Actor:
        library = _load_library(binary, name)
        ensure(
            library.distill_fits(input_size, action_size),
            f"{name} does not fit {task.env}, with {input_size} inputs and {action_size} actions.",
        )
        inputs, action = np.zeros(input_size), np.zeros(action_size)
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (inputs, action)]

        def compute_action(observation: Any) -> Any:
            inputs[:] = flatten_observation(task.observation_space, observation)
            library.distill_act(pointers[0], input_size, pointers[1], action_size)
            return action.copy()

        return compute_action

    yield create_actor
