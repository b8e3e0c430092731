"""The action error of float32 and fixed-point arithmetic, measured without a compiler.

`simulate_fixed_point` repeats the integer templates' arithmetic, and a test checks that they match.
"""

from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from distill.codegen import fixed_point
from distill.codegen.fixed_point import ACTIVATION_MAX, INT16_MAX, FixedPointPlan, Requantization
from distill.policy.arrays import DenseArray
from distill.policy.layers.base import NUMPY, Layer
from distill.policy.layers.dense import Eigen, WeightedLayer
from distill.policy.layers.heads import UNBOUNDED, Argmax, Clip, Rescale
from distill.policy.layers.preprocessing import MinMaxScale, Normalize
from distill.policy.policy import Policy, apply_layers

# The limit of `compute_max_action_error` for an emitted file.
MAX_ACTION_ERROR = 0.02
_NEGLIGIBLE_ERROR = MAX_ACTION_ERROR / 4
# An offset of this many times an input's range uses 10 of float32's 24 bits.
_LARGE_OFFSET = 1000


def compute_max_action_error(
    policy: Policy, observations: np.ndarray, actions: np.ndarray
) -> float:
    """Return the largest error of an action component, against the policy's own actions.

    For a Box it is the mean absolute error in standard deviations, else the mismatch rate.
    """
    expected, head = policy.compute_actions(observations), policy.head[-1]
    if not isinstance(head, Clip):
        return float((actions != expected).mean(axis=0).max())
    if getattr(policy.action_space, "whole", False):
        expected, actions = np.rint(expected), np.rint(actions)
    # A nearly constant action is measured against its range instead.
    span = head.bounds[1] - head.bounds[0]
    span = np.where(span < UNBOUNDED, span, abs(expected).max(axis=0))
    normalizer = np.maximum(expected.std(axis=0), 0.01 * span + 1e-12)
    return float(np.nan_to_num(abs(actions - expected).mean(axis=0) / normalizer, nan=np.inf).max())


def choose_plan(policy: Policy, observations: np.ndarray) -> tuple[FixedPointPlan, float]:
    """Return the simplest fixed-point plan whose error is near the minimum, and that error."""
    candidates = []
    for scaling in get_args(fixed_point.InputScaling):
        plan = fixed_point.create_plan(policy, observations, scaling)
        actions = simulate_fixed_point(policy, plan, observations)
        candidates.append((plan, compute_max_action_error(policy, observations, actions)))
        if candidates[-1][1] <= _NEGLIGIBLE_ERROR:
            return candidates[-1]
    limit = min(error for _, error in candidates) + _NEGLIGIBLE_ERROR
    return next(candidate for candidate in candidates if candidate[1] <= limit)


def _shift_right(values: np.ndarray, bits: Any) -> np.ndarray:
    return (values + ((1 << np.array(bits)) >> 1)) >> bits


def _requantize(x: np.ndarray, spec: Requantization | None, *, clip: bool = True) -> np.ndarray:
    if spec is None:
        return x
    y = _shift_right((x - (spec.offsets or 0)) * spec.multipliers, spec.shifts)
    return y.clip(np.negative(spec.limits), spec.limits) if clip else y


def _apply_matmul(x: np.ndarray, matmul: fixed_point.FixedPointMatmul, layer: Layer) -> np.ndarray:
    # The sums fit an int32, so float64 holds them exactly, and multiplies faster.
    sums = (_requantize(x, matmul.before) @ matmul.weights.astype(float)).astype(np.int64)
    sums = _shift_right(sums, matmul.shift).clip(-ACTIVATION_MAX, ACTIVATION_MAX)
    L = _requantize(sums, matmul.after)
    y = L + (matmul.bias or 0)
    if isinstance(layer, Eigen):
        if matmul.K:
            y = y + _shift_right((4 * L * matmul.K >> 16) * L, matmul.K_shift)
        y = y.reshape(len(y), layer.neurons, -1)
        maximum, minimum = y.max(axis=2), y.min(axis=2)
        y = {"dc": maximum + minimum, "convex": maximum, "concave": minimum}[layer.form]
        y = _shift_right(y, matmul.output_shift)
    return y.clip(-ACTIVATION_MAX, ACTIVATION_MAX)


def simulate_fixed_point(
    policy: Policy, plan: FixedPointPlan, observations: np.ndarray
) -> np.ndarray:
    """Return the integer file's actions, in the environment's units."""
    x = np.rint(np.ldexp(observations, plan.observation_shifts)).clip(-INT16_MAX, INT16_MAX)
    x = x.astype(np.int64)
    for index, layer in enumerate(policy.layers):
        match plan.layers.get(index):
            case Requantization() as spec:
                x = _requantize(x, spec)
            case fixed_point.FixedPointMatmul() as matmul:
                x = _apply_matmul(x, matmul, layer)
            case fixed_point.FixedPointClip() as bounds:
                x = _requantize(x, bounds.requantization, clip=False) + (bounds.centre or 0)
                x = np.rint(x.clip(bounds.low, bounds.high) / 2**bounds.fraction_bits)
            case None if not isinstance(layer, Rescale):  # the clip includes the rescaling
                x = layer.forward(x, {}, NUMPY)
    return x.clip(-INT16_MAX, INT16_MAX) / 2.0 ** np.array(plan.action_shifts)


def _round_offsets(layer: Layer) -> Layer:
    """Return a preprocessing layer with its offsets rounded to float32."""

    def round_values(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(np.array(values, np.float32).tolist())

    if isinstance(layer, Normalize) and layer.mean:
        return replace(layer, mean=DenseArray(layer.mean.shape, round_values(layer.mean.values)))
    if isinstance(layer, MinMaxScale):
        return replace(layer, low=round_values(layer.low), high=round_values(layer.high))
    return layer


def simulate_float32(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Return the float C file's actions, apart from the order of its sums."""
    with np.errstate(all="ignore"):
        layers = [_round_offsets(layer) for layer in policy.preprocessing_layers]
        features = apply_layers(layers, observations.astype(np.float32)).astype(np.float32)
        parameters = {key: array.astype(np.float32) for key, array in policy.parameters.items()}
        outputs = policy.compute_body_outputs(features, parameters)
        return policy.select_actions(outputs).astype(np.float32)


def has_large_offsets(policy: Policy) -> bool:
    """Return whether the constants suggest catastrophic cancellation in float32."""
    ratios = []
    for layer, next_layer in zip(policy.layers, (*policy.layers[1:], None), strict=True):
        if isinstance(layer, Normalize) and layer.mean:
            # The scale need not be 1 / std, as the weights that follow can compensate.
            offsets = abs(layer.mean.array * layer.scale.array)
            ratios += [offsets, layer.mean.array / 10]
            if isinstance(next_layer, WeightedLayer):
                ratios.append(offsets @ abs(next_layer.matrix.array))
        elif isinstance(layer, MinMaxScale):
            ratios.append(layer.low / np.subtract(layer.high, layer.low))
        elif isinstance(layer, Rescale):
            ratios.append(layer.centre / np.where(layer.radius, layer.radius, np.inf))
        elif isinstance(layer, Argmax):
            ratios.append(np.divide(layer.starts, 2**10))
        elif isinstance(layer, WeightedLayer) and (bias := layer.bias):
            gain = abs(layer.matrix.array).sum(axis=0)
            ratios.append(bias.array / np.where(gain > 0, gain.clip(None, 1), 1))
    return any(abs(ratio).max() > _LARGE_OFFSET for ratio in ratios)
