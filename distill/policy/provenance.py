"""A policy's environment, scores and history."""

import copy
import json
import math
from collections.abc import Mapping
from typing import Any, Self

import msgspec
from msgspec.structs import force_setattr

from distill.errors import ensure
from distill.policy.arguments import decode_value, encode_public_value, encode_value, is_withheld
from distill.redaction import redact_text

ENVPOOL_PREFIX = "envpool:"
# The argument that names the entry of a Dict observation. As it is not an identifier, it cannot
# collide with an environment's own parameter.
OBS_KEY = "obs-key"
# This argument of `gym.make_vec` marks an id that has only a vector entry point.
VECTOR_ONLY_ARGS = {"vectorization_mode": "vector_entry_point"}


class Environment(
    msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True
):
    """The arguments of `gym.make`. The id is None when it came from a factory.

    `args` is always the publishable form that `distill.policy.arguments` describes, also when
    the file that it was read from holds a secret.
    """

    id: str | None
    args: dict[str, Any] = {}

    def __post_init__(self) -> None:
        self._check_size()
        values = {
            name: decode_value(name, stored)
            for name, stored in self.args.items()
            if not is_withheld(stored)
        }
        public_args = {name: encode_public_value(name, value) for name, value in values.items()}
        force_setattr(self, "args", self.args | public_args)
        vars(self)["_values"] = values
        self._check_size()

    def _check_size(self) -> None:
        ensure(_compute_depth(self.args) <= 16, "env_args are nested more than 16 deep.")
        length = len(json.dumps(self.args))
        ensure(length <= 10_000, f"env_args have {length:,} characters, more than 10,000.")

    @classmethod
    def from_values(cls, env_id: str | None, values: Mapping[str, Any]) -> Self:
        return cls(env_id, {name: encode_value(name, value) for name, value in values.items()})

    def get_values(self) -> dict[str, Any]:
        """Return the unredacted arguments. Withheld ones are absent after saving or pickling."""
        return copy.deepcopy(vars(self)["_values"])

    @property
    def envpool_id(self) -> str | None:
        """EnvPool's own id for a task that is named `envpool:ID`."""
        is_envpool = self.id and self.id.startswith(ENVPOOL_PREFIX)
        return str(self.id).removeprefix(ENVPOOL_PREFIX) if is_envpool else None

    @property
    def module_name(self) -> str:
        """The module that a `module:Name-v0` id imports, or an empty string."""
        return "" if self.envpool_id is not None else (self.id or "").rpartition(":")[0]

    @property
    def is_vector_only(self) -> bool:
        return all(self.args.get(name) == value for name, value in VECTOR_ONLY_ARGS.items())

    def __str__(self) -> str:
        return self.id or "a custom environment"


def _compute_depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [
        child
        for node in level
        if isinstance(node, dict | list | tuple)
        for child in (node.values() if isinstance(node, dict) else node)
    ]:
        depth += 1
    return depth


class Score(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The mean return over the seeds from `first_seed` on, with its 95% interval."""

    mean: float
    ci: tuple[float, float]
    episodes: int
    failures: int
    first_seed: int

    def __post_init__(self) -> None:
        for value in (self.mean, *self.ci):
            ensure(math.isfinite(value), f"A score is not finite: {value}.")

    def format(self, value: float) -> str:
        """Format a return with decimals that depend on this score's magnitude."""
        magnitude = max(map(abs, self.ci))
        decimals = min(2 - math.floor(math.log10(magnitude)), 9) if 0 < magnitude < 10 else 1
        return f"{value:z.{decimals}f}"

    def __str__(self) -> str:
        mean, low, high = map(self.format, (self.mean, *self.ci))
        failures = f"{self.failures} failure{'' if self.failures == 1 else 's'}"
        return f"{mean} (95% interval {low} to {high}) over {self.episodes} episodes, {failures}"


class Origin(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`history` lists the operations on the weights; `credit` names their third-party source."""

    history: tuple[str, ...] = ()
    credit: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "history", tuple(map(redact_text, self.history)))
        force_setattr(self, "credit", self.credit and redact_text(self.credit))
