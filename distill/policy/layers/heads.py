"""Layers that convert a policy's outputs to an action. Their constants come from its space."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from distill.policy.layers.base import Array, Arrays, Backend, Layer
from distill.policy.spaces import ActionSpace, Box, Discrete, MultiDiscrete

# A bound of this magnitude or more, such as float32's maximum, is treated as infinite.
UNBOUNDED = 1e9


class Rescale(Layer, frozen=True, tag="rescale"):
    """Map [-1, 1] to centre +- radius."""

    stage = "head"
    supports_fixed_point = True

    centre: tuple[float, ...]
    radius: tuple[float, ...]

    @cached_property
    def _arrays(self) -> np.ndarray:
        return np.array([self.centre, self.radius])

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        return self._arrays[0] + self._arrays[1] * x


class Clip(Layer, frozen=True, tag="clip"):
    """Clip each value to its bounds; None is unbounded. NaN gives the lower bound."""

    stage = "head"
    supports_fixed_point = True

    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        return low, np.array([np.inf if bound is None else bound for bound in self.high])

    @property
    def limits(self) -> bool:
        return any(bound is not None for bound in self.low + self.high)

    @property
    def uniform(self) -> bool:
        return len(set(self.low)) == len(set(self.high)) == 1

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        return np.fmin(np.fmax(x, self.bounds[0]), self.bounds[1])


class Argmax(Layer, frozen=True, tag="argmax"):
    """For each group of outputs, its start plus the index of the first maximum."""

    stage = "head"
    supports_fixed_point = True

    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    @cached_property
    def groups(self) -> list[slice]:
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]

    def get_output_size(self, input_size: int) -> int:
        return len(self.sizes)

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        return np.stack([x[..., group].argmax(axis=-1) for group in self.groups], -1) + self.starts


class Threshold(Layer, frozen=True, tag="threshold"):
    """1 where the output is above zero, else 0."""

    stage = "head"
    supports_fixed_point = True

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        return (x > 0).astype(np.int64)


Head = Rescale | Clip | Argmax | Threshold


def create_head(space: ActionSpace, *, rescale: bool = True) -> tuple[Head, ...]:
    """Return the head for a space. With `rescale`, outputs in [-1, 1] span a Box's bounds."""
    if isinstance(space, Discrete):
        return (Argmax((space.n,), (space.start,)),)
    if isinstance(space, MultiDiscrete):
        return (Argmax(space.nvec, space.start),)
    if not isinstance(space, Box):
        return (Threshold(),)
    clip = Clip(space.low, space.high)
    low, high = (np.where(abs(side) < UNBOUNDED, side, np.nan) for side in clip.bounds)
    # A range that is open on one side is measured in units of 1 from its closed side.
    low = np.where(np.isnan(low), np.nan_to_num(high, nan=1.0) - 2, low)
    high = np.where(np.isnan(high), low + 2, high)
    if not rescale or ((low == -1).all() and (high == 1).all()):
        return (clip,)
    return Rescale(tuple(((low + high) / 2).tolist()), tuple(((high - low) / 2).tolist())), clip


def compute_neutral_action(space: ActionSpace) -> np.ndarray:
    """Return the valid action nearest to zero, as a row that `space.to_action` takes."""
    head = create_head(space)[-1]
    if isinstance(head, Argmax):
        return np.clip(0, head.starts, np.add(head.starts, head.sizes) - 1)
    if isinstance(head, Clip):
        row = np.clip(0, *head.bounds)
        return np.rint(row) if getattr(space, "whole", False) else row
    return np.zeros(space.size, np.int64)


def compute_logit_margins(head: Argmax | Threshold, outputs: np.ndarray) -> np.ndarray:
    """Return the difference between the two largest logits of each discrete action."""
    if isinstance(head, Threshold):
        return abs(outputs)
    return np.array([np.ptp(np.sort(outputs[:, group])[:, -2:], axis=1) for group in head.groups])


def convert_to_output_units(head: Sequence[Layer], actions: np.ndarray) -> np.ndarray:
    """Return the outputs that a Box head maps to these actions."""
    if not isinstance(head[0], Rescale):
        return actions
    return (actions - head[0].centre) / np.maximum(head[0].radius, 1e-12)


def get_output_limits(head: Sequence[Layer]) -> list[np.ndarray]:
    """Return the outputs below and above which a Box action saturates, or none for other heads."""
    bounds = head[-1].bounds if isinstance(head[-1], Clip) else ()
    return [convert_to_output_units(head, bound) for bound in bounds]
