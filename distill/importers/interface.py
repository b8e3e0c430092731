"""The options, the argument and the result of every importer."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from distill import files
from distill.errors import ensure
from distill.policy.layers.dense import Function
from distill.policy.policy import Policy
from distill.simulation.agents import Agent
from distill.simulation.task import Task

Output = Literal["clip", "rescale", "tanh"]
OUTPUT_HELP = (
    "--output clip (they are actions), --output rescale (they span -1 to 1) or --output tanh "
    "(apply tanh, then rescale)"
)


@dataclass(frozen=True)
class AgentOptions:
    """How to read an agent's file.

    Attributes:
        stats: A VecNormalize file. None searches the agent's directory, and False disables it.
        activation: The activation between a state dict's layers.
        output: What the outputs of an ONNX model or a state dict mean for Box actions.
        network: The prefix of the actor's keys, in a state dict with several networks, or
            the name of the action among an ONNX model's outputs.
        credit: The agent's author, recorded in every file that is derived from it.
    """

    stats: files.AnyPath | Literal[False] | None = None
    activation: Function | None = None
    output: Output | None = None
    network: str | None = None
    credit: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("activation", get_args(Function)), ("output", get_args(Output))):
            if (value := getattr(self, name)) is not None:
                ensure(value in choices, f"{name}={value!r} is not one of {', '.join(choices)}.")


@dataclass(frozen=True)
class ImportRequest:
    """An agent's file and its task. Without `requires_policy`, any `Agent` may be returned."""

    path: Path
    task: Task
    options: AgentOptions
    requires_policy: bool = True

    @cached_property
    def content(self) -> bytes:
        return files.read_bytes(self.path)


class ImportedAgent(NamedTuple):
    """Only an agent that is not a `Policy` needs `byte_count` and a canonical `identity`."""

    agent: Policy | Agent
    statistics_path: Path | None = None
    byte_count: int | None = None
    identity: bytes = b""
