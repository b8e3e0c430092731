"""The trainable layers."""

import math
from typing import ClassVar, Literal

from distill.errors import ensure
from distill.policy.arrays import DenseArray, StoredArray
from distill.policy.layers.base import Array, Arrays, Backend, Layer

Form = Literal["dc", "convex", "concave"]
Function = Literal[
    "relu", "tanh", "sigmoid", "leaky_relu", "elu", "hardtanh", "silu", "gelu", "softplus", "mish"
]


class WeightedLayer(Layer, frozen=True):
    """A layer that starts with an (inputs, columns) matrix; its other arrays are per column."""

    stage = "trainable"
    matrix_name: ClassVar[str]
    bias_name: ClassVar[str]

    @property
    def matrix(self) -> StoredArray:
        return getattr(self, self.matrix_name)

    @property
    def bias(self) -> DenseArray | None:
        return getattr(self, self.bias_name)

    def get_output_size(self, input_size: int) -> int:
        columns = self.matrix.shape[-1]
        for name, array in self.trainable_arrays.items():
            shape = (input_size, columns) if name == self.matrix_name else (columns,)
            ensure(array.shape == shape, f"{name} has the shape {array.shape}, not {shape}.")
        return columns


class Affine(WeightedLayer, frozen=True, tag="affine"):
    """x @ W + b."""

    result_name = "layer"
    supports_fixed_point = True
    matrix_name, bias_name = "W", "b"

    W: StoredArray
    b: DenseArray | None = None

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        product = backend.matmul(x, arrays["W"])
        return product + arrays["b"] if "b" in arrays else product


class Eigen(WeightedLayer, frozen=True, tag="eigen"):
    """Neurons that each output the largest of their eigenvalues, the smallest, or the sum."""

    result_name = "neurons"
    family = "eigen"
    supports_fixed_point = True
    matrix_name, bias_name = "B", "A"

    neurons: int
    form: Form
    A: DenseArray
    B: StoredArray
    K: DenseArray | None = None

    @property
    def eigenvalues(self) -> int:
        return self.B.shape[-1] // self.neurons

    def get_output_size(self, input_size: int) -> int:
        columns = super().get_output_size(input_size)
        is_divisible = self.neurons >= 1 and columns % self.neurons == 0
        ensure(is_divisible, f"neurons must divide the {columns} eigenvalues, got {self.neurons}.")
        return self.neurons

    def compute_eigenvalues(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        """Return E, of shape (batch, neurons, eigenvalues)."""
        L = backend.matmul(x, arrays["B"])
        E = arrays["A"] + L
        if "K" in arrays:
            E = E + arrays["K"] * L * L
        return E.reshape(*E.shape[:-1], self.neurons, self.eigenvalues)

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        E = self.compute_eigenvalues(x, arrays, backend)
        if self.form == "convex":
            return backend.reduce_max(E)
        if self.form == "concave":
            return -backend.reduce_max(-E)
        return backend.reduce_max(E) - backend.reduce_max(-E)


class Activation(Layer, frozen=True, tag="activation"):
    """An elementwise function. `parameter` is a leaky slope, ELU's alpha or hardtanh's limit."""

    stage = "trainable"

    function: Function
    parameter: float = 1.0

    def __post_init__(self) -> None:
        ensure(0 <= self.parameter < 1e30, f"parameter must be in [0, 1e30), got {self.parameter}.")

    @property
    def supports_fixed_point(self) -> bool:  # type: ignore[override]
        return self.function == "relu"

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        xp = backend.xp
        match self.function:
            case "relu":
                return x.clip(0, None)
            case "tanh":
                return xp.tanh(x)
            case "leaky_relu":
                return xp.where(x > 0, x, self.parameter * x)
            case "elu":
                return xp.where(x > 0, x, self.parameter * xp.expm1(x.clip(None, 0)))
            case "hardtanh":
                return x.clip(-self.parameter, self.parameter)
            case "gelu":
                return 0.5 * x * (1 + backend.erf(x / math.sqrt(2)))
            case "sigmoid" | "silu":
                sigmoid = 0.5 + 0.5 * xp.tanh(0.5 * x)
                return sigmoid if self.function == "sigmoid" else x * sigmoid
            case "softplus" | "mish":
                softplus = x.clip(0, None) + xp.log1p(xp.exp(-abs(x)))
                return softplus if self.function == "softplus" else x * xp.tanh(softplus)
