"""Bounded reads, atomic writes, and the resource directories that ship with the package."""

import contextlib
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

import msgspec

from distill.errors import DistillError

MAX_FILE_BYTES = 128 * 2**20
_TEMPORARY_NAME = ".distill-{}.partial"
AnyPath = str | os.PathLike[str]


def get_resource_directory(name: str) -> Path:
    """Return `templates` or `generated`: the wheel's copy, or the checkout's own."""
    package_directory = Path(__file__).parent
    wheel_directory = package_directory / "_shipped" / name
    return wheel_directory if wheel_directory.is_dir() else package_directory.parent / name


def read_bytes(path: AnyPath) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DistillError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise DistillError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
    return content


def parse_json(content: bytes, name: object) -> Any:
    try:
        return json.loads(content)
    except RecursionError as error:
        raise DistillError(f"{name} is nested too deeply.") from error
    except ValueError as error:
        raise DistillError(f"{name} is damaged or is not JSON: {error}.") from error


def validate[Schema](document: Any, schema: type[Schema], name: object) -> Schema:
    try:
        return msgspec.convert(document, schema)
    except RecursionError as error:
        raise DistillError(f"{name} is nested too deeply.") from error
    except (msgspec.ValidationError, DistillError, UnicodeError) as error:
        raise DistillError(f"{name} is damaged: {str(error).removesuffix('.')}.") from error


def read_json[Schema](path: AnyPath, schema: type[Schema]) -> Schema:
    return validate(parse_json(read_bytes(path), path), schema, path)


def to_json(value: Any) -> str:
    """Return indented JSON in which each list of numbers or strings is on one line."""

    def format_node(node: Any, indent: str) -> str:
        inner_indent = indent + " "
        if isinstance(node, dict) and node:
            items = [f"{json.dumps(k)}: {format_node(v, inner_indent)}" for k, v in node.items()]
            brackets = "{}"
        elif isinstance(node, list | tuple) and node and isinstance(node[0], dict):
            items, brackets = [format_node(item, inner_indent) for item in node], "[]"
        else:
            return json.dumps(node, allow_nan=False)
        body = ",\n".join(inner_indent + item for item in items)
        return f"{brackets[0]}\n{body}\n{indent}{brackets[1]}"

    return format_node(msgspec.to_builtins(value, enc_hook=os.fspath), "") + "\n"


def is_special_file(path: Path) -> bool:
    """Return whether `path`, after symlinks, is a FIFO, a device or a socket."""
    return path.exists() and not (path.is_file() or path.is_dir())


def write_atomically(path: AnyPath, content: str | bytes) -> None:
    """Write a file so that a reader, or a crash, sees the old content or the new.

    A symlink is followed, an existing file keeps its mode, and a FIFO or device is written to.
    """
    data = content.encode() if isinstance(content, str) else content
    try:
        if is_special_file(Path(path)):
            Path(path).write_bytes(data)
        else:
            _replace_file(Path(os.path.realpath(path, strict=os.path.ALLOW_MISSING)), data)
    except OSError as error:
        raise DistillError(f"Cannot write {path}: {error.strerror}.") from error


def _replace_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(_TEMPORARY_NAME.format(secrets.token_hex(8)))
    try:
        with temporary_path.open("xb") as file:
            # The mode is set first, so that a private file's content is never readable by others.
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Remove the temporary files that a killed `write_atomically` left in `directory`."""
    for path in directory.glob(_TEMPORARY_NAME.format("[0-9a-f]" * 16)):
        path.unlink(missing_ok=True)
