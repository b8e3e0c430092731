"""Verification of an archive's checksums, code and scores."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from distill import files
from distill.api import common
from distill.api.emit import generate_source
from distill.archive import overview, store
from distill.archive.addition import render_entry
from distill.archive.entry import check_entry_name, get_archive_root, read_report
from distill.archive.source_match import regenerate_source
from distill.codegen.render import Style
from distill.errors import DistillError, ensure
from distill.policy.arguments import is_withheld
from distill.policy.policy import Policy
from distill.progress import Listener, Status, ignore_progress
from distill.simulation.task import EnvLike, Task
from distill.simulation.workers import Workers
from distill.storage.report import Report, get_score_fields
from distill.verification.criteria import BASELINES, AcceptanceCriteria, apply_criteria
from distill.verification.episodes import iterate_episode, open_actor_factory, run_episodes
from distill.verification.sampler import EpisodeSampler
from distill.verification.samples import EPISODE_DTYPE, Samples
from distill.verification.script import Script
from distill.verification.sequential_test import SCREENING_EPISODES


class Verification(NamedTuple):
    """The result for the entry `name`. `problem` is None if it passed."""

    name: str
    problem: str | None


def _check_actions(script: Script, policy: Policy, task: Task, seed: int) -> None:
    with (
        open_actor_factory(script, task) as create_actor,
        contextlib.closing(task.create_env()) as env,
    ):
        file_actor = create_actor()

        def compare_actions(observation: object) -> object:
            action, expected = file_actor(observation), policy.act(observation)
            is_equal = np.shape(action) == np.shape(expected)
            is_equal = is_equal and np.allclose(action, expected, rtol=1e-5, atol=1e-6)
            ensure(is_equal, "policy.py and policy.json return different actions.")
            return action

        list(iterate_episode(task, env, compare_actions, seed))


def _check_score(
    script: Script, task: Task, report: Report, episodes: int, workers: Workers
) -> None:
    recorded = np.array(report.returns)
    ensure(
        len(recorded) == report.episodes,
        f"report.json has {len(recorded)} returns for {report.episodes} episodes.",
    )
    ensure(
        np.isclose(recorded.mean(), report.mean, 1e-5, 1e-6),
        f"report.json has the mean {report.mean:g}, but its returns average {recorded.mean():g}.",
    )
    # Another processor or library version can change an episode's trajectory. Then only the mean
    # is comparable, which requires more episodes.
    for count in (min(episodes, len(recorded)), min(max(episodes, 200), len(recorded))):
        seeds = range(report.seeds.first, report.seeds.first + count)
        replayed = run_episodes(task, [(script, seeds)], workers, ignore_progress)[0]["return"]
        if np.allclose(replayed, recorded[:count], rtol=1e-4):
            return
    standard_error = np.sqrt(max(recorded.var(), replayed.var()) * (1 / count + 1 / len(recorded)))
    ensure(
        abs(replayed.mean() - report.mean) <= 4 * standard_error,
        f"It now scores {replayed.mean():.5g} over {count} episodes, not {report.mean:.5g}.",
    )


def _check_header_score(source: bytes, report: Report) -> None:
    for mean, decimals in re.findall(rb"^Score: (-?\d+(?:\.(\d+))?)", source, re.MULTILINE):
        ensure(
            abs(float(mean) - report.mean) <= 10 ** -len(decimals),
            f"policy.py states a mean of {float(mean)}, and report.json {report.mean:g}.",
        )


def _select_script(directory: Path, policy: Policy, refresh: bool, run_stored: bool) -> Script:
    """Return the script to replay. It is distill's own output unless `run_stored` is set."""
    if refresh:
        return Script(generate_source(policy, Style()).encode(), Path("policy.py"))
    stored_script = Script.load(directory / "policy.py")
    if run_stored:
        return stored_script
    if source := regenerate_source(policy, stored_script.source):
        return Script(source, Path("policy.py"))
    raise DistillError(
        "policy.py is not the code that distill generates from policy.json, so it was not run. "
        "--refresh replaces it. If you trust it, --run-stored checks it by running it."
    )


def _select_envs(recorded_id: str | None, envs: Sequence[EnvLike]) -> list[EnvLike | None]:
    """Return the members of `envs` that may be an entry's task, or `[None]` for `recorded_id`.

    An entry from a factory has no id, so it may belong to any of them.
    """
    if recorded_id is None:
        return [*envs] or [None]
    if recorded_id in envs:
        return [recorded_id]
    return [e for e in envs if isinstance(e, str) and e.endswith(f":{recorded_id}")] or [None]


def _replay_entry(
    script: Script,
    policy: Policy,
    report: Report,
    envs: Sequence[EnvLike],
    env_args: Mapping[str, Any],
    episodes: int,
    workers: Workers,
) -> Task:
    """Return the candidate environment in which the entry's actions and score repeat, or raise."""
    withheld_args = {n: v for n, v in env_args.items() if is_withheld(policy.env.args.get(n))}
    args = policy.env.get_values() | withheld_args
    problems = []
    for env in _select_envs(policy.env.id, envs):
        try:
            task = Task.open_recorded(policy.env, env, args)
            task.check_spaces(policy)
            _check_actions(script, policy, task, report.seeds.first)
            _check_score(script, task, report, episodes, workers)
            return task
        except DistillError as error:
            problems.append(str(error))
    raise DistillError(" ".join(dict.fromkeys(problems)))


