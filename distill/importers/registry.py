"""The importer registry, which both `import` and `--teacher` use."""

from pathlib import Path
from types import ModuleType
from typing import cast

from msgspec.structs import replace

from distill.errors import DistillError, wrap_file_errors
from distill.importers import eigen_json, onnx_agent, sb3, state_dict
from distill.importers.interface import AgentOptions, ImportedAgent, ImportRequest
from distill.policy.policy import Policy
from distill.policy.provenance import Origin
from distill.simulation.task import Task

# Modules with `matches_file` and `load_agent`, by the format that they read. The first match wins.
IMPORTERS = {
    "a Stable-Baselines3 zip": sb3,
    "Eigen weights in JSON": eigen_json,
    "an ONNX model": onnx_agent,
    "a torch state dict": state_dict,
}


def find_importer(request: ImportRequest) -> ModuleType | None:
    with wrap_file_errors(request.path):
        return next((module for module in IMPORTERS.values() if module.matches_file(request)), None)


def load_agent(request: ImportRequest) -> ImportedAgent:
    """Run the matching importer, and record the origin of the policy that it returns."""
    path = request.path
    if not (importer := find_importer(request)):
        *others, last = IMPORTERS
        raise DistillError(f"{path} is not {', '.join(others)} or {last}.")
    with wrap_file_errors(path):
        imported: ImportedAgent = importer.load_agent(request)
    if not isinstance(policy := imported.agent, Policy):
        return imported
    step = f"imported from {path.name}"
    if imported.statistics_path:
        step += f" with the statistics in {imported.statistics_path.name}"
    credit = request.options.credit or policy.origin.credit or f"the agent {path.name}"
    return imported._replace(agent=replace(policy, origin=Origin((step,), credit)))


def read_agent(path: Path, task: Task, options: AgentOptions) -> Policy:
    return cast(Policy, load_agent(ImportRequest(path, task, options)).agent)
