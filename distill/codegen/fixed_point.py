"""Integer constants for a policy, chosen so that no int32 sum can overflow.

Each value is an int16 equal to the real value times a scale. Scales cover twice the largest
magnitude on the calibration observations, and larger values saturate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from distill.errors import ensure
from distill.policy.arrays import DenseArray, QuantizedMatrix, StoredArray
from distill.policy.layers import heads
from distill.policy.layers.base import NUMPY, Layer
from distill.policy.layers.dense import Activation, Eigen, WeightedLayer
from distill.policy.layers.preprocessing import Normalize, Select
from distill.policy.policy import Policy

INT16_MAX = 32767
# Values between layers have 13 bits, which leaves more bits of an int32 for the weights.
ACTIVATION_MAX = 8191
_HEADROOM = 2.0
# How a first layer with no normalization scales its inputs: with one shift for all, which needs
# the least code, with a shift for each, or with a shift and an offset for each.
InputScaling = Literal["shared", "separate", "centred"]


@dataclass(frozen=True)
class Requantization:
    """(x - offsets) * multipliers >> shifts, clipped to +-limits."""

    offsets: list[int] | None
    multipliers: list[int]
    shifts: list[int]
    limits: list[int]


@dataclass(frozen=True)
class FixedPointMatmul:
    """x @ weights >> shift. A packed weight is low + step * index."""

    weights: np.ndarray
    low: int
    step: int
    shift: int
    before: Requantization | None
    after: Requantization | None
    bias: list[int] | None
    K: list[int] | None
    K_shift: int
    output_shift: int


@dataclass(frozen=True)
class FixedPointClip:
    """Integer actions are computed with `fraction_bits` more bits, and rounded last."""

    fraction_bits: int
    low: list[int]
    high: list[int]
    centre: list[int] | None
    requantization: Requantization


@dataclass(frozen=True)
class FixedPointPlan:
    """`layers` holds each layer's constants by layer index. A shift is a scale's base-2 log."""

    observation_shifts: list[int]
    action_shifts: list[int]
    neutral: list[int]
    layers: dict[int, Requantization | FixedPointMatmul | FixedPointClip]


def supports_policy(policy: Policy) -> bool:
    return all(layer.supports_fixed_point for layer in policy.layers)


def check_supported(layers: Sequence[Layer]) -> None:
    for layer in layers:
        name = layer.function if isinstance(layer, Activation) else layer.kind
        message = f"The integer target has no {name} layer: use an eigen, linear or ReLU policy."
        ensure(layer.supports_fixed_point, message)


def _round_to_int16(values: np.ndarray | float) -> list[int]:
    return np.rint(values).clip(-INT16_MAX, INT16_MAX).astype(int).tolist()


def _compute_scale(*values: np.ndarray) -> float:
    return ACTIVATION_MAX / (_HEADROOM * max(abs(part).max() for part in values) or 1.0)


def _compute_shifts(magnitudes: np.ndarray) -> np.ndarray:
    return np.floor(np.log2(INT16_MAX / np.where(magnitudes > 0, magnitudes, 1.0))).clip(-30, 30)


def _create_requantization(
    factors: np.ndarray, offsets: np.ndarray | None = None, limits: ArrayLike = ACTIVATION_MAX
) -> Requantization:
    # A difference of two int16 values times a 14-bit multiplier fits an int32.
    shifts = np.floor(np.log2(16383 / np.maximum(abs(factors), 1e-30))).clip(0, 29)
    multipliers = (factors * 2**shifts).clip(-16383, 16383)
    arrays = multipliers, shifts, np.broadcast_to(limits, factors.shape)
    integer_offsets = None if offsets is None else _round_to_int16(offsets)
    return Requantization(integer_offsets, *map(_round_to_int16, arrays))


def _convert_weights(
    matrix: StoredArray, input_max: int, gain: float
) -> tuple[np.ndarray, int, int, float]:
    """Return integer weights, a packed matrix's low and step, and the weights' scale.

    The scale is about `gain` times a power of two, so that a shift then loses no range. From 5
    bits up, the step fits a byte, which an 8-bit processor multiplies in one instruction.
    """

    def compute_max_scale(values: np.ndarray, limit: float = np.inf) -> float:
        max_column_sum = (2**31 - 2**28) / input_max - len(values)
        limit = min(limit, max_column_sum / (abs(values).sum(axis=0).max() or 1))
        extremes = matrix.ends.array if isinstance(matrix, QuantizedMatrix) else values
        limit = min(limit, 16000 / (abs(extremes).max() or 1))
        return gain * 2 ** math.floor(math.log2(limit / gain))

    if not isinstance(matrix, QuantizedMatrix):
        scale = compute_max_scale(matrix.array)
        return np.rint(matrix.array * scale).astype(int), 0, 0, scale
    low, high = matrix.ends.values
    zero_index, indices = 2**matrix.bits - 2, matrix.indices.array
    step = (high - low) / (zero_index - 1)
    scale_limit = 255 / step if step and matrix.bits >= 5 else np.inf
    scale = compute_max_scale(np.where(indices == zero_index, 0, low + step * indices), scale_limit)
    if step * scale >= 1:
        # Choose an integer step at which `low` is nearly an integer too, or all weights are biased.
        scales = np.arange(math.floor(step * scale), 0, -1)[:8] / step
        scale = scales[np.argmin(abs(low * scales - np.rint(low * scales)) / scales)]
    else:
        is_constant = step * zero_index < 1e-3 * abs(low) or not step
        ensure(is_constant, f"A layer of shape {matrix.shape} is too wide for int32.")
    integer_low, integer_step = round(low * scale), round(step * scale)
    weights = np.where(indices == zero_index, 0, integer_low + integer_step * indices)
    return weights, integer_low, integer_step, scale


def _compute_right_shift(ratio: float) -> int:
    return int(np.clip(math.ceil(math.log2(ratio) - 1e-9), 0, 30))


def _convert_quadratic_term(layer: WeightedLayer, scale: float) -> tuple[list[int] | None, int]:
    """Return an eigen layer's K and its shift."""
    if not (isinstance(layer, Eigen) and layer.K):
        return None, 0
    factors = layer.K.array * 2**14 / scale
    shift = int(np.clip(_compute_shifts(abs(factors).max()), 0, 28))
    return _round_to_int16(factors * 2**shift), shift


