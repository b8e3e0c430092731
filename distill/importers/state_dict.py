"""Torch checkpoints. Each numeric entry is used, is known not to affect actions, or is rejected."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from distill.errors import ensure
from distill.importers import mlp, vec_normalize, zoo_config
from distill.importers.checkpoint_statistics import apply_statistics, find_statistics
from distill.importers.interface import OUTPUT_HELP, ImportedAgent, ImportRequest
from distill.importers.safe_loading.torch_files import convert_tensors, is_torch_zip, load_tensors
from distill.policy.layers.dense import Activation, Affine
from distill.policy.spaces import Box
from distill.simulation.task import Task

_MAX_ENTRIES = 100_000
_MAX_DEPTH = 16


def _compile_words(pattern: str) -> re.Pattern[str]:
    """Match complete words of a snake_case or dotted key."""
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


_TRAINING_MODULE = re.compile(
    r"(?<!actor_)(?<!actor)critic|(?<!policy_)value|target|privileged|optim|scheduler|"
    r"(^|\.)[qv]f|_old(\.|$)",
    re.IGNORECASE,
)
_NOISE_LAYER = _compile_words(r"(log_?)?(std|sigma)")
_NOISE_PARAMETER = re.compile(r"((actor|policy|action)_?)?(log_?)?(std|sigma)(_param(eter)?)?")
_METADATA = _compile_words(
    r"rewards?|returns?|scores?|loss(es)?|lengths?|steps?|timesteps|epochs?|iter(ations?)?|"
    r"episodes?|rng|random|seeds?|lrs?|betas|log_alpha|log_ent_coef|sizes?|dims?|shape|arch|"
    r"hidden|units|version"
)
_SCALING = _compile_words(
    r"means?|std|var(iance)?|scales?|clip|offset|shift|bias|min|max|low|high|limit|norm[a-z]*|rms"
)
_SIGNAL = _compile_words(r"obs(ervations?)?|states?(?!_dict)|inputs?|act(ions?)?|outputs?")
_ACTION_BOUND = re.compile(r"(^|\.)(action_scale|max_action|act_limit|action_bias)$")


def _iterate_entries(value: Any, key: str, name: object, depth: int = 0) -> Iterator[tuple]:
    """Yield (dotted key, value) for every node. A list of numbers is one entry."""
    ensure(depth <= _MAX_DEPTH, f"{name} nests containers more than {_MAX_DEPTH} deep.")
    yield key, value
    children: Any = ()
    if isinstance(value, dict) and not {"state", "param_groups"} <= set(value):  # an optimizer
        children = value.items()
    elif isinstance(value, list | tuple) and not _is_number_list(value):
        # CleanRL's DDPG and TD3 save (actor, critic, ...), so the first item takes no prefix.
        children = ((f"[{i}]" if i or depth else "", item) for i, item in enumerate(value))
    for child, item in children:
        yield from _iterate_entries(item, f"{key}.{child}".strip("."), name, depth + 1)


def _is_number_list(value: Any) -> bool:
    is_sequence = isinstance(value, list | tuple) and len(value) > 0
    return is_sequence and all(isinstance(item, int | float) for item in value)


def _read_entries(saved: Any, name: object) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the checkpoint's tensors and lists of numbers, and its Python scalars."""
    import torch

    tensors, scalars = {}, {}
    for index, (key, value) in enumerate(_iterate_entries(saved, "", name)):
        ensure(index < _MAX_ENTRIES, f"{name} has more than {_MAX_ENTRIES:,} entries.")
        if isinstance(value, int | float):
            scalars[key] = value
        elif isinstance(value, torch.Tensor) or _is_number_list(value):
            ensure(key not in tensors, f"{name} has two entries named {key}.")
            is_tensor = isinstance(value, torch.Tensor)
            tensors[key] = value if is_tensor else torch.tensor(value, dtype=torch.float64)
    return convert_tensors(tensors, name), scalars


def _get_relative_key(key: str, prefix: str) -> str:
    """Return `key` without the leading components that it shares with `prefix`."""
    for component in prefix.split("."):
        if not key.startswith(f"{component}."):
            break
        key = key.removeprefix(f"{component}.")
    return key


def _is_training_only(key: str, arrays: dict[str, np.ndarray], prefix: str, task: Task) -> bool:
    """Return whether `key` belongs to a critic, a target network or the exploration noise."""
    module, _, field = _get_relative_key(key, prefix).rpartition(".")
    if _TRAINING_MODULE.search(module):
        return True
    if mlp.is_linear_parameter(key, arrays):
        return bool(_NOISE_LAYER.search(module))
    if "logstd" in field.replace("_", "").lower():
        return True
    # A "std" could also divide the observation, unless its size or rsl_rl's layout excludes it.
    size, parent = arrays[key].size, key.removesuffix(field)
    is_unambiguous = size != task.observation_space.size or f"{parent}actor.0.weight" in arrays
    matches_actions = size == task.action_space.size
    return bool(_NOISE_PARAMETER.fullmatch(field)) and matches_actions and is_unambiguous


def _check_other_networks(matrices: dict, prefix: str, request: ImportRequest) -> None:
    """Reject a network outside `prefix` whose shape lets it precede or follow the actor."""
    inputs, outputs = request.task.observation_space.size, request.task.action_space.size
    for module, keys in groupby(matrices, lambda k: _get_relative_key(k, prefix).split(".")[0]):
        shapes = [matrices[key].shape for key in keys]
        sizes = (shapes[0][1], shapes[-1][0])
        is_alternative = sizes == (inputs, outputs) and inputs != outputs
        is_critic = sizes == (inputs + outputs, 1)
        ensure(
            is_alternative or is_critic or (sizes[1] != inputs and sizes != (outputs, outputs)),
            f"{request.path} has the network {module} ({sizes[0]} inputs, {sizes[1]} outputs), "
            "which could precede or follow the selected actor. Save only the actor's layers.",
        )


