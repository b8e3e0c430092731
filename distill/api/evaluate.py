"""`evaluate`: the score of a policy's file in Gymnasium."""

import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from distill.api import common
from distill.api.common import PolicyLike
from distill.api.emit import check_precision, generate_script, to_style
from distill.codegen.render import Style
from distill.codegen.targets import get_target_for_path
from distill.policy.policy import Policy
from distill.progress import Listener, ignore_progress
from distill.simulation import seeds
from distill.simulation.task import EnvLike, Task
from distill.storage.paths import locate_policy_file
from distill.storage.report import Report, create_report
from distill.verification.criteria import AcceptanceCriteria
from distill.verification.sampler import EpisodeSampler
from distill.verification.script import Script, check_runner_tool
from distill.verification.sequential_test import SampleSchedule


def open_script(
    policy: PolicyLike, style: Style, env: EnvLike | None, env_args: Mapping[str, Any] | None
) -> tuple[Script, Task, Policy | None]:
    """Return the script to run, its task, and the policy that it was generated from, if any."""
    loaded = None
    if isinstance(policy, Policy) or not get_target_for_path(policy):
        loaded, task = common.open_policy(policy, env, env_args)
        check_precision(loaded, style, task)
        script = generate_script(loaded, style, task)
    else:
        function = None if style.name == "policy" else style.name
        script = Script.load(locate_policy_file(policy), function)
        task = Task.open_recorded(script.env, env, env_args)
    check_runner_tool(script.path.suffix)
    return script, task, loaded


def check_script(
    script: Script,
    task: Task,
    policy: Policy | None,
    criteria: AcceptanceCriteria,
    schedule: SampleSchedule,
    first_seed: int,
    workers: common.WorkerSpec,
    listener: Listener,
) -> Report:
    """Run the sequential test on one file, with no reference."""
    start_time = time.monotonic()
    with common.open_workers(workers) as pool:
        sampler = EpisodeSampler(task, {"file": script}, first_seed, pool, listener)
        check = sampler.run_test(criteria, schedule)
    seconds = round(time.monotonic() - start_time, 1)
    return create_report(check, task.env, policy, script.source, seconds=seconds)


@common.record_command
def evaluate(
    policy: PolicyLike,
    *,
    episodes: int = 100,
    seed: int = 0,
    target: str | Style = "numpy",
    min_score: float | None = None,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Report:
    """Score a policy by running its emitted file, or score a Python, C or JavaScript file.

    Args:
        policy: A policy, its file, its name in the archive, or a script with `policy(obs)`.
        seed: The first episode's seed. The others follow it.
        target: The target to emit a policy for. A `Style`'s name also selects a script's function.
        min_score: The required score. If it is not reached, the report's `passed` is false.
        env: The task, where it differs from the one that the file names.
        workers: A number of processes, or a Dask scheduler's address. Default: every core.
    """
    style = to_style(target)
    seeds.get_evaluation_seeds(seed, episodes)
    script, task, loaded = open_script(policy, style, env, env_args)
    criteria = AcceptanceCriteria(
        threshold=common.get_threshold(task, min_score),
        is_threshold_required=min_score is not None,
        must_beat_baselines=False,
    )
    schedule = SampleSchedule(episodes, episodes, has_screening=False)
    report = check_script(script, task, loaded, criteria, schedule, seed, workers, listener)
    return replace(report, target=style.target if loaded else None)