def _create_matmul(
    layer: WeightedLayer,
    x: np.ndarray,
    outputs: np.ndarray,
    scales: np.ndarray,
    input_max: int,
    scaling: InputScaling,
) -> tuple[FixedPointMatmul, float]:
    """Return a weighted layer's constants and its output's scale."""
    matrix, bias, offsets = layer.matrix, layer.bias.array if layer.bias else None, None
    # K squares the product, so an offset cannot move from the input to the bias.
    if scaling == "centred" and "K" not in layer.trainable_arrays:
        offsets = np.rint((x.min(axis=0) + x.max(axis=0)) / 2 * scales)
        x = x - offsets / scales
        bias = offsets / scales @ matrix.array + (0 if bias is None else bias)
    sums = x @ matrix.array
    rows, columns = (getattr(matrix, side, None) for side in ("input_scale", "output_scale"))
    before, after, scale = None, None, float(scales[0])
    factors = rows.array if rows else None
    if scaling != "shared":
        is_used = matrix.array.any(axis=1)
        factors = np.where(is_used, 1.0 if factors is None else factors, 0.0)
        if isinstance(matrix, DenseArray):
            # Scale each input to its full range, and its row of weights by the inverse.
            magnitudes = np.maximum(abs(x).max(axis=0), 16 / scales)
            factors = factors / magnitudes
            matrix = DenseArray.from_array(matrix.array * magnitudes[:, None])
    if factors is not None:
        scale, input_max = _compute_scale(x * factors), ACTIVATION_MAX
        before = _create_requantization(factors * scale / scales, offsets)
    activations = [sums] if isinstance(layer, Eigen) else [sums, outputs]
    activations += [] if bias is None else [bias]
    sum_scale = output_scale = _compute_scale(*activations)
    column_factors = columns.array if columns and (columns.array != 1).any() else None
    if column_factors is not None:
        sum_scale = _compute_scale(sums / np.where(column_factors, column_factors, 1))
    gain = sum_scale / scale
    weights, low, step, weight_scale = _convert_weights(matrix, input_max, gain)
    shift = _compute_right_shift(weight_scale / gain)
    scale = scale * weight_scale / 2**shift
    if column_factors is not None:
        after, scale = _create_requantization(column_factors * output_scale / scale), output_scale
    integer_bias = None if bias is None else _round_to_int16(bias * scale)
    # Eigenvalues are int32, so K may take them far beyond the range of L.
    output_shift = _compute_right_shift(scale / _compute_scale(outputs))
    parts = before, after, integer_bias, *_convert_quadratic_term(layer, scale), output_shift
    return FixedPointMatmul(weights, low, step, shift, *parts), scale / 2**output_shift


