"""Gymnasium's spaces as plain data. `size` is the length of the flattened vector."""

import math
from typing import Any, Literal, cast

import numpy as np
from gymnasium import spaces

from distill.errors import DistillError, ensure
from distill.policy.arrays import to_float32_literals
from distill.policy.schema import MAX_INPUTS, Record

MAX_DEPTH = 8
Dtype = Literal[
    "bool", "float16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


def _check_shape(shape: tuple[int, ...]) -> None:
    ensure(len(shape) <= 8 and all(n >= 1 for n in shape), f"A space cannot have shape {shape}.")


def _check_choices(sizes: tuple[int, ...], starts: tuple[int, ...]) -> None:
    size, start = min(sizes), max(starts, key=abs)
    ensure(size >= 1 and abs(start) < 2**30, f"Discrete n={size}, start={start} is out of range.")


class _ArraySpace(Record, frozen=True):
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        _check_shape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Box(_ArraySpace, frozen=True, tag="box"):
    """Bounds are stored for actions only, where None is unbounded."""

    dtype: Dtype
    low: tuple[float | None, ...] = ()
    high: tuple[float | None, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        ensure(len(self.low) == len(self.high) in (0, self.size), f"Box needs {self.size} bounds.")
        for pair in zip(self.low, self.high, strict=True):
            bounds = [bound for bound in pair if bound is not None]
            ensure(np.isfinite(bounds).all() and bounds == sorted(bounds), f"Invalid Box {pair}.")

    @property
    def whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    def to_gymnasium(self) -> spaces.Space:
        return spaces.Box(0, 1, self.shape, np.dtype(self.dtype).type)

    def to_action(self, row: np.ndarray) -> np.ndarray:
        return (np.rint(row) if self.whole else row).astype(self.dtype).reshape(self.shape)

    def __str__(self) -> str:
        if not self.low:
            return f"Box{self.shape}"
        low, high = (side[0] if len(set(side)) == 1 else side for side in (self.low, self.high))
        return f"Box({low}, {high}, {self.shape}, {self.dtype})"


class Discrete(Record, frozen=True, tag="discrete"):
    n: int
    start: int = 0

    def __post_init__(self) -> None:
        _check_choices((self.n,), (self.start,))

    @property
    def size(self) -> int:
        return self.n

    def to_gymnasium(self) -> spaces.Space:
        return spaces.Discrete(self.n, start=self.start)

    def to_action(self, row: np.ndarray) -> int:
        return int(row[0])


class MultiDiscrete(_ArraySpace, frozen=True, tag="multidiscrete"):
    nvec: tuple[int, ...]
    start: tuple[int, ...]
    dtype: Dtype = "int64"

    def __post_init__(self) -> None:
        super().__post_init__()
        size = math.prod(self.shape)
        ensure(len(self.nvec) == len(self.start) == size, f"nvec and start need {size} values.")
        _check_choices(self.nvec, self.start)

    @property
    def size(self) -> int:
        return sum(self.nvec)

    def to_gymnasium(self) -> spaces.Space:
        nvec, start = (np.reshape(part, self.shape) for part in (self.nvec, self.start))
        return spaces.MultiDiscrete(nvec, start=start)

    def to_action(self, row: np.ndarray) -> np.ndarray:
        return row.astype(self.dtype).reshape(self.shape)


class MultiBinary(_ArraySpace, frozen=True, tag="multibinary"):
    def to_gymnasium(self) -> spaces.Space:
        return spaces.MultiBinary(self.shape)

    def to_action(self, row: np.ndarray) -> np.ndarray:
        return row.astype(np.int8).reshape(self.shape)


class Text(Record, frozen=True, tag="text"):
    size: int
    characters: str

    def __post_init__(self) -> None:
        _check_shape((self.size,))

    def to_gymnasium(self) -> spaces.Space:
        return spaces.Text(self.size, min_length=0, charset=self.characters)


class Group(Record, frozen=True):
    """A space made of other spaces."""

    parts: tuple[Space, ...]

    def __post_init__(self) -> None:
        ensure(self.parts, "A space has no parts.")
        ensure(self.depth <= MAX_DEPTH, f"Spaces are nested more than {MAX_DEPTH} deep.")

    @property
    def depth(self) -> int:
        return 1 + max(part.depth if isinstance(part, Group) else 0 for part in self.parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


class Tuple(Group, frozen=True, tag="tuple"):
    @property
    def keys(self) -> range:
        return range(len(self.parts))

    def to_gymnasium(self) -> spaces.Space:
        return spaces.Tuple([part.to_gymnasium() for part in self.parts])

    def __str__(self) -> str:
        return f"Tuple({', '.join(map(str, self.parts))})"


class Dict(Group, frozen=True, tag="dict"):
    keys: tuple[str | int, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.parts)
        ensure(len(set(self.keys)) == len(self.keys) == count, f"Dict needs {count} distinct keys.")

    def to_gymnasium(self) -> spaces.Space:
        # A list of pairs keeps its order, where a dict would be sorted.
        pairs: Any = [(k, p.to_gymnasium()) for k, p in zip(self.keys, self.parts, strict=True)]
        return spaces.Dict(pairs)

    def __str__(self) -> str:
        pairs = (f"{key!r}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
        return f"Dict({', '.join(pairs)})"


class OneOf(Group, frozen=True, tag="oneof"):
    @property
    def size(self) -> int:
        return 1 + max(part.size for part in self.parts)

    def to_gymnasium(self) -> spaces.Space:
        return spaces.OneOf([part.to_gymnasium() for part in self.parts])


ActionSpace = Box | Discrete | MultiDiscrete | MultiBinary
Space = Box | Discrete | MultiDiscrete | MultiBinary | Text | Tuple | Dict | OneOf


def flatten_observation(space: Space, observation: Any) -> np.ndarray:
    """As `gymnasium.spaces.flatten`, but checked, and in float64 so that NaN is kept."""
    if isinstance(space, Dict | Tuple):
        parts = (observation[key] for key in space.keys)
        return np.concatenate(list(map(flatten_observation, space.parts, parts, strict=True)))
    if isinstance(space, Discrete | MultiDiscrete):
        values, starts = np.ravel(observation), np.ravel(space.start)
        sizes = np.ravel(space.nvec if isinstance(space, MultiDiscrete) else space.n)
        one_hots = [np.arange(n) + s == v for n, s, v in zip(sizes, starts, values, strict=False)]
        if len(values) != len(sizes) or not all(map(np.any, one_hots)):
            raise DistillError(f"The observation {observation} is not in {space}.")
        return np.concatenate(one_hots, dtype=np.float64)
    if isinstance(space, Text | OneOf):
        observation = spaces.flatten(space.to_gymnasium(), observation)
    row = np.asarray(observation, np.float64).ravel()
    if len(row) != space.size:
        raise DistillError(f"The observation has {len(row)} numbers, expected {space.size}.")
    return row


def convert_observation_space(space: spaces.Space) -> Space:
    converted = _convert_space(space)
    ensure(
        converted.size <= MAX_INPUTS,
        f"The observation has {converted.size:,} numbers, and the limit is {MAX_INPUTS:,}. "
        "Wrap the environment to reduce its size.",
    )
    return converted


def convert_action_space(space: spaces.Space) -> ActionSpace:
    if isinstance(space, spaces.Box):
        convert = to_float32_literals if space.dtype == np.float32 else np.asarray
        low, high = (
            tuple(float(bound) if np.isfinite(bound) else None for bound in convert(side).ravel())
            for side in (space.low, space.high)
        )
        return Box(*_get_shape_and_dtype(space), low, high)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return cast(ActionSpace, _convert_space(space))
    raise DistillError(
        f"{type(space).__name__} actions are not supported: use Box, Discrete, MultiDiscrete or "
        "MultiBinary, through an ActionWrapper if necessary."
    )


def _get_shape_and_dtype(space: spaces.Space) -> tuple[tuple[int, ...], Any]:
    return tuple(map(int, space.shape or ())), np.dtype(space.dtype).name


def _convert_space(space: spaces.Space) -> Space:
    match space:
        case spaces.Box():
            shape, dtype = _get_shape_and_dtype(space)
            is_image = len(shape) >= (2 if dtype == "uint8" else 3) and math.prod(shape) > 256
            ensure(
                not is_image,
                f"The observation is an image of shape {space.shape}, and distill needs a vector. "
                "Use the task's state version, or wrap it with a feature extractor.",
            )
            return Box(shape, dtype)
        case spaces.Discrete():
            return Discrete(int(space.n), int(space.start))
        case spaces.MultiDiscrete():
            nvec, start = (tuple(part.ravel().tolist()) for part in (space.nvec, space.start))
            shape, dtype = _get_shape_and_dtype(space)
            return MultiDiscrete(shape, nvec, start, dtype)
        case spaces.MultiBinary():
            return MultiBinary(_get_shape_and_dtype(space)[0])
        case spaces.Text():
            return Text(space.max_length, "".join(space.character_list))
        case spaces.Tuple():
            return Tuple(tuple(map(_convert_space, space.spaces)))
        case spaces.OneOf():
            return OneOf(tuple(map(_convert_space, space.spaces)))
        case spaces.Dict() if all(isinstance(key, str | int) for key in space.spaces):
            return Dict(tuple(map(_convert_space, space.spaces.values())), tuple(space.spaces))
    raise DistillError(f"A {type(space).__name__} observation cannot be flattened to a vector.")
