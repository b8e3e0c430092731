"""Input and output paths: their names, their validation before a job starts, and their locks."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from distill import files
from distill.codegen.targets import get_target_for_path
from distill.errors import DistillError, ensure

UNFINISHED_REASON = "the search that found it has not finished, so it has not been scored."
_LOCK_SUFFIX = ".distill-lock"


def locate_policy_file(name: files.AnyPath, filename: str = "policy.json") -> Path:
    """Return the file `name`, or `filename` in the run directory or archive entry `name`."""
    roots = (Path(), Path("generated"), files.get_resource_directory("generated"))
    path = next(filter(os.path.exists, (root / name for root in roots)), Path(name))
    if not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on an overlong name)
        return path
    if (path / filename).exists():
        return path / filename
    paths = [*path.glob("*.json"), *(entry.parent for entry in path.glob("*/policy.json"))]
    choices = sorted(p.name for p in paths if not p.name.startswith((".", "report", "compare")))
    hint = f" Name one of these in it: {', '.join(choices[:20])}." if choices else ""
    raise DistillError(f"The directory {name} has no {filename}.{hint}")


def add_name_suffix(path: Path, label: str) -> Path:
    """Return `policy.unverified.py` for `policy.py`."""
    return path.with_name(f"{path.stem}.{label}{path.suffix}")


def to_directory_name(env_id: str | None) -> str:
    return re.sub(r"[^\w.-]+", "-", env_id or "custom").strip(".-")[:100] or "custom"


def choose_output_directory(
    env_id: str | None, command_name: str = "", *, checkpoint_glob: str | None = None
) -> Path:
    """Return the latest directory in runs/ that matches `checkpoint_glob`, else an unused one."""
    stem = "-".join(filter(None, (to_directory_name(env_id), command_name)))
    candidates = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    interrupted_directory = None
    while (directory := next(candidates)).exists():
        if checkpoint_glob and any(directory.glob(checkpoint_glob)):
            interrupted_directory = directory
    return interrupted_directory or directory


def _check_directory(directory: Path) -> None:
    """Create `directory`, and raise if no file can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise DistillError(f"Cannot write to {directory}: {error.strerror}.") from error


def _follow_symlink(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def check_file(path: files.AnyPath, *, force: bool, other_paths: Sequence[Path] = ()) -> Path:
    """Raise if `path` is not writable, or it or one of `other_paths` exists without `force`."""
    path = Path(path)
    for target in (path, *other_paths):
        ensure(not target.is_dir(), f"{target} is a directory, and a file name is needed.")
        ensure(
            force or not os.path.lexists(target),
            f"{target} already exists. Choose another path, or pass --force to replace it.",
        )
    if not files.is_special_file(path):
        _check_directory(_follow_symlink(path).parent)
    return path


def check_policy_file(path: files.AnyPath, *, force: bool) -> Path:
    ensure(
        not get_target_for_path(path),
        f"{path} would contain a policy as JSON, not code. End it in .json, then use distill emit.",
    )
    return check_file(path, force=force)


@contextlib.contextmanager
def _acquire_lock(lock_file: Path, locked_path: Path, timeout: float) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process dies."""
    lock = filelock.FileLock(lock_file, timeout=timeout)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise DistillError(f"Another distill job is writing to {locked_path}.") from error
    except OSError as error:
        raise DistillError(f"Cannot write to {locked_path}: {error.strerror}.") from error
    try:
        yield
    finally:
        # Unlink before the release: filelock rejects an inode with no links, so a waiter that
        # opened this one retries on a new file. A file with content belongs to the user.
        with contextlib.suppress(OSError):
            if lock_file.stat().st_size == 0:
                lock_file.unlink()
        lock.release()


@contextlib.contextmanager
def lock_path(
    path: files.AnyPath | None, *, force: bool = True, other_paths: Sequence[Path] = ()
) -> Iterator[None]:
    """Lock the output file `path`, if there is one, and apply `check_file` under the lock.

    Of two jobs that write `path` inside this context without `force`, one always raises.
    """
    with contextlib.ExitStack() as stack:
        if path is not None:
            target = _follow_symlink(check_file(path, force=True))
            if not files.is_special_file(Path(path)):
                lock_file = target.with_name(f".{target.name}{_LOCK_SUFFIX}")
                stack.enter_context(_acquire_lock(lock_file, Path(path), timeout=0))
            check_file(path, force=force, other_paths=other_paths)
        yield


@contextlib.contextmanager
def lock_directory(directory: Path, *, timeout: float = 0) -> Iterator[None]:
    """Create and lock `directory`, and remove the temporary files of a killed job."""
    _check_directory(directory)
    with _acquire_lock(directory / _LOCK_SUFFIX, directory, timeout):
        files.remove_temporary_files(directory)
        yield


@contextlib.contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`. On exit, remove the directories created here that are still empty."""
    ensure(
        directory.is_dir() or not get_target_for_path(directory),
        f"--out must be a directory, and {directory} has the suffix of a source file.",
    )
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        with lock_directory(directory):
            yield
    finally:
        for path in created_directories:
            with contextlib.suppress(OSError):
                path.rmdir()
