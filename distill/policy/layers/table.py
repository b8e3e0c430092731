"""The lookup table: one packed action index for each state of a discrete observation space."""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from distill.errors import ensure
from distill.policy import spaces
from distill.policy.arrays import PackedIntegers
from distill.policy.layers.base import Array, Arrays, Backend, Layer

# A state index fits C's smallest int, and an action index fits a byte.
MAX_TABLE_STATES = 32_768
MAX_TABLE_ACTIONS = 256


class Component(NamedTuple):
    """The inputs `start:stop` encode one of `size` values: one-hot, or as a single binary input."""

    start: int
    stop: int
    size: int

    @property
    def is_binary(self) -> bool:
        return self.stop - self.start == 1


def get_component_widths(space: spaces.Space) -> tuple[int, ...] | None:
    """Return each component's number of flattened inputs, or None unless all are discrete."""
    match space:
        case spaces.Discrete():
            return (space.n,)
        case spaces.MultiDiscrete():
            return space.nvec
        case spaces.MultiBinary():
            return (1,) * space.size
        case spaces.Tuple() | spaces.Dict():
            parts = list(filter(None, map(get_component_widths, space.parts)))
            return sum(parts, ()) if len(parts) == len(space.parts) else None
    return None


def count_states(widths: tuple[int, ...]) -> int:
    return math.prod(max(width, 2) for width in widths)


def explain_table_mismatch(
    observation_space: spaces.Space, action_space: spaces.Space, max_states: int = MAX_TABLE_STATES
) -> str | None:
    """Return why a table cannot map these observations to these actions, or None if it can."""
    widths = get_component_widths(observation_space)
    if widths is None:
        return (
            "A table needs Discrete, MultiDiscrete or MultiBinary observations, or a Tuple or Dict "
            f"of them, got {observation_space}."
        )
    if count_states(widths) > max_states:
        return f"A table holds up to {max_states:,} states, and the observation space has more."
    if not isinstance(action_space, spaces.Discrete) or action_space.n > MAX_TABLE_ACTIONS:
        return f"A table needs up to {MAX_TABLE_ACTIONS} Discrete actions, got {action_space}."
    return None


def _pack_actions(actions: np.ndarray, action_count: int) -> PackedIntegers:
    return PackedIntegers.from_array(actions, max(1, (action_count - 1).bit_length()))


class Table(Layer, frozen=True, tag="table"):
    """Output the one-hot encoding of `actions[state]`.

    `widths` has the inputs of each component of the observation. The state is the components'
    row-major index, so the last component varies fastest.
    """

    stage = "trainable"
    family = "table"
    supports_fixed_point = True
    format_version = 2

    widths: tuple[int, ...]
    action_count: int
    actions: PackedIntegers

    @classmethod
    def from_spaces(cls, observation_space: spaces.Space, action_space: spaces.Space) -> Self:
        """Return a table that selects the first action in every state."""
        mismatch = explain_table_mismatch(observation_space, action_space)
        ensure(not mismatch, f"{mismatch} Use --model eigen.")
        widths, count = get_component_widths(observation_space) or (), action_space.size
        return cls(widths, count, _pack_actions(np.zeros(count_states(widths)), count))

    def with_actions(self, actions: np.ndarray) -> Self:
        return type(self)(self.widths, self.action_count, _pack_actions(actions, self.action_count))

    @property
    def state_count(self) -> int:
        return count_states(self.widths)

    @cached_property
    def components(self) -> list[Component]:
        pairs = zip(np.cumsum(self.widths).tolist(), self.widths, strict=True)
        return [Component(stop - width, stop, max(width, 2)) for stop, width in pairs]

    def check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        """Raise DistillError unless every field is valid for these spaces."""
        mismatch = explain_table_mismatch(observation_space, action_space)
        ensure(not mismatch, str(mismatch))
        expected = self.from_spaces(observation_space, action_space)
        for name, value, expected_value in (
            ("widths", self.widths, expected.widths),
            ("action_count", self.action_count, expected.action_count),
            ("shape", self.actions.shape, expected.actions.shape),
            ("bits", self.actions.bits, expected.actions.bits),
        ):
            ensure(
                value == expected_value,
                f"The table's {name} must be {expected_value}, got {value}.",
            )
        index, count = self.actions.array.max(), self.action_count
        ensure(index < count, f"The table has action index {index}, for {count} actions.")

    def get_output_size(self, input_size: int) -> int:
        return self.action_count

    def compute_states(self, x: np.ndarray) -> np.ndarray:
        """Return the state index of each flattened observation."""
        states = np.zeros(x.shape[:-1], np.int64)
        for part in self.components:
            inputs = x[..., part.start : part.stop]
            states = states * part.size + (
                inputs[..., 0] > 0 if part.is_binary else inputs.argmax(axis=-1)
            )
        return states

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        actions = self.actions.array[self.compute_states(x)]
        return (actions[..., None] == np.arange(self.action_count)).astype(np.float64)
