"""Observation statistics that a torch checkpoint stores with its networks."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distill.errors import ensure
from distill.importers import equivalence, mlp
from distill.importers.interface import ImportRequest
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import Policy, apply_layers

_MEAN_KEY = re.compile(r"(.*?)(running_mean|_mean|mean)")
_OBSERVATION_LABEL = re.compile(r"obs|state(?!_dict)|input|running_mean_std", re.IGNORECASE)
_COUNT_FIELDS = ("count", "_count", "current_count")
_EPSILON = 1e-8
_COMMON_CLIP = 5.0


class Statistics(NamedTuple):
    """`keys` are the checkpoint's entries that these statistics account for."""

    keys: list[str]
    mean: np.ndarray
    # The possible divisors. An unnamed array may be a variance or a standard deviation.
    divisors: list[np.ndarray]
    clip: list[float] | None = None  # empty if unclipped, None if the formula is unknown


def _read_group(entries: dict[str, np.ndarray], prefix: str, mean_field: str) -> Statistics | None:
    fields = {k.removeprefix(prefix): a.ravel() for k, a in entries.items() if k.startswith(prefix)}
    scale_fields = (mean_field.replace("mean", suffix) for suffix in ("var", "variance", "std"))
    # Each library's formula, at its default epsilon and clip.
    if mean_field == "running_mean" and "running_variance" in fields:  # skrl
        names, clip = ["running_variance"], [5.0]
        divisor = np.sqrt(fields["running_variance"]) + 1e-8
    elif prefix.endswith("running_mean_std.") and "running_var" in fields:  # rl_games
        names, divisor, clip = ["running_var"], np.sqrt(fields["running_var"] + 1e-5), [5.0]
    elif mean_field == "_mean" and prefix.endswith(".") and {"_var", "_std"} <= set(fields):
        names, divisor, clip = ["_var", "_std"], fields["_std"] + 1e-2, []  # rsl_rl
    elif field := next((field for field in scale_fields if field in fields), None):
        names, divisor, clip = [field], fields[field] + _EPSILON, None
        divisor = divisor if field.endswith("std") else np.sqrt(divisor)
    else:
        return None
    keys = [prefix + field for field in (mean_field, *names, *_COUNT_FIELDS) if field in fields]
    return Statistics(keys, fields[mean_field], [divisor], clip)


def find_statistics(entries: dict[str, np.ndarray], request: ImportRequest) -> Statistics | None:
    """Return the statistics among `entries`, in which a tuple's items have keys such as "[1]"."""
    size = request.task.observation_space.size
    groups = [
        group
        for key, array in entries.items()
        if (match := _MEAN_KEY.fullmatch(key)) and _OBSERVATION_LABEL.search(match[1])
        if array.size == size and (group := _read_group(entries, *match.groups()))
        if group.divisors[0].size == size
    ]
    keys = [key for key, array in entries.items() if re.fullmatch(r"\[\d+]", key) and array.ndim]
    if len(keys) == 2 and all(entries[key].size == size for key in keys):
        mean, second = (entries[key].ravel() for key in keys)
        if (second >= 0).all():
            groups.append(Statistics(keys, mean, [np.sqrt(second + _EPSILON), second + _EPSILON]))
    ensure(
        len(groups) <= 1,
        f"{request.path} contains several sets of observation statistics "
        f"({', '.join(group.keys[0] for group in groups):.300}). Save only the actor's.",
    )
    return groups[0] if groups else None


def apply_statistics(
    statistics: Statistics, create_policy: Callable[[Normalize], Policy], request: ImportRequest
) -> Policy:
    """Return the normalizing policy, if what the checkpoint omits does not affect its actions."""

    def create_variant(divisor: np.ndarray, clip: list[float] | None) -> Policy:
        return create_policy(mlp.create_normalize(statistics.mean, 1 / divisor, clip))

    policies = [create_variant(divisor, statistics.clip) for divisor in statistics.divisors]
    if statistics.clip is not None:
        return policies[0]
    keys, task = " and ".join(statistics.keys[:2]), request.task
    samples = [equivalence.sample_observations(policy, task, 16) for policy in policies]
    index = 0
    if len(policies) > 1:
        # The correct divisor gives the visited observations a root mean square near 1.
        # Accept one within a factor of 3 if the other differs by a factor of 10.
        layers = [policy.preprocessing_layers for policy in policies]
        inputs = map(apply_layers, layers, samples, strict=True)
        log_errors = [abs(np.log10(np.mean(values**2) + 1e-30)) / 2 for values in inputs]
        index = int(np.argmin(log_errors))
        ensure(
            min(log_errors) < np.log10(3) and max(log_errors) > 1,
            f"{request.path} contains the unnamed arrays {keys}, and the observations of "
            f"{task.env} do not identify them. Save a dict with obs_mean, and obs_var or obs_std.",
        )
    policy, observations = policies[index], samples[index]
    variant = create_variant(np.sqrt(statistics.divisors[index] ** 2 + _EPSILON), [_COMMON_CLIP])
    expected = policy.compute_actions(observations)
    ensure(
        equivalence.matches_actions(variant, observations, expected),
        f"{request.path} contains the statistics {keys} without their clip and epsilon, which "
        f"change its actions in {task.env}. Export the agent to ONNX with its normalization.",
    )
    return policy