def _check_action_bound(key: str, value: Any, request: ImportRequest) -> None:
    actions, name = request.task.action_space, request.path
    if not isinstance(actions, Box):
        return
    low, high = np.array([actions.low, actions.high], dtype=np.float64)
    is_bias = key.endswith("bias")
    expected, identity = ((low + high) / 2, 0) if is_bias else ((high - low) / 2, 1)
    ensure(
        np.size(value) in (1, actions.size) and np.allclose(np.ravel(value), expected, atol=1e-6),
        f"{name} was trained with other action bounds than {actions}: see its {key}.",
    )
    ensure(
        request.options.output != "clip" or np.allclose(value, identity),
        f"{name} scales its outputs by {key}, which --output clip would skip. Pass --output tanh "
        "or --output rescale.",
    )


def _could_affect_actions(key: str, value: Any, is_actor_key: bool) -> bool:
    """Classify an entry that is neither a layer nor a recognized statistic."""
    field = key.rpartition(".")[2]
    is_scaling = _SCALING.search(field) and _SIGNAL.search(key)
    if isinstance(value, np.ndarray):
        is_metadata = _METADATA.search(field if is_actor_key else key)
        return bool(is_scaling or not is_metadata or field.endswith(("weight", "bias")))
    if isinstance(value, bool) or _NOISE_PARAMETER.fullmatch(field):
        return False
    is_unnamed = isinstance(value, float) and re.fullmatch(r"\[\d+]", key)
    return bool(is_unnamed or (is_scaling and not _METADATA.search(field)))


def _create_body(layers: list[Affine], request: ImportRequest) -> list:
    options, missing = request.options, []
    if len(layers) > 1 and not options.activation:
        missing.append("its activation: pass --activation (for a teacher, --teacher-activation)")
    if isinstance(request.task.action_space, Box) and not options.output:
        missing.append(f"what its outputs mean: pass {OUTPUT_HELP}")
    ensure(not missing, f"{request.path} does not specify {'; nor '.join(missing)}.")
    function = options.activation or "relu"
    activation = Activation(function, 0.01 if function == "leaky_relu" else 1.0)
    return mlp.interleave_activations(layers, activation)


def _find_normalization_evidence(arrays: dict[str, np.ndarray], scalars: dict) -> str | None:
    has_log_std = any(key.endswith("actor_logstd") for key in arrays)
    if has_log_std and any("actor_mean." in key for key in arrays):
        return "actor_mean with actor_logstd is CleanRL's continuous PPO, which does not save them"
    flags = (key for key, value in scalars.items() if value is True and "norm" in key.lower())
    return next((f"its {key} is true" for key in flags if _SIGNAL.search(key.split(".")[-1])), None)


def matches_file(request: ImportRequest) -> bool:
    return request.content.startswith(b"\x80") or is_torch_zip(request.content, request.path)


def load_agent(request: ImportRequest) -> ImportedAgent:
    path, task, options = request.path, request.task, request.options
    all_arrays, scalars = _read_entries(load_tensors(request.content, path), path)
    prefix = (options.network or "").rstrip(".")

    def is_in_actor(key: str) -> bool:
        return key.startswith(f"{prefix}.") if prefix else not key.startswith("[")

    training_keys = {key for key in all_arrays if _is_training_only(key, all_arrays, prefix, task)}
    arrays = {key: array for key, array in all_arrays.items() if key not in training_keys}
    embedded = find_statistics(arrays, request)
    arrays = {key: a for key, a in arrays.items() if not (embedded and key in embedded.keys)}
    mlp.check_feedforward({k: a for k, a in arrays.items() if is_in_actor(k)}, path)
    linear = {key: a for key, a in arrays.items() if mlp.is_linear_parameter(key, arrays)}
    for key, value in (arrays | scalars).items():
        if _ACTION_BOUND.search(key):
            _check_action_bound(key, value, request)
        elif key not in linear:
            ensure(
                not _could_affect_actions(key, value, bool(prefix) and is_in_actor(key)),
                f"{path} has {key}, which could change the action, and only the agent's own "
                "code defines how. Export the agent to ONNX, or remove that entry if it is unused.",
            )
    layers = mlp.create_linear_layers({k: a for k, a in linear.items() if is_in_actor(k)}, path)
    others = {key: a for key, a in linear.items() if a.ndim == 2 and not is_in_actor(key)}
    _check_other_networks(others, prefix, request)
    body = _create_body(layers, request)
    output = options.output if options.output and isinstance(task.action_space, Box) else "clip"
    create_policy = partial(mlp.assemble_policy, body, output, task=task, name=path)
    is_normalized = zoo_config.check_config(request)
    if embedded:
        key = embedded.keys[0]
        ensure(not options.stats, f"{path} has its own statistics ({key}): omit --stats.")
        ensure(
            is_in_actor(key) or all(other.startswith("[") for other in others),
            f"{path} has several networks, and does not specify which of them uses {key}. Save "
            "only the actor and its statistics.",
        )
        return ImportedAgent(apply_statistics(embedded, create_policy, request))
    evidence = _find_normalization_evidence(all_arrays, scalars)
    is_expected = bool(evidence) or is_normalized
    normalize, statistics_path = vec_normalize.load_normalization(request, is_expected, evidence)
    return ImportedAgent(create_policy(normalize), statistics_path)