def _create_clip(policy: Policy, scales: np.ndarray) -> tuple[FixedPointClip, np.ndarray]:
    """Return the constants of a Box head, and the actions' shifts."""
    rescale, clip = policy.head[0], policy.head[-1]
    assert isinstance(clip, heads.Clip)
    centre, radius = np.zeros(len(scales)), np.ones(len(scales))
    if isinstance(rescale, heads.Rescale):
        centre, radius = np.array(rescale.centre), np.array(rescale.radius)
    limit = abs(centre) + radius * ACTIVATION_MAX / scales
    low, high = (np.where(abs(b) < heads.UNBOUNDED, b, np.sign(b) * limit) for b in clip.bounds)
    magnitudes = np.maximum(abs(low), abs(high))
    shifts, fraction_bits = _compute_shifts(2 * magnitudes), 0
    if getattr(policy.action_space, "whole", False):
        ensure(magnitudes.max() <= 16383, f"Action {magnitudes.max():g} is too large for int16.")
        fraction_bits, shifts = max(int(shifts.min()), 1), np.zeros_like(shifts)
    action_scales = 2.0 ** (shifts + fraction_bits)
    minimum = _round_to_int16(np.ceil(low * action_scales))
    maximum = _round_to_int16(np.floor(high * action_scales))
    integer_centre = _round_to_int16(centre * action_scales) if centre.any() else None
    requantization = _create_requantization(radius * action_scales / scales, limits=INT16_MAX)
    return FixedPointClip(fraction_bits, minimum, maximum, integer_centre, requantization), shifts


def create_plan(policy: Policy, observations: np.ndarray, scaling: InputScaling) -> FixedPointPlan:
    """Choose every scale from flattened calibration observations."""
    check_supported(policy.layers)
    if policy.table:  # its inputs are 0 or 1, and it has no arithmetic
        action = heads.compute_neutral_action(policy.action_space).tolist()
        return FixedPointPlan([0] * policy.widths[0], [0], action, {})
    first = next(layer for layer in policy.layers if not isinstance(layer, Select))
    magnitudes = abs(observations).max(axis=0)
    used = list(policy.layers[0].keep) if isinstance(policy.layers[0], Select) else slice(None)
    if isinstance(first, Normalize) and first.mean:
        magnitudes[used] = np.maximum(magnitudes[used], abs(first.mean.array))
    matrix = first.matrix if isinstance(first, WeightedLayer) else None
    if scaling == "shared" and matrix and not getattr(matrix, "input_scale", None):
        magnitudes[:] = magnitudes[used].max()
    observation_shifts = _compute_shifts(_HEADROOM * magnitudes)
    x, scales, input_max = observations, 2.0**observation_shifts, INT16_MAX
    layers: dict[int, Requantization | FixedPointMatmul | FixedPointClip] = {}
    action_shifts = np.zeros(policy.widths[-1])
    neutral = heads.compute_neutral_action(policy.action_space)
    # Outputs beyond this magnitude all give the same action, so they may saturate.
    output_limit = np.abs(heads.get_output_limits(policy.head) or np.inf).max()
    for index, layer in enumerate(policy.layers):
        y = layer.forward(x, {name: a.array for name, a in layer.trainable_arrays.items()}, NUMPY)
        if isinstance(layer, Select):
            scales = scales[list(layer.keep)]
        elif isinstance(layer, Normalize):
            scale = _compute_scale(y)
            offsets = layer.mean.array * scales if layer.mean else None
            limits = np.minimum(layer.clip.array * scale if layer.clip else np.inf, ACTIVATION_MAX)
            factors = layer.scale.array * scale / scales
            layers[index] = _create_requantization(factors, offsets, limits)
            scales, input_max = np.full(len(scales), scale), ACTIVATION_MAX
        elif isinstance(layer, WeightedLayer):
            limit = output_limit if policy.layers[index + 1].stage == "head" else np.inf
            outputs, mode = y.clip(-limit, limit), scaling if layer is first else "shared"
            layers[index], scale = _create_matmul(layer, x, outputs, scales, input_max, mode)
            scales, input_max = np.full(y.shape[1], scale), ACTIVATION_MAX
        elif isinstance(layer, heads.Clip):
            clip, action_shifts = _create_clip(policy, scales)
            layers[index] = clip
            if not clip.fraction_bits:
                neutral = (neutral * 2.0**action_shifts).clip(clip.low, clip.high)
        x = y
    shifts = _round_to_int16(observation_shifts), _round_to_int16(action_shifts)
    return FixedPointPlan(*shifts, _round_to_int16(neutral), layers)
