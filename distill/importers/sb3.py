"""Stable-Baselines3 and sb3-contrib zips, read without either library."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from distill import files
from distill.errors import DistillError, ensure
from distill.importers import mlp, sb3_spaces, vec_normalize, zoo_config
from distill.importers.interface import ImportedAgent, ImportRequest, Output
from distill.importers.safe_loading import torch_files
from distill.importers.safe_loading.restricted_pickle import load_pickle, read_array
from distill.policy.layers.dense import Activation
from distill.policy.spaces import Box

# torch's activations, at the default arguments with which Stable-Baselines3 builds them.
_ACTIVATIONS = {
    "ReLU": Activation("relu"),
    "Tanh": Activation("tanh"),
    "Sigmoid": Activation("sigmoid"),
    "LeakyReLU": Activation("leaky_relu", 0.01),
    "ELU": Activation("elu"),
    "CELU": Activation("elu"),
    "Hardtanh": Activation("hardtanh"),
    "SiLU": Activation("silu"),
    "GELU": Activation("gelu"),
    "Softplus": Activation("softplus"),
    "Mish": Activation("mish"),
}
# For each policy module: the prefixes of the actor's weights, in order, and its default activation.
_ACTORS = {
    "common": (("mlp_extractor.shared_net.", "mlp_extractor.policy_net.", "action_net."), "Tanh"),
    "ars": (("action_net.",), "ReLU"),
    "dqn": (("q_net.q_net.",), "ReLU"),
    "qrdqn": (("quantile_net.quantile_net.",), "ReLU"),
    "sac": (("actor.latent_pi.", "actor.mu."), "ReLU"),
    "tqc": (("actor.latent_pi.", "actor.mu."), "ReLU"),
    "td3": (("actor.mu.",), "ReLU"),
}
# Critics, target networks and exploration noise, which the deterministic action does not use.
_TRAINING_KEY = re.compile(r"(mlp_extractor\.)?value_net\.|(actor\.)?log_std|critic\.|\w+_target\.")
_FLATTENING_EXTRACTOR = re.compile(
    r"<class 'stable_baselines3\.common\.torch_layers\.(Flatten|Combined)Extractor'>"
)
_CUSTOM_CODE_HELP = "Export it to ONNX, or use it as a teacher through a Python function."


def _unpickle_field(data: dict[str, Any], key: str, path: Path) -> Any:
    """Return a field of `data`, in which values that JSON cannot represent are base64 pickles."""
    value = data.get(key)
    if isinstance(value, dict) and ":serialized:" in value:
        return load_pickle(io.BytesIO(base64.b64decode(value[":serialized:"])), f"{key} in {path}")
    return value


def _get_algorithm(data: dict[str, Any], path: Path) -> str:
    module = str(data["policy_class"].get("__module__"))
    ensure("recurrent" not in module, f"{path} {mlp.RECURRENT_MESSAGE}")
    match = re.fullmatch(r"(?:stable_baselines3|sb3_contrib)\.(\w+)\.policies", module)
    if not (match and match[1] in _ACTORS):
        raise DistillError(f"{path} has a custom policy class ({module:.80}). {_CUSTOM_CODE_HELP}")
    return match[1]


def _select_actor(weights: dict, algorithm: str, policy_kwargs: dict, path: Path) -> dict:
    """Return the actor's weights in layer order, if no other entry affects the action."""
    mlp.check_feedforward(weights, path)
    extractor = policy_kwargs.get("features_extractor_class")
    ensure(
        (extractor is None or _FLATTENING_EXTRACTOR.fullmatch(str(extractor)))
        and not any("features_extractor" in key for key in weights),
        f"{path} has a custom features extractor. {_CUSTOM_CODE_HELP}",
    )
    prefixes, _ = _ACTORS[algorithm]
    actor = {k: a for prefix in prefixes for k, a in weights.items() if k.startswith(prefix)}
    for key in weights:
        is_standard = key in actor or _TRAINING_KEY.match(key)
        ensure(is_standard, f"{path} has the nonstandard tensor {key}. {_CUSTOM_CODE_HELP}")
    return actor


def _get_activation(algorithm: str, policy_kwargs: dict, path: Path) -> Activation:
    _, default = _ACTORS[algorithm]
    function = str(policy_kwargs.get("activation_fn", f"<class 'torch.nn.{default}'>"))
    class_name = function.removesuffix("'>").rpartition(".")[2]
    ensure(
        function.startswith("<class 'torch.nn.") and class_name in _ACTIVATIONS,
        f"{path} uses the activation {function:.80}. distill supports {', '.join(_ACTIVATIONS)}.",
    )
    return _ACTIVATIONS[class_name]


