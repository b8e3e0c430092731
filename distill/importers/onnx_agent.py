"""An ONNX model as a teacher, and as a policy that is checked against ONNX Runtime."""

from typing import Any

import msgspec
import numpy as np

from distill.errors import DistillError, ensure
from distill.importers import equivalence, mlp, onnx_model, vec_normalize, zoo_config
from distill.importers.interface import OUTPUT_HELP, ImportedAgent, ImportRequest, Output
from distill.importers.onnx_graph import Clamp, Graph, Linear, NotAPerceptronError, Scale, Step
from distill.importers.onnx_runtime import OnnxRunner, OnnxTeacher
from distill.policy.arrays import DenseArray
from distill.policy.layers.dense import Activation
from distill.policy.layers.heads import UNBOUNDED, Clip, Rescale, create_head
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import MAX_LAYERS, Policy
from distill.policy.schema import MAX_NUMBERS
from distill.policy.spaces import Box


def matches_file(request: ImportRequest) -> bool:
    # A model's first field is its IR version.
    return request.path.suffix.lower() == ".onnx" or request.content.startswith(b"\x08")


def load_agent(request: ImportRequest) -> ImportedAgent:
    model = onnx_model.extract_action(onnx_model.load_model(request), request)
    # One run reports inputs that the task cannot supply, for both imports and teachers.
    OnnxRunner(model.SerializeToString(), request.task, request.path).compute_outputs()
    is_normalized = onnx_model.normalizes_inputs(model)
    is_configured = zoo_config.check_config(request)
    is_expected = None if is_normalized else is_configured
    normalize, path = vec_normalize.load_normalization(request, is_expected)
    if is_normalized and normalize:
        raise DistillError(f"Both {request.path} and {path} normalize the inputs: pass --no-stats.")
    try:
        return ImportedAgent(_create_policy(model, normalize, request), path)
    except NotAPerceptronError:
        if request.requires_policy:
            raise
    teacher = _create_teacher(model, normalize, _get_output(request), request)
    identity = msgspec.msgpack.encode((teacher.model, normalize, teacher.output))
    return ImportedAgent(teacher, path, len(teacher.model), identity)


def _get_output(request: ImportRequest) -> Output:
    """An ONNX model includes its activations, so only the scale of its actions is ambiguous."""
    if not isinstance(space := request.task.action_space, Box):
        return "clip"
    ensure(
        request.options.output or len(create_head(space)) == 1,
        f"{request.path} does not specify how its outputs map to the bounds {space}: pass "
        f"{OUTPUT_HELP}. Stable-Baselines3's PPO and A2C clip; its SAC and TD3 rescale.",
    )
    return request.options.output or "clip"


def _create_teacher(
    model: Any, normalize: Normalize | None, output: Output, request: ImportRequest
) -> OnnxTeacher:
    content, threshold = model.SerializeToString(), onnx_model.find_threshold(model, request)
    return OnnxTeacher(content, request.task, request.path, normalize, output, threshold)


def _create_policy(model: Any, normalize: Normalize | None, request: ImportRequest) -> Policy:
    """Return the equivalent policy, or raise `NotAPerceptronError`."""
    steps, head = Graph(model, request).translate_steps(), create_head(request.task.action_space)
    if isinstance(clip := head[-1], Clip) and request.options.output in (None, "clip"):
        while steps and _is_redundant_clamp(steps[-1], clip):
            steps.pop()
    is_rescaled = isinstance(head[0], Rescale) and _remove_rescaling(steps, head[0])
    output = "clip" if is_rescaled else _get_output(request)
    teacher = _create_teacher(model, normalize, output, request)
    normalize, body = _create_layers(steps, normalize, request)
    output = "rescale" if is_rescaled else output
    policy = mlp.assemble_policy(body, output, normalize, request.task, request.path)

    visited = equivalence.sample_observations(teacher, request.task)
    noise = np.random.default_rng(0).normal(size=(300, visited.shape[1]))
    probes = (visited.mean(axis=0) + 3 * visited.std(axis=0) * noise).astype(np.float32)
    for observations in (visited, probes.astype(np.float64)):
        expected = teacher.predict(observations, {}).actions
        if not equivalence.matches_actions(policy, observations, expected):
            raise NotAPerceptronError(request.path, "its translation returns different actions")
    return policy


