"""Preprocessing layers that select and scale the inputs."""

import math
from functools import cached_property

import numpy as np

from distill.errors import ensure
from distill.policy.arrays import DenseArray
from distill.policy.layers.base import Array, Arrays, Backend, Layer

# Order-0 splines are half open, so the unit interval ends just below 1, in float32 too.
UNIT_INTERVAL_MAX = 1 - 2**-20


class Select(Layer, frozen=True, tag="select"):
    """Select the inputs at the indices `keep`. Its size is that of a bit mask."""

    stage = "preprocessing"
    rank = 0
    result_name = "selected"
    supports_fixed_point = True

    inputs: int
    keep: tuple[int, ...]

    def get_output_size(self, input_size: int) -> int:
        ensure(input_size == self.inputs, f"inputs must be {input_size}, got {self.inputs}.")
        is_increasing = self.keep and list(self.keep) == sorted(set(self.keep))
        ensure(is_increasing, f"The selected inputs must be distinct and sorted, got {self.keep}.")
        for index in (self.keep[0], self.keep[-1]):
            ensure(0 <= index < input_size, f"There is no input {index} among {input_size}.")
        return len(self.keep)

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        return x.take(self.keep, axis=-1)

    @property
    def bytes(self) -> int:
        return math.ceil(self.inputs / 8)


class Normalize(Layer, frozen=True, tag="normalize"):
    """(x - mean) * scale, then clipped to +-clip: one limit for all inputs, or one for each."""

    stage = "preprocessing"
    rank = 2
    result_name = "scaled"
    supports_fixed_point = True

    scale: DenseArray
    mean: DenseArray | None = None
    clip: DenseArray | None = None

    def get_output_size(self, input_size: int) -> int:
        shapes = {array.shape for array in (self.scale, self.mean) if array}
        ensure(shapes == {(input_size,)}, f"scale and mean need {input_size} values, got {shapes}.")
        if self.clip:
            is_valid = self.clip.shape in ((1,), (input_size,)) and self.clip.array.min() > 0
            ensure(is_valid, f"clip must have 1 or {input_size} values, all positive.")
        return input_size

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        x = (x - self.mean.array if self.mean else x) * self.scale.array
        return x.clip(-self.clip.array, self.clip.array) if self.clip else x


class Angles(Layer, frozen=True, tag="angles"):
    """Replace (cosine, sine) pairs of inputs by their angles, which come first."""

    stage = "preprocessing"
    rank = 1
    result_name = "state"

    cosines: tuple[int, ...]
    sines: tuple[int, ...]

    def others(self, input_size: int) -> list[int]:
        """Return the indices of the inputs that belong to no angle. Templates call this name."""
        return [i for i in range(input_size) if i not in self.cosines + self.sines]

    def get_output_size(self, input_size: int) -> int:
        count = len(self.cosines)
        ensure(
            count == len(self.sines) > 0 and len(self.others(input_size)) == input_size - 2 * count,
            f"Each angle needs its own cosine and sine among the {input_size} inputs.",
        )
        return input_size - count

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        angles = np.arctan2(x.take(self.sines, axis=-1), x.take(self.cosines, axis=-1))
        return np.concatenate([angles, x[..., self.others(x.shape[-1])]], axis=-1)


class MinMaxScale(Layer, frozen=True, tag="unit"):
    """Map each input from [low, high] to [0, 1), and clip what lies outside.

    `chosen` lists the inputs whose bounds are not the environment's own, and so count in `bytes`.
    """

    stage = "preprocessing"
    rank = 3
    result_name = "unit"

    low: tuple[float, ...]
    high: tuple[float, ...]
    chosen: tuple[int, ...] = ()

    def get_output_size(self, input_size: int) -> int:
        ensure(len(self.low) == len(self.high) == input_size, f"Expected {input_size} bound pairs.")
        for low, high in zip(self.low, self.high, strict=True):
            ensure(-1e30 < low < high < 1e30, f"Bounds must be finite and ascending: {low}, {high}")
        for index in self.chosen:
            ensure(0 <= index < input_size, f"chosen has index {index}, for {input_size} inputs.")
        return input_size

    @cached_property
    def _low_and_span(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.subtract(self.high, self.low)

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        low, span = self._low_and_span
        return ((x - low) / span).clip(0, UNIT_INTERVAL_MAX)

    @property
    def bytes(self) -> int:
        sides = [[side[i] for i in self.chosen] for side in (self.low, self.high)]
        return sum(DenseArray.from_exact_values(side).bytes for side in sides) if self.chosen else 0
