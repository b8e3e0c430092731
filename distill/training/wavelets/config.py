"""The configuration of a basis, and its initial features."""

import itertools
import math
from typing import Literal, get_args

import msgspec

from distill.errors import ensure
from distill.policy.layers.basis import MAX_ORDER, Atom, Feature

Kind = Literal["mawb", "awr", "ibfdd", "fixed", "decoupled", "fourier"]
MAX_FEATURES = 20_000
MAX_DIMENSIONS = 60
MAX_START_SCALE = 8


class Basis(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A basis and how Sarsa(lambda) learns on it. None leaves the choice to distill.

    Attributes:
        kind: `mawb`, `awr`, `ibfdd`, `fixed`, `decoupled` or `fourier`.
        order: The splines' degree (default 2), or the highest Fourier frequency (default 5).
        scale: The splines start with 2**scale intervals on each input.
        split_tolerance: The unexplained error at which a feature is split.
        combine_tolerance: The relevance at which a product of two features is added.
        adapt_episodes: The basis changes only in this many first episodes.
        most_features: The basis stops growing at this many features over all actions.
        step_size: Alpha. Without one, several are tried, each divided by the features' norm.
        bounds: (low, high) for each input, or `observed`. Default: the space's, where finite.
    """

    kind: Kind = "mawb"
    order: int | None = None
    scale: int | None = None
    split_tolerance: float | None = None
    combine_tolerance: float | None = None
    adapt_episodes: int | None = None
    most_features: int | None = None
    episodes: int | None = None
    step_size: float | None = None
    gamma: float | None = None
    trace_decay: float | None = None
    epsilon: float | None = None
    bounds: tuple[tuple[float, float], ...] | Literal["observed"] | None = None

    def __post_init__(self) -> None:
        kinds = get_args(Kind)
        ensure(self.kind in kinds, f"There is no basis {self.kind!r}: choose {', '.join(kinds)}.")
        limits = {
            "order": (0, 255),
            "scale": (0, MAX_START_SCALE),
            "split_tolerance": (0, math.inf),
            "combine_tolerance": (0, math.inf),
            "adapt_episodes": (0, math.inf),
            "most_features": (1, MAX_FEATURES),
            "episodes": (1, 1e6),
            "step_size": (1e-12, 1e6),
            "gamma": (0, 1),
            "trace_decay": (0, 1),
            "epsilon": (0, 1),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            is_valid = value is None or low <= value <= high
            ensure(is_valid, f"{name} must be from {low} to {high:g}, got {value}.")

    def with_defaults(self, defaults: Basis) -> Basis:
        """Return these settings, with the defaults' wherever one is None."""
        overrides = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}
        return msgspec.structs.replace(defaults, **overrides)

    @property
    def can_split(self) -> bool:
        return self.kind in ("awr", "mawb")

    @property
    def can_combine(self) -> bool:
        return self.kind in ("ibfdd", "mawb")

    @property
    def degree(self) -> int:
        return (5 if self.kind == "fourier" else 2) if self.order is None else self.order

    def count_features(self, dimensions: int) -> int:
        """Return the number of features that each action starts with."""
        if self.kind == "fourier":
            return (self.degree + 1) ** dimensions
        atom_count = self.degree + 2 ** (self.scale or 0)
        return atom_count**dimensions if self.kind in ("fixed", "awr") else atom_count * dimensions

    def check_order(self) -> None:
        """Only the model determines whether `order` is a spline degree or a Fourier frequency."""
        ensure(
            self.kind == "fourier" or self.degree <= MAX_ORDER,
            f"order must be from 0 to {MAX_ORDER} for a wavelet model, got {self.order}.",
        )

    def check_size(self, dimensions: int) -> None:
        self.check_order()
        count = self.count_features(dimensions)
        ensure(
            dimensions <= MAX_DIMENSIONS,
            f"A basis takes up to {MAX_DIMENSIONS} inputs, and the observation has {dimensions}.",
        )
        ensure(
            count <= MAX_FEATURES,
            f"The {self.kind} basis on {dimensions} inputs would have {count:,} "
            f"features, and the limit is {MAX_FEATURES:,}. The adaptive bases start small: use "
            "--model wavelet with --basis mawb or --basis ibfdd.",
        )

    def list_initial_features(self, dimensions: int) -> list[Feature]:
        scale = self.scale or 0
        shifts = range(-self.degree, 2**scale)
        atoms = [[Atom(d, scale, shift) for shift in shifts] for d in range(dimensions)]
        if self.kind in ("fixed", "awr"):
            return list(itertools.product(*atoms))
        return [(atom,) for row in atoms for atom in row]