def _create_layers(
    steps: list[Step], normalize: Normalize | None, request: ImportRequest
) -> tuple[Normalize | None, list[Any]]:
    """Fold each `Scale` into an adjacent matrix, and express each `Clamp` as an activation."""
    size = request.task.observation_space.size
    layers: list[Linear | Activation] = []
    gain, offset = np.ones(size), np.zeros(size)

    def flush_scale() -> None:
        if layers and isinstance(last := layers[-1], Linear):
            layers[-1] = Linear(last.matrix * gain, last.bias * gain + offset)
        elif not layers or (gain != 1).any() or offset.any():
            layers.append(Linear(np.diag(gain), offset))

    for step in (part for entry in steps for part in _expand_clamp(entry, request.path)):
        if isinstance(step, Scale):
            gain, offset = gain * step.gain, offset * step.gain + step.offset
            continue
        if isinstance(step, Linear):
            layers.append(Linear(gain[:, None] * step.matrix, offset @ step.matrix + step.bias))
            size = len(step.bias)
        elif step.function == "hardtanh" and not (layers or normalize) and gain.all():
            normalize = mlp.create_normalize(-offset / gain, gain, [step.parameter])
        else:
            flush_scale()
            layers.append(step)
        gain, offset = np.ones(size), np.zeros(size)
    flush_scale()
    sizes = [layer.matrix.size for layer in layers if isinstance(layer, Linear)]
    # The normalization, a final tanh and the head take up to four more layers.
    if len(layers) > MAX_LAYERS - 4 or max(sizes) > MAX_NUMBERS:
        raise NotAPerceptronError(request.path, "it exceeds the size limits of a policy file")
    return normalize, [item.to_affine() if isinstance(item, Linear) else item for item in layers]


def _is_redundant_clamp(step: Step, clip: Clip) -> bool:
    low, high = clip.bounds
    return isinstance(step, Clamp) and bool(((step.low <= low) & (step.high >= high)).all())


def _remove_rescaling(steps: list[Step], head: Rescale) -> bool:
    """Delete the final scaling from `steps` if it equals `head`, and return whether it did."""
    gain, offset, index = 1.0, 0.0, len(steps)
    while index and isinstance(step := steps[index - 1], Scale):
        gain, offset, index = gain * step.gain, offset + gain * step.offset, index - 1
        errors = np.abs(np.subtract(gain, head.radius)) + np.abs(np.subtract(offset, head.centre))
        if (errors <= 1e-6 * np.array(head.radius)).all():
            del steps[index:]
            return True
    return False


def _expand_clamp(step: Step, name: object) -> list[Linear | Scale | Activation]:
    if not isinstance(step, Clamp):
        return [step]
    low, high = np.asarray(step.low), np.asarray(step.high)
    has_low, has_high = low > -UNBOUNDED, high < UNBOUNDED
    if has_low.any() != has_low.all() or has_high.any() != has_high.all():
        raise NotAPerceptronError(name, "it clamps only some elements of a vector")
    if has_low.all() and has_high.all():  # only Clip has both bounds, and they are scalars
        center, radius = (low + high) / 2, DenseArray.from_array([(high - low) / 2]).values[0]
        return [Scale(1.0, -center), Activation("hardtanh", radius), Scale(1.0, center)]
    if has_low.all():
        return [Scale(1.0, -low), Activation("relu"), Scale(1.0, low)]
    return [Scale(-1.0, high), Activation("relu"), Scale(-1.0, high)] if has_high.all() else []
