"""`import_agent`, and loading any kind of teacher."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from distill import files
from distill.api import common
from distill.api.evaluate import evaluate
from distill.api.function_teacher import create_function_teacher
from distill.importers.interface import AgentOptions, ImportRequest
from distill.importers.registry import find_importer, load_agent, read_agent
from distill.policy.policy import Policy
from distill.progress import Listener, ignore_progress
from distill.simulation.agents import Agent
from distill.simulation.task import EnvLike, Task
from distill.storage.ownership import check_inputs_not_overwritten
from distill.storage.paths import check_policy_file, locate_policy_file, lock_path
from distill.storage.report import Report
from distill.verification.script import Script

TeacherLike = Policy | files.AnyPath | Callable[[Any], Any]
TeacherIdentity = Policy | bytes | str


class Imported(NamedTuple):
    policy: Policy
    report: Report


@common.record_command
def import_agent(
    agent: files.AnyPath,
    env: EnvLike,
    out: files.AnyPath | None = None,
    *,
    options: AgentOptions | None = None,
    episodes: int = 20,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Imported:
    """Convert a Stable-Baselines3 zip, an ONNX model or a torch state dict to a policy.

    The policy is then evaluated, to detect a faulty agent. Nothing in its files is executed.
    """
    options = options or AgentOptions()
    if out is not None:
        check_inputs_not_overwritten([check_policy_file(out, force=True)], agent, options.stats)
    with lock_path(out, force=force):
        policy = read_agent(Path(agent), Task.open(env, env_args), options)
        settings: dict[str, Any] = {"episodes": episodes, "workers": workers, "listener": listener}
        report = evaluate(policy, env=env, env_args=env_args, **settings)
        if out is not None:
            policy.save(out)
    return Imported(policy, report)


class LoadedTeacher(NamedTuple):
    """`identity` changes when the teacher does. For a callable, it is only the name."""

    teacher: Policy | Agent
    bytes: int | None
    credit: str | None
    identity: TeacherIdentity


def load_teacher(source: TeacherLike, task: Task, options: AgentOptions) -> LoadedTeacher:
    if isinstance(source, Policy):
        task.check_spaces(source)
        return LoadedTeacher(source, source.bytes, options.credit or source.origin.credit, source)
    if callable(source):
        name = getattr(source, "__name__", type(source).__name__)
        credit = options.credit or f"the function {name}"
        return LoadedTeacher(create_function_teacher(source, task), None, credit, name)
    file_name, _, function_name = str(source).rpartition(":")
    if not file_name.lower().endswith(".py"):
        file_name, function_name = str(source), ""
    path = locate_policy_file(file_name)
    if path.suffix.lower() == ".py":
        script = Script.load(path, function_name or None)
        credit = options.credit or f"the function in {path.name}"
        identity = msgspec.msgpack.encode((script.source, function_name))
        return LoadedTeacher(create_function_teacher(script, task), None, credit, identity)
    request = ImportRequest(path, task, options, requires_policy=False)
    if path.suffix.lower() == ".json" and not find_importer(request):
        return load_teacher(Policy.load(path), task, options)
    agent, _, byte_count, identity = load_agent(request)
    if isinstance(agent, Policy):
        return load_teacher(agent, task, options)
    return LoadedTeacher(agent, byte_count, options.credit or f"the agent {path.name}", identity)
