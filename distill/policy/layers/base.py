"""The interface of a layer, and the operations that differ between numpy and torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Literal

import numpy as np

from distill.policy.arrays import PackedIntegers, QuantizedMatrix, StoredArray
from distill.policy.schema import Record

Array = Any  # a numpy array or a torch tensor
Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Backend:
    xp: ModuleType
    matmul: Callable[[Array, Array], Array]
    reduce_max: Callable[[Array], Array]
    erf: Callable[[Array], Array]


def _multiply_rows(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    # Each row may have its own matrix, and its rounding does not depend on the other rows.
    return (x[..., None, :] @ matrix)[..., 0, :]


def _compute_erf(x: np.ndarray) -> np.ndarray:
    from scipy.special import erf

    return erf(x)


NUMPY = Backend(np, _multiply_rows, lambda x: x.max(axis=-1), _compute_erf)


class Layer(Record, frozen=True):
    """A function from (batch, inputs) to (batch, outputs). Its `tag` also names its macros.

    Attributes:
        stage: A policy has preprocessing layers, trainable layers and a head, in that order.
            Only trainable layers run in torch.
        rank: Preprocessing layers must have increasing ranks.
        result_name: The name of its output array in C. None means that it updates its input.
        family: The model family that it identifies.
        supports_fixed_point: Whether `codegen.fixed_point` can convert it to integers.
        format_version: The first version of the policy file that can hold it.
    """

    stage: ClassVar[Literal["preprocessing", "trainable", "head"]]
    rank: ClassVar[float]
    result_name: ClassVar[str | None] = None
    family: ClassVar[str | None] = None
    supports_fixed_point: ClassVar[bool] = False
    format_version: ClassVar[int] = 1

    def get_output_size(self, input_size: int) -> int:
        """Return the number of outputs. Raise DistillError if `input_size` is invalid."""
        return input_size

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        """Apply the layer. `arrays` may have a leading batch axis, with weights for each row."""
        raise NotImplementedError

    def _get_fields(self, field_type: Any) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__struct_fields__}
        return {name: value for name, value in fields.items() if isinstance(value, field_type)}

    @property
    def trainable_arrays(self) -> dict[str, StoredArray]:
        """The arrays that training changes, by field name."""
        return self._get_fields(StoredArray) if self.stage == "trainable" else {}

    @property
    def packed_bits(self) -> int:
        """The largest bit width of its packed arrays, or 0."""
        arrays = self._get_fields(QuantizedMatrix | PackedIntegers).values()
        return max((array.bits for array in arrays), default=0)

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self._get_fields(StoredArray | PackedIntegers).values())
