"""Overwrite protection, even with `force`, for inputs and files that distill did not write."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from distill import files
from distill.errors import DistillError, ensure
from distill.storage.paths import locate_policy_file

# Every JSON file that distill writes has all the keys of one of these sets.
_DOCUMENT_KEYS = ({"format", "layers"}, {"file_bytes", "seeds"}, {"rows", "first_seed"})
_SOURCE_HEADER = re.compile(rb"policy with [\w-]+ weights, in [\d,]+ bytes\.")


def _find_input_files(source: object) -> list[Path]:
    """Return the files named by a path, a run directory, an entry name or `file.py:function`."""
    paths = []
    if isinstance(source, str | os.PathLike):
        names = filter(None, (source, str(source).rpartition(":")[0]))
        for name, filename in itertools.product(names, ("full.json", "policy.json")):
            with contextlib.suppress(DistillError):
                paths.append(locate_policy_file(name, filename))
    return list(filter(os.path.isfile, paths))


def check_inputs_not_overwritten(outputs: Iterable[Path], *inputs: object) -> None:
    """Raise if one of `outputs` is a file that one of `inputs` names."""
    paths = [path for source in inputs for path in _find_input_files(source)]
    for output, path in itertools.product(filter(os.path.exists, outputs), paths):
        ensure(
            not output.samefile(path),
            f"{path} is this command's input, and would be replaced. Choose another --out.",
        )


def _read_document(path: Path) -> dict:
    """Return the JSON document at `path` if distill wrote it, and otherwise an empty one."""
    with contextlib.suppress(DistillError):
        document = files.read_json(path, dict)
        if any(keys <= document.keys() for keys in _DOCUMENT_KEYS):
            return document
    return {}


def _is_written_by_distill(path: Path) -> bool:
    if path.suffix == ".json":
        return bool(_read_document(path))
    manifest_name = "compare.json" if path.stem == "compare" else "report.json"
    manifest = _read_document(path.with_name(manifest_name))
    if path.suffix in (".png", ".csv"):
        return bool(manifest)
    # A user's template may omit the header, but the report has the file's size.
    source = files.read_bytes(path)
    return bool(_SOURCE_HEADER.search(source[:1000])) or manifest.get("file_bytes") == len(source)


def check_ownership(outputs: Iterable[Path]) -> None:
    """Raise if one of `outputs` is an existing file that distill did not write."""
    for path in outputs:
        ensure(
            not path.is_file() or _is_written_by_distill(path),
            f"{path} was not written by distill, so it is not replaced. Move it, or choose "
            "another --out.",
        )
