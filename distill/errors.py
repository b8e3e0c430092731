"""The user-facing exception, and the formatting of error messages."""

import contextlib
import importlib
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_LIBRARY_DIRECTORIES = (Path(__file__).parent, Path(sysconfig.get_path("stdlib")))
_SITE_DIRECTORIES = {"site-packages", "dist-packages"}
_ENVIRONMENT_METHODS = ("<module>", "__init__", "reset", "step", "render", "close")


class DistillError(Exception):
    """Invalid usage or input. The message names the cause, and is shown without a traceback."""


def ensure(condition: object, message: str) -> None:
    if not condition:
        raise DistillError(message)


def check_range(name: str, value: int, low: int, high: int) -> None:
    ensure(low <= value <= high, f"{name} must be from {low:,} to {high:,}, got {value}.")


def format_install_hint(extra: str) -> str:
    prerequisite = "Install SWIG and a C++ compiler to build it. " if extra == "box2d" else ""
    return f'{prerequisite}In a clone of distill, run: pip install ".[{extra}]"'


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an optional dependency, or raise with its install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        hint = format_install_hint(extra)
        raise DistillError(f"{purpose} needs the {extra} extra. {hint}") from error


def is_user_file(filename: str) -> bool:
    """Return whether this is Python source outside distill, Python and installed packages."""
    path = Path(filename)
    return (
        path.suffix == ".py"
        and not _SITE_DIRECTORIES & set(path.parts)
        and not any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
    )


def _find_user_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Return the innermost frame in the user's files, or else in an installed environment."""
    frames = traceback.extract_tb(error.__traceback__)
    # gym.make raises a constructor's TypeError again, with the original as its cause.
    if error.__cause__:
        frames += traceback.extract_tb(error.__cause__.__traceback__)
    user_frames = [frame for frame in frames if is_user_file(frame.filename)]
    installed_frames = [
        frame
        for frame in frames
        if frame.name in _ENVIRONMENT_METHODS
        and (parts := set(Path(frame.filename).parts)) & _SITE_DIRECTORIES
        and not parts & {"distill", "gymnasium"}
    ]
    return next(iter(user_frames[::-1] + installed_frames), None)


def format_exception(error: BaseException) -> str:
    """Return a third-party exception as one line, with the user's file and line if it has one."""
    # gym.make appends every keyword argument, which may include secrets.
    message = " ".join(str(error).partition(" was raised from the environment creator")[0].split())
    description = f"{type(error).__name__}: {message[:300]}".removesuffix(": ")
    if not (frame := _find_user_frame(error)):
        return description
    path = Path(frame.filename)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{description} ({path}, line {frame.lineno})"


@contextlib.contextmanager
def wrap_user_errors(prefix: str, *excluded_types: type[Exception]) -> Iterator[None]:
    """Raise `prefix: exception.` for any exception except those of `excluded_types`."""
    try:
        yield
    except excluded_types:
        raise
    except (Exception, SystemExit) as error:
        raise DistillError(f"{prefix}: {format_exception(error)}.") from error


@contextlib.contextmanager
def wrap_file_errors(name: object, expected: str = "an agent") -> Iterator[None]:
    """Convert any exception from parsing the file `name` to a `DistillError`."""
    prefix = f"{name} is damaged or is not {expected}"
    with wrap_user_errors(prefix, DistillError), warnings.catch_warnings(action="ignore"):
        yield
