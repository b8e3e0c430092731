"""The score check and storage of a new archive entry."""

import contextlib
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from distill import files
from distill.api import common
from distill.api.emit import attach_score, generate_script, generate_source
from distill.api.evaluate import check_script
from distill.archive import overview, store
from distill.archive.entry import Entry, read_entry, read_report
from distill.codegen.render import Style
from distill.errors import DistillError, check_range, ensure
from distill.policy.policy import Policy
from distill.progress import Listener, ignore_progress
from distill.redaction import redact_command
from distill.simulation import seeds
from distill.simulation.task import EnvLike, Task
from distill.storage.paths import check_file, locate_policy_file, to_directory_name
from distill.storage.report import Report, get_commands, read_source_commands
from distill.verification.criteria import AcceptanceCriteria
from distill.verification.sequential_test import SampleSchedule


def render_entry(
    full_policy: Policy, policy: Policy, report: Report, task: Task
) -> tuple[Report, dict[str, str]]:
    """Return `report` with the emitted file's size, and the entry's contents by file name."""
    policy = attach_score(policy, report.score, report.problems, Style(), task)
    source = generate_source(policy, Style())
    report = replace(report, file_bytes=len(source.encode()))
    contents = (full_policy.to_json(), policy.to_json(), source, files.to_json(report))
    return report, dict(zip(store.ENTRY_FILES, contents, strict=True))


def _load_provenance(
    source: common.PolicyLike, replaced_directory: Path | None
) -> tuple[Policy, list[str]]:
    """Return the full-precision policy of `source`, and the commands that produced it.

    They come from the source's run or entry, else from the replaced entry if its layers are equal.
    """
    policy = common.load_policy(source)
    source_directory = None if isinstance(source, Policy) else locate_policy_file(source).parent
    commands = read_source_commands(source, policy)
    if commands and source_directory and (source_directory / "full.json").exists():
        return Policy.load(source_directory / "full.json"), commands
    for directory in filter(None, (source_directory, replaced_directory)):
        # A damaged entry has no provenance to keep, and must stay replaceable.
        with contextlib.suppress(DistillError):
            is_entry = store.is_entry_directory(directory)
            if is_entry and common.load_policy(directory).layers == policy.layers:
                full_policy = common.load_policy(directory, "full.json")
                return full_policy, get_commands(read_report(directory))
    return policy.with_parameters(policy.parameters), commands


@common.record_command
def add(
    policy: common.PolicyLike,
    root: files.AnyPath = "generated",
    *,
    name: str | None = None,
    keep_below: bool = False,
    made_by: Sequence[str] = (),
    episodes: int = 1000,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> tuple[Report, Entry | None]:
    """Check a policy on held-out episodes and store it. Return its report, and its entry if any.

    Args:
        policy: A policy, its file, or the directory of a `run` or `shrink`.
        name: The entry's name within its task. Default: its family and bytes.
        keep_below: Store it even if it fails the check.
        episodes: The minimum episode count. An inconclusive check runs more.
        made_by: Earlier commands to record, such as `train`, which writes no report.
    """
    root = Path(root)
    store.check_writable(root)
    loaded_policy, task = common.open_policy(policy, env, env_args)
    name = name or f"{loaded_policy.family}-{loaded_policy.bytes}b"
    ensure(
        re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,58}\w)?", name, re.ASCII),
        f"The name {name!r} must be up to 60 letters, digits, dots, dashes and underscores.",
    )
    ensure(name.lower() != overview.GIF_NAME, f"The name {name!r} is reserved for the task's GIF.")
    check_range("episodes", episodes, 2, seeds.CHECK_BLOCK)
    name = f"{to_directory_name((task.env.id or '').rpartition(':')[2])}/{name}"
    check_file(root / "README.md", force=True)
    overview.check_generated_files(root)
    store.check_destination(root, name, force)
    replaced_directory = store.list_entry_directories(root).get(name)
    full_policy, source_commands = _load_provenance(policy, replaced_directory)
    first_seed = seeds.get_archive_seed(zlib.crc32(msgspec.json.encode(loaded_policy.layers)))
    criteria = AcceptanceCriteria(threshold=task.threshold, is_threshold_required=not keep_below)
    schedule = SampleSchedule(episodes, has_screening=not keep_below)
    script = generate_script(loaded_policy, Style(), task)
    report = check_script(
        script, task, loaded_policy, criteria, schedule, first_seed, workers, listener
    )
    report = replace(report, target="numpy")
    if not (report.passed or keep_below):
        return replace(report, problems=[*report.problems, "only --keep-below stores it"]), None
    report = replace(report, made_by=[*map(redact_command, made_by), *source_commands])
    full_policy = common.bind_to_task(full_policy, task)
    report, contents = render_entry(full_policy, loaded_policy, report, task)
    # The current directory may be the replaced entry's, which invalidates relative paths.
    absolute_root = root.resolve()
    with store.lock_archive(absolute_root):
        overview.check_generated_files(root)
        store.check_destination(root, name, force)
        store.write_entry(absolute_root / name, contents)
        overview.add_gif(absolute_root / name, env, env_args)
        overview.write_overview(absolute_root)
        return report, Entry(name, root / name, read_entry(name, absolute_root / name).report)
