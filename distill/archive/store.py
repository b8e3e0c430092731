"""Entry directories: their checksums, listing, and crash-safe replacement under a lock."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from distill import files
from distill.errors import DistillError, ensure
from distill.storage.paths import lock_directory

CHECKSUM_FILE = "SHA256SUMS"
ENTRY_FILES = ("full.json", "policy.json", "policy.py", "report.json")
_BACKUP_SUFFIX = ".distill-old"
# Archives up to release 0.5 name an interrupted replacement's backup `.NAME.old`.
_BACKUP_SUFFIXES = (".old", _BACKUP_SUFFIX)
_STAGING_SUFFIX = ".distill-new"
_LOCK_TIMEOUT_SECONDS = 600


def compute_checksum(content: bytes) -> str:
    # Git on Windows changes line endings, which does not affect the policy.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _read_checksums(directory: Path) -> dict[str, str]:
    """Return the recorded digests by file name."""
    lines = files.read_bytes(directory / CHECKSUM_FILE).decode("utf-8-sig", "replace").splitlines()
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def verify_checksums(directory: Path) -> None:
    recorded = _read_checksums(directory)
    for name in ENTRY_FILES:
        ensure(
            recorded.get(name) == compute_checksum(files.read_bytes(directory / name)),
            f"{name} does not match its checksum. Restore it, or add the policy again.",
        )


def is_entry_directory(directory: Path) -> bool:
    """Return whether distill stored an entry in `directory`, according to its checksum file."""
    has_checksums = (directory / CHECKSUM_FILE).is_file()
    return has_checksums and _read_checksums(directory).keys() >= {*ENTRY_FILES}


def list_entry_directories(root: Path) -> dict[str, Path]:
    """Return each entry's directory by name. After an interrupted replacement, it is the backup."""
    backups, directories = {}, {}
    for suffix in _BACKUP_SUFFIXES:
        for directory in filter(is_entry_directory, root.glob(f"[!.]*/.*{suffix}/")):
            backups[f"{directory.parent.name}/{directory.stem[1:]}"] = directory
    for directory in root.glob("[!.]*/[!.]*/"):
        if any((directory / name).exists() for name in (CHECKSUM_FILE, "policy.json")):
            directories[f"{directory.parent.name}/{directory.name}"] = directory
    return dict(sorted((backups | directories).items()))


def check_writable(root: Path) -> None:
    shipped_root = files.get_resource_directory("generated").resolve()
    is_installed = shipped_root.parent.name == "_shipped"
    ensure(
        not (is_installed and root.resolve().is_relative_to(shipped_root)),
        "The archive that ships with distill is read-only. Give your own directory with --archive.",
    )


def check_destination(root: Path, name: str, force: bool) -> None:
    """Raise unless `root/name` is unused, or is an entry and `force` allows its replacement."""
    directory = root / name
    is_empty = directory.is_dir() and not any(directory.iterdir())
    ensure(
        not os.path.lexists(directory) or is_empty or is_entry_directory(directory),
        f"{directory} exists and is not an archive entry. Choose another --name, or move it.",
    )
    # Names that differ only in case are one directory on Windows and macOS.
    names = {other.lower(): other for other in list_entry_directories(root)}
    existing_name = names.get(name.lower())
    ensure(
        not existing_name or (force and existing_name == name),
        f"The archive already has {existing_name}. Choose another --name, or pass --force to "
        "replace it.",
    )


def lock_archive(root: Path) -> contextlib.AbstractContextManager[None]:
    return lock_directory(root, timeout=_LOCK_TIMEOUT_SECONDS)


def _remove_work_directory(work_directory: Path, entry_directory: Path) -> None:
    """Delete the entry's files in `work_directory`, and move all others to `entry_directory`."""
    if work_directory.is_symlink() or not work_directory.is_dir():
        return
    files.remove_temporary_files(work_directory)
    for path in list(work_directory.iterdir()):
        if path.name in (*ENTRY_FILES, CHECKSUM_FILE):
            path.unlink()
        elif not os.path.lexists(entry_directory / path.name):
            path.rename(entry_directory / path.name)
    work_directory.rmdir()


def write_entry(directory: Path, contents: dict[str, str]) -> None:
    """Replace all of an entry's files atomically, and keep the other files in `directory`.

    The caller holds `lock_archive`. Readers use the backup directory between the two renames.
    """
    directory = directory.resolve()
    staging_directory = directory.with_name(f".{directory.name}{_STAGING_SUFFIX}")
    backup_directory = directory.with_name(f".{directory.name}{_BACKUP_SUFFIX}")
    checksums = [f"{compute_checksum(text.encode())}  {name}\n" for name, text in contents.items()]
    contents = contents | {CHECKSUM_FILE: "".join(checksums)}
    try:
        if is_entry_directory(directory):
            _remove_work_directory(backup_directory, directory)
        _remove_work_directory(staging_directory, directory)
        staging_directory.mkdir(parents=True)
        try:
            for name, text in contents.items():
                files.write_atomically(staging_directory / name, text)
            for name in (*contents, "."):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(directory / name, staging_directory / name)
            if is_entry_directory(directory):
                directory.rename(backup_directory)
            elif directory.exists():
                directory.rmdir()
            staging_directory.rename(directory)
        finally:
            _remove_work_directory(staging_directory, directory)
        _remove_work_directory(backup_directory, directory)
    except OSError as error:
        raise DistillError(f"Cannot write {error.filename}: {error.strerror}.") from error
