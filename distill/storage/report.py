"""report.json: the score of an emitted file, its seeds and its provenance."""

import contextlib
import os
import platform
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from distill import files
from distill.errors import DistillError
from distill.policy.policy import Policy
from distill.policy.provenance import Environment, Score
from distill.redaction import redact_command
from distill.storage.paths import locate_policy_file
from distill.verification.criteria import CheckResult, PairedDifference

# The redacted command line or Python call that reports record.
current_command: ContextVar[str | None] = ContextVar("current_command", default=None)

_BASE_PACKAGES = ("policy-distill", "gymnasium", "numpy", "torch", "cmaes")
_OPTIONAL_PACKAGES = ("envpool", "box2d-py", "mujoco")


class Seeds(msgspec.Struct, frozen=True):
    """The scored episodes used `count` seeds starting at `first`."""

    first: int
    count: int
    training: int | None = None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """The score of one emitted file in Gymnasium. docs/reference.md explains each field."""

    env: str | None
    env_args: dict[str, Any] = {}
    family: str | None = None
    bits: int | None = None
    bytes: int | None = None
    target: str | None = None
    file_bytes: int
    mean: float
    ci: tuple[float, float]
    episodes: int
    failures: int
    terminated: float | None = None
    mean_length: float | None = None
    success_rate: float | None = None
    distinct_episodes: int | None = None
    random_play: Score | None = None
    neutral_action: Score | None = None
    return_range: tuple[float, float] | None = None
    interval_tail: float | None = None
    threshold: float | None = None
    solved: bool | None = None
    passed: bool = True
    problems: list[str] = []
    drop: PairedDifference | None = None
    full_bytes: int | None = None
    gap: PairedDifference | None = None
    teacher_bytes: int | None = None
    wide_network_score: Score | None = None
    wide_network_bytes: int | None = None
    preset: str | None = None
    training: list[tuple[str, float]] = []
    training_steps: int | None = None
    stop_reason: str | None = None
    spread: list[tuple[int, float]] = []
    history: tuple[str, ...] = ()
    credit: str | None = None
    seeds: Seeds
    command: str | None = None
    made_by: list[str] = []
    seconds: float | None = None
    versions: dict[str, str] = {}
    returns: list[float] = []

    @property
    def score(self) -> Score:
        return Score(self.mean, self.ci, self.episodes, self.failures, self.seeds.first)


class Result(NamedTuple):
    """A finished job. `source` is the emitted file, and `files` are the paths written."""

    policy: Policy
    source: str
    report: Report
    files: list[Path]

    @property
    def passed(self) -> bool:
        return self.report.passed


def get_commands(report: Report) -> list[str]:
    """Return the redacted commands in `report`, oldest first."""
    return [redact_command(text) for text in (*report.made_by, report.command) if text]


def read_source_commands(
    source: object, policy: Policy, filename: str = "policy.json"
) -> list[str]:
    """Return the commands that produced `policy`, if `source` is in a run or entry directory."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = locate_policy_file(source, filename)
    with contextlib.suppress(DistillError):
        report = files.read_json(path.with_name("report.json"), Report)
        # The policy may have been replaced since that run.
        if path.name == "full.json" or report.score in policy.scores.values():
            return get_commands(report)
    return []


def get_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in (*_BASE_PACKAGES, *_OPTIONAL_PACKAGES):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def get_score_fields(check: CheckResult) -> dict[str, Any]:
    """Return the fields of a `Report` that follow from the episodes' returns."""
    score, samples = check.score, check.samples
    return {
        "mean": score.mean,
        "ci": score.ci,
        "episodes": score.episodes,
        "failures": score.failures,
        "random_play": samples.compute_score("random"),
        "neutral_action": samples.compute_score("neutral"),
        "return_range": samples.return_range,
        "interval_tail": samples.tail_probability,
        "threshold": samples.threshold,
        "solved": check.solved,
        "passed": check.passed,
        "problems": check.problems,
    }


def create_report(
    check: CheckResult,
    env: Environment,
    policy: Policy | None,
    source: bytes,
    seed: int | None = None,
    **fields: Any,
) -> Report:
    episodes = check.samples.episodes["file"]
    if policy:
        fields |= {"family": policy.family, "bits": policy.bits, "bytes": policy.bytes}
        fields |= {"history": policy.origin.history, "credit": policy.origin.credit}
    # Some tasks report the flag only in the episodes that succeed.
    successes = episodes["success"]
    success_rate = None if np.isnan(successes).all() else float(np.nan_to_num(successes).mean())
    return Report(
        env=env.id,
        env_args=env.args,
        file_bytes=len(source),
        **get_score_fields(check),
        terminated=float(episodes["terminated"].mean()),
        mean_length=float(episodes["length"].mean()),
        success_rate=success_rate,
        distinct_episodes=len(set(episodes[["return", "digest"]].tolist())),
        drop=check.drop,
        gap=check.gap,
        seeds=Seeds(check.score.first_seed, len(episodes), seed),
        command=current_command.get(),
        versions=get_library_versions(),
        returns=[float(f"{value:.7g}") for value in episodes["return"]],
        **fields,
    )