def _get_output(algorithm: str, data: dict, policy_kwargs: dict, path: Path) -> Output:
    if algorithm in ("sac", "tqc", "td3"):
        return "tanh"
    policy_class = getattr(_unpickle_field(data, "policy_class", path), "qualified_name", "")
    if not policy_kwargs.get("squash_output", algorithm == "ars" and "Linear" not in policy_class):
        return "clip"
    # In an actor-critic policy, only gSDE's distribution applies the tanh.
    return "rescale" if algorithm == "common" and not data.get("use_sde") else "tanh"


def _read_archive(request: ImportRequest) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the zip's `data` and the weights of its policy."""
    path, is_zip = request.path, request.content.startswith(b"PK")
    ensure(is_zip, f"{path} is a Stable-Baselines 2 file, which distill cannot read.")
    archive = torch_files.open_zip(request.content, path)
    # Zipping an unpacked agent again puts its files in a directory.
    members = {Path(member).name: member for member in archive.namelist()}
    if "policy.pth" not in members:
        is_sb2 = "parameter_list" in members or "parameters" in members
        kind = "a Stable-Baselines 2 (TensorFlow) agent" if is_sb2 else "a zip without a policy.pth"
        raise DistillError(f"{path} is {kind}. distill reads Stable-Baselines3 agents.")
    data = files.parse_json(torch_files.read_member(archive, members["data"]), f"data in {path}")
    state = torch_files.load_tensors(torch_files.read_member(archive, members["policy.pth"]), path)
    return data, torch_files.convert_tensors(state, path)


def matches_file(request: ImportRequest) -> bool:
    """Also match Stable-Baselines 2 pickles, so that the error names their format."""
    if (content := request.content).startswith(b"PK"):
        return not torch_files.is_torch_zip(content, request.path)
    return content.startswith(b"\x80") and b"stable_baselines." in content[:100_000]


def load_agent(request: ImportRequest) -> ImportedAgent:
    """Return the deterministic policy."""
    path, task, options = request.path, request.task, request.options
    if options.activation or options.output or options.network:
        raise DistillError(f"{path} defines its network: omit --activation, --output, --network.")
    data, weights = _read_archive(request)
    algorithm, policy_kwargs = _get_algorithm(data, path), data.get("policy_kwargs") or {}
    actor = _select_actor(weights, algorithm, policy_kwargs, path)
    is_normalized = zoo_config.check_config(request)
    layers = mlp.create_linear_layers(actor, path)
    mlp.check_input_size(layers[0].W.shape[0], task, path)
    for key in ("action_space", "observation_space", "_last_obs", "_last_original_obs"):
        data[key] = _unpickle_field(data, key, path)
    sb3_spaces.check_action_space(data["action_space"], request)
    record = vec_normalize.TrainingRecord(data, algorithm, request)
    is_expected = record.is_normalized if is_normalized is None else is_normalized
    normalize, statistics_path = vec_normalize.load_normalization(request, is_expected)
    layers[0] = sb3_spaces.adapt_first_layer(
        layers[0],
        data["observation_space"],
        request,
        scales_images=policy_kwargs.get("normalize_images", True),
        has_statistics=normalize is not None,
    )
    if algorithm == "qrdqn":  # the Q-values are the means of the quantiles
        count = int(read_array(data["action_space"], "n"))
        arrays = [stored.array for stored in layers[-1].trainable_arrays.values()]
        means = [array.reshape(*array.shape[:-1], -1, count).mean(-2) for array in arrays]
        layers[-1] = mlp.create_affine(*means)
    body = mlp.interleave_activations(layers, _get_activation(algorithm, policy_kwargs, path))
    # With gSDE, the mean's layer is in a Sequential, followed by a Hardtanh.
    if algorithm in ("sac", "tqc") and "actor.mu.0.weight" in weights:
        body.append(Activation("hardtanh", float(policy_kwargs.get("clip_mean", 2.0))))
    is_box = isinstance(task.action_space, Box)
    output = _get_output(algorithm, data, policy_kwargs, path) if is_box else "clip"
    policy = mlp.assemble_policy(body, output, normalize, task, path)
    if options.stats is None and normalize and statistics_path:
        config_path = zoo_config.find_config(request) if is_normalized else None
        is_same_run = config_path is not None and config_path.parent == statistics_path.parent
        record.check_statistics(normalize, statistics_path, is_same_run=is_same_run)
    elif options.stats is None and is_normalized is None:
        record.check_unnormalized(policy)
    return ImportedAgent(policy, statistics_path)
