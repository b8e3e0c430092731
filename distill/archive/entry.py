"""The entries of an archive: lookup, filters and the Pareto frontier."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from distill import files
from distill.archive.store import list_entry_directories
from distill.errors import DistillError, ensure
from distill.policy.arguments import decode_value, format_literal, is_withheld
from distill.policy.provenance import Environment
from distill.redaction import redact_command
from distill.simulation.statistics import find_pareto_front
from distill.storage.report import Report

SolvedStatus = Literal["solved", "below the threshold", "no threshold"]


@dataclass(frozen=True)
class Entry:
    """A stored policy. `name` is `<env id>/<name>`, and `folder` is its directory."""

    name: str
    folder: Path
    report: Report

    @property
    def task(self) -> str:
        return self.name.partition("/")[0]

    @property
    def variant(self) -> str:
        """The module and arguments that distinguish the entry's task from the default `task`."""
        parts = [self.report.env] if self.report.env and self.report.env != self.task else []
        for name, stored in sorted(self.report.env_args.items()):
            if is_withheld(stored):
                checksum_suffix = f"#{stored['checksum']}" if "checksum" in stored else ""
                parts.append(f"{name}={stored['$withheld']}{checksum_suffix}")
            else:
                parts.append(f"{name}={format_literal(decode_value(name, stored))}")
        return "".join(filter(str.isprintable, " ".join(parts)))

    @property
    def standing(self) -> SolvedStatus:
        if self.report.solved is None:
            return "no threshold"
        return "solved" if self.report.solved else "below the threshold"

    def matches(
        self, task: str | None, family: str | None, max_bytes: int | None, solved: bool
    ) -> bool:
        return (
            (task or "").rpartition(":")[2].lower() in self.task.lower()
            and family in (None, self.report.family)
            and (max_bytes is None or (self.report.bytes or 0) <= max_bytes)
            and bool(self.report.solved or not solved)
        )


def get_archive_root(root: files.AnyPath | None) -> Path:
    """Return the given archive, else ./generated, else the one that ships with distill."""
    if root is None:
        local_root = Path("generated")
        has_entries = list_entry_directories(local_root)
        return local_root if has_entries else files.get_resource_directory("generated")
    ensure(Path(root).is_dir(), f"There is no archive at {root}.")
    return Path(root)


def find_entry(name: str, root: files.AnyPath | None) -> Path:
    """Return an entry's directory. Without a root, the shipped archive is searched too."""
    directories = {} if root else list_entry_directories(files.get_resource_directory("generated"))
    directories |= list_entry_directories(get_archive_root(root))
    check_entry_name(name, directories, root)
    return directories[name]


def check_entry_name(name: str, known_names: Collection[str], root: files.AnyPath | None) -> None:
    if name not in known_names:
        hints = [f" Did you mean {match}?" for match in get_close_matches(name, known_names, n=1)]
        hints += [] if root else [" For another archive, give --archive."]
        raise DistillError(f"The archive has no {name}.{''.join(hints)}")


def read_report(directory: Path) -> Report:
    """Return an entry's report, without the secrets and paths that releases up to 0.5 stored."""
    report = files.read_json(directory / "report.json", Report)
    return replace(
        report,
        env_args=Environment(report.env, report.env_args).args,
        command=report.command and redact_command(report.command),
        made_by=list(map(redact_command, report.made_by)),
    )


def read_entry(name: str, directory: Path) -> Entry:
    report = read_report(directory)
    if report.env_args and report.interval_tail is None:
        # Reports up to release 0.5, which lack `interval_tail`, store the registered threshold even
        # if arguments changed the task.
        report = replace(report, threshold=None, solved=None)
    return Entry(name, directory, report)


def entries(
    root: files.AnyPath | None = None,
    *,
    task: str | None = None,
    family: str | None = None,
    max_bytes: int | None = None,
    solved: bool = False,
) -> list[Entry]:
    """Return the entries that match the filters, by task and size. `task` is an id substring."""
    all_entries = []
    for name, directory in list_entry_directories(get_archive_root(root)).items():
        try:
            all_entries.append(read_entry(name, directory))
        except DistillError as error:
            logging.getLogger("distill").warning("Skipped %s: %s", name, error)
    matches = [entry for entry in all_entries if entry.matches(task, family, max_bytes, solved)]
    return sorted(matches, key=lambda e: (e.task, e.variant, e.report.bytes or 0, -e.report.mean))


def group_by_variant(entries: Iterable[Entry]) -> dict[tuple[str, str], list[Entry]]:
    """Return the entries whose scores are comparable, keyed by `task` and `variant`."""
    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.task, entry.variant), []).append(entry)
    return groups


def frontier(among: Iterable[Entry]) -> set[str]:
    """Return the names of the entries on their task's Pareto frontier of bytes and score.

    Each variant of a task has its own frontier. An entry that failed its check is on none.
    """
    names: set[str] = set()
    for group in group_by_variant(entry for entry in among if entry.report.passed).values():
        points = [(entry.report.bytes or 0, entry.report.mean) for entry in group]
        names.update(group[index].name for index in find_pareto_front(points))
    return names
