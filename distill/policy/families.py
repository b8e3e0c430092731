"""Model families: each only builds a sequence of layers."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Self, get_args

import numpy as np

from distill.errors import ensure
from distill.policy.arrays import DenseArray, choose_decimals
from distill.policy.layers.basis import BASIS_FAMILIES
from distill.policy.layers.dense import Activation, Affine, Eigen, Form, Function
from distill.policy.layers.preprocessing import Angles, Normalize, Select
from distill.policy.policy import AnyLayer, apply_layers

Family = Literal["eigen", "linear", "mlp", "wavelet", "fourier", "table"]
MODEL_NAMES = ("auto", *get_args(Family))
# The `auto` model is a table up to this number of states.
MAX_AUTO_TABLE_STATES = 4096


@dataclass(frozen=True)
class Model:
    """The architecture of a policy to train.

    Attributes:
        family: `eigen`, `linear`, `mlp`, `wavelet`, `fourier` or `table`.
        eigenvalues: Eigenvalues for each eigen neuron.
        k: Whether eigenvalues have the quadratic term K.
        form: `dc` (max + min), `convex` (max) or `concave` (min).
        hidden: The sizes of an MLP's hidden layers.
        activation: An MLP's activation.
        bias: Whether affine layers have a bias.
        inputs: The indices in the flattened observation to use. None uses all.
        angles: (cosine, sine) pairs of indices among those inputs to turn into angles.
    """

    family: Family = "eigen"
    eigenvalues: int = 6
    k: bool = True
    form: Form = "dc"
    hidden: tuple[int, ...] = (16,)
    activation: Function = "relu"
    bias: bool = True
    inputs: tuple[int, ...] | None = None
    angles: tuple[tuple[int, int], ...] | None = None

    def __post_init__(self) -> None:
        for name, literal in (("family", Family), ("form", Form), ("activation", Function)):
            value, options = getattr(self, name), get_args(literal)
            ensure(value in options, f"{name} {value!r} is not one of {', '.join(options)}.")
        count = self.eigenvalues
        ensure(1 <= count <= 256, f"A neuron needs from 1 to 256 eigenvalues, got {count}.")
        is_valid = 1 <= len(self.hidden) <= 8 and all(1 <= size <= 1024 for size in self.hidden)
        ensure(is_valid, f"hidden must have 1 to 8 layers of 1 to 1,024 units, got {self.hidden}.")
        has_input_layers = self.inputs is not None or self.angles
        ensure(
            self.family != "table" or not has_input_layers,
            "A table reads the whole observation, so it takes neither inputs nor angles.",
        )

    @property
    def has_basis(self) -> bool:
        return self.family in BASIS_FAMILIES

    def create_larger_model(self) -> Self | None:
        """Return the next larger model, if its family has one."""
        if self.family == "eigen":
            return replace(self, eigenvalues=2 * self.eigenvalues)
        if self.family == "mlp":
            units = self.hidden[0] + 16
            return replace(self, hidden=(units, units // 2 + 8))
        return None

    def create_input_layers(self, input_size: int) -> list[AnyLayer]:
        layers: list[AnyLayer] = []
        if self.inputs is not None and sorted(self.inputs) != list(range(input_size)):
            layers.append(Select(input_size, tuple(sorted(self.inputs))))
        if self.angles:
            layers.append(Angles(*zip(*self.angles, strict=True)))
        for layer in layers:
            input_size = layer.get_output_size(input_size)
        return layers

    def create_layers(
        self, observations: np.ndarray, output_size: int, rng: np.random.Generator
    ) -> list[AnyLayer]:
        """Return untrained layers, without a head. `observations` set the normalization."""
        layers = self.create_input_layers(observations.shape[1])
        features = apply_layers(layers, observations)
        if normalize := create_normalization(features):
            layers.append(normalize)
        return layers + self.create_trainable_layers(features.shape[1], output_size, rng)

    def create_trainable_layers(
        self, input_size: int, output_size: int, rng: np.random.Generator
    ) -> list[AnyLayer]:
        def create_matrix(rows: int, columns: int, gain: float) -> DenseArray:
            return DenseArray.from_array(rng.normal(0, gain / np.sqrt(rows), (rows, columns)))

        def create_affine(rows: int, columns: int, gain: float) -> Affine:
            bias = DenseArray.from_array(np.zeros(columns)) if self.bias else None
            return Affine(create_matrix(rows, columns, gain), bias)

        if self.family == "eigen":
            columns = output_size * self.eigenvalues
            zeros = DenseArray.from_array(np.zeros(columns))
            B = create_matrix(input_size, columns, 0.3)
            return [Eigen(output_size, self.form, zeros, B, zeros if self.k else None)]
        sizes = (input_size, *self.hidden) if self.family == "mlp" else (input_size,)
        hidden: list[AnyLayer] = []
        for rows, columns in pairwise(sizes):
            hidden += [create_affine(rows, columns, 1.0), Activation(self.activation)]
        return [*hidden, create_affine(sizes[-1], output_size, 0.05)]


def create_normalization(features: np.ndarray) -> Normalize | None:
    """Return a normalization for badly scaled inputs, or None when they need none.

    One codebook covers all rows of a matrix, so its inputs must have similar magnitudes. The
    constants are rounded here, before training, so that quantizing does not change them.
    """
    mean, std = features.mean(axis=0), features.std(axis=0)
    rms = np.hypot(mean, std)
    is_varying = std > 1e-6 * rms
    if rms.max() < 8 and (rms[is_varying] > 0.02).all():
        return None
    std = np.where(is_varying, std, np.maximum(rms, 1.0))
    factors = [float(f"{1 / value:.2g}") for value in std]
    scale = DenseArray.from_array(factors, choose_decimals(min(factors), 2))
    has_offset = abs(mean) > std / 2
    if not has_offset.any():
        return Normalize(scale)
    decimals = choose_decimals(std[has_offset].min(), 2)
    return Normalize(scale, DenseArray.from_array(np.where(has_offset, mean, 0), decimals))