def _recompute_report(report: Report, script: Script, task: Task, workers: Workers) -> Report:
    """Return a report of release 0.5 or earlier with statistics recomputed from its returns."""
    sampler = EpisodeSampler(task, {"file": script}, report.seeds.first, workers, ignore_progress)
    episodes = sampler(BASELINES, SCREENING_EPISODES)
    episodes["file"] = np.zeros(len(report.returns), EPISODE_DTYPE)
    episodes["file"]["return"] = report.returns
    samples = Samples(episodes, report.seeds.first, 0.025, task.threshold, task.threshold)
    criteria = AcceptanceCriteria(threshold=task.threshold, is_threshold_required=False)
    return replace(report, **get_score_fields(apply_criteria(samples, criteria)))


def _refresh_entry(
    root: Path, name: str, stored_report: Report, script: Script, task: Task, workers: Workers
) -> None:
    report = stored_report
    if report.interval_tail is None:
        report = _recompute_report(report, script, task, workers)
    with store.lock_archive(root):
        directory = store.list_entry_directories(root).get(name, root / name)
        ensure(read_report(directory) == stored_report, f"{name} was replaced during the check.")
        full_policy, policy = (Policy.load(directory / n) for n in ("full.json", "policy.json"))
        _, contents = render_entry(full_policy, policy, report, task)
        if any(files.read_bytes(directory / n) != text.encode() for n, text in contents.items()):
            store.write_entry(root / name, contents)


def _select_entries(names: Sequence[str], root: files.AnyPath | None) -> dict[str, Path]:
    """Return the directories of the entries and tasks in `names`, or of all entries."""
    archive = get_archive_root(root)
    directories = store.list_entry_directories(archive.resolve())
    if not directories:
        ancestors = archive.resolve().parents[:2]
        roots = [p for p in ancestors if any(map(store.is_entry_directory, p.glob("*/*/")))]
        hint = f" Did you mean --archive {roots[0]}?" if roots else ""
        raise DistillError(f"{archive} has no entries of the form <env id>/<name>/.{hint}")
    tasks = {name.partition("/")[0] for name in directories}
    for name in names:
        check_entry_name(name, {*directories, *tasks}, root)
    return {
        name: path
        for name, path in directories.items()
        if not names or name in names or name.partition("/")[0] in names
    }


def verify(
    names: Sequence[str] = (),
    root: files.AnyPath | None = None,
    *,
    episodes: int = 20,
    refresh: bool = False,
    run_stored: bool = False,
    envs: Sequence[EnvLike] = (),
    env_args: Mapping[str, Any] | None = None,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> list[Verification]:
    """Check entries (default: all): checksums, the file against its policy, and the score.

    Each policy.py is compared with the code that distill generates from policy.json, and the
    generated code is replayed.

    Args:
        names: Entries, or tasks for all of their entries.
        refresh: Emit each file with the current templates, and store it if it passes. This also
            recomputes the intervals of entries from release 0.5 or earlier.
        run_stored: Execute each stored policy.py instead. Only for archives that you trust.
        envs: Ids whose modules may be imported, and factories for entries with no id.
        env_args: Values for the arguments that entries withhold as secrets.
    """
    ensure(episodes >= 1, f"episodes must be at least 1, got {episodes}.")
    ensure(not (refresh and run_stored), "Give --refresh or --run-stored, not both.")
    selected, root_directory = _select_entries(names, root), get_archive_root(root).resolve()
    if refresh:
        store.check_writable(root_directory)
        overview.check_generated_files(root_directory)
    results = []
    with common.open_workers(workers) as pool:
        for index, (name, directory) in enumerate(selected.items()):
            listener(Status(f"verifying {name}", index / len(selected)))
            try:
                store.verify_checksums(directory)
                report, policy = read_report(directory), Policy.load(directory / "policy.json")
                ensure(
                    policy.bytes == report.bytes,
                    f"policy.json has {policy.bytes} bytes, but report.json states {report.bytes}.",
                )
                script = _select_script(directory, policy, refresh, run_stored)
                task = _replay_entry(script, policy, report, envs, env_args or {}, episodes, pool)
                ensure(
                    (report.env, report.env_args) == (policy.env.id, policy.env.args),
                    "report.json and policy.json name different tasks or arguments.",
                )
                if not refresh:
                    _check_header_score(files.read_bytes(directory / "policy.py"), report)
                else:
                    _refresh_entry(root_directory, name, report, script, task, pool)
                results.append(Verification(name, None))
            except DistillError as error:
                results.append(Verification(name, str(error)))
    if refresh:
        with store.lock_archive(root_directory):
            overview.write_overview(root_directory)
    return results
