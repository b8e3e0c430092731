"""Quantizing all of a policy's arrays, whatever its family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from distill.errors import ensure
from distill.policy.arrays import (
    DenseArray,
    QuantizedMatrix,
    StoredArray,
    check_bit_width,
    choose_decimals,
    choose_int16_decimals,
)
from distill.policy.layers.heads import UNBOUNDED, Clip
from distill.policy.policy import ParameterKey, Parameters, Policy
from distill.quantization.rounding import Codebook, ErrorFeedbackRounder, Scales
from distill.simulation.budget import check_deadline
from distill.simulation.statistics import subsample_rows


@dataclass(frozen=True)
class Format:
    """How a policy's arrays are stored.

    Attributes:
        bits: The width of each matrix's indices, from 2 to 8.
        decimals: Decimals for biases, A and K. None gives three, or what their size calls for.
        scales: `input` or `output` gives each row or column of a matrix its own scale.
    """

    bits: int = 5
    decimals: int | None = None
    scales: Scales = "none"

    def __post_init__(self) -> None:
        check_bit_width(self.bits)
        is_valid = self.decimals is None or 0 <= self.decimals <= 9
        ensure(is_valid, f"decimals must be from 0 to 9, got {self.decimals}.")
        choices = get_args(Scales)
        ensure(self.scales in choices, f"scales must be one of {choices}, got {self.scales!r}.")

    def matches_policy(self, policy: Policy) -> bool:
        """Return whether `policy` is already stored in this format."""
        return all(map(self._matches_array, policy.stored_arrays.values()))

    def _matches_array(self, array: StoredArray) -> bool:
        if isinstance(array, QuantizedMatrix):
            scaled = bool(array.input_scale), bool(array.output_scale)
            expected = self.scales == "input", self.scales == "output"
            return (array.bits, scaled) == (self.bits, expected)
        return len(array.shape) == 1 and self.decimals in (None, array.decimals)


def _choose_vector_decimals(policy: Policy, key: ParameterKey, outputs: np.ndarray) -> int:
    """Return decimals that keep a vector's rounding error small relative to its layer's outputs."""
    output_std = float(np.sqrt(outputs.var(axis=0).mean())) or 1.0
    if key[1] == "K":
        return max(3, choose_decimals(1 / output_std, 2))
    max_decimals = choose_int16_decimals(abs(policy.parameters[key]).max())
    return max(min(3, max_decimals), choose_decimals(output_std, 2))


@dataclass(frozen=True)
class Quantizer:
    """Fixed codebooks and rounding rules, which map any parameters of one policy to stored ones."""

    policy: Policy
    codebooks: Mapping[int, Codebook]
    rounders: Mapping[int, ErrorFeedbackRounder]
    decimals: Mapping[ParameterKey, int]

    @classmethod
    def from_min_max(cls, policy: Policy, weight_format: Format) -> Self:
        """Round to the nearest entry of a codebook that spans each matrix's range."""
        codebooks = {
            index: Codebook.from_min_max(
                layer.matrix.array, weight_format.bits, weight_format.scales
            )
            for index, layer in policy.weighted_layers.items()
        }
        decimals = 3 if weight_format.decimals is None else weight_format.decimals
        return cls(policy, codebooks, {}, dict.fromkeys(_list_vector_keys(policy), decimals))

    @classmethod
    def calibrate(
        cls, policy: Policy, observations: np.ndarray, weight_format: Format, damping: float = 0.01
    ) -> Self:
        """Use error feedback on `observations`, and search for each codebook's range."""
        check_deadline()
        features = policy.compute_features(subsample_rows(observations))
        activations = policy.compute_activations(features)
        codebooks, rounders, decimals = {}, {}, {}
        for index, layer in policy.weighted_layers.items():
            check_deadline()
            matrix = layer.matrix.array
            centred = layer.bias_name in layer.trainable_arrays
            inputs = activations[index]
            rounders[index] = ErrorFeedbackRounder(inputs, centred=centred, damping=damping)
            codebooks[index] = rounders[index].search_codebook(
                matrix, weight_format.bits, weight_format.scales
            )
            for key in _list_vector_keys(policy):
                if key[0] == index:
                    default = _choose_vector_decimals(policy, key, inputs @ matrix)
                    decimals[key] = (
                        default if weight_format.decimals is None else weight_format.decimals
                    )
        return cls(policy, codebooks, rounders, decimals)

    def _round_parameters(
        self, parameters: Parameters, refine: bool
    ) -> tuple[Parameters, Parameters]:
        """Return each matrix's indices, and every array's rounded values."""
        indices, values = {}, dict(parameters)
        for index, layer in self.policy.weighted_layers.items():
            key, bias = (index, layer.matrix_name), (index, layer.bias_name)
            matrix, codebook = parameters[key], self.codebooks[index]
            if (rounder := self.rounders.get(index)) is None:
                scales = codebook.broadcast_scales(matrix.shape)
                indices[key] = codebook.find_nearest(matrix / scales)
            else:
                indices[key] = rounder.round_matrix(matrix, codebook)
                if refine:
                    indices[key] = rounder.refine_indices(matrix, codebook, indices[key])
            values[key] = codebook.decode(indices[key])
            if rounder and bias in values:
                values[bias] = values[bias] + rounder.mean @ (matrix - values[key])
        return indices, values | {k: values[k].round(d) for k, d in self.decimals.items()}

    def project(self, population: Parameters) -> Parameters:
        return self._round_parameters(population, refine=False)[1]

    def build_policy(self, parameters: Parameters, *, refine: bool = False) -> Policy:
        indices, values = self._round_parameters(parameters, refine)
        arrays: dict[ParameterKey, StoredArray | None] = {
            key: self.codebooks[key[0]].pack(value) for key, value in indices.items()
        }
        for key, decimals in self.decimals.items():
            # Zeros need not be stored, but an eigen layer always has its A.
            is_stored = values[key].any() or key[1] == "A"
            arrays[key] = DenseArray.from_array(values[key], decimals) if is_stored else None
        return self.policy.with_arrays(arrays)

    def quantize_policy(self) -> Policy:
        return self.build_policy(self.policy.parameters, refine=True)

    def reuse_codebooks(self, quantized: Policy) -> Self:
        """Return this quantizer with the codebooks that a policy of the same shape already has."""
        codebooks = {
            index: Codebook.from_matrix(layer.matrix)
            for index, layer in quantized.weighted_layers.items()
            if isinstance(layer.matrix, QuantizedMatrix)
        }
        return replace(self, codebooks={**self.codebooks, **codebooks})

    def scale_ranges(self, fraction: float) -> Self:
        """Return this quantizer with each codebook's ends moved out by `fraction` of its range."""
        return self._map_ends(lambda ends: ends + fraction * np.diff(ends) * [-1, 1])

    def _map_ends(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        codebooks = {i: c.with_ends(*function(c.ends.array)) for i, c in self.codebooks.items()}
        return replace(self, codebooks=codebooks)

    def narrow_ranges(self) -> Self:
        """Retrainable weights need less range, and a narrower codebook has finer steps."""
        return self.scale_ranges(-0.5 / 2 ** min(c.bits for c in self.codebooks.values()))

    def perturb_codebooks(self, rng: np.random.Generator) -> Self:
        """Return a quantizer of similar error, as another candidate for selection."""
        perturbed = self._map_ends(lambda ends: ends * rng.lognormal(0, 0.04, 2))
        rounders = {index: rounder.perturb_order(rng) for index, rounder in self.rounders.items()}
        return replace(perturbed, rounders=rounders)


def _list_vector_keys(policy: Policy) -> list[ParameterKey]:
    return [key for key, array in policy.parameters.items() if array.ndim == 1]


def compute_action_error(policy: Policy, reference: Policy, observations: np.ndarray) -> float:
    """Return the RMS action difference relative to the range, or the rate of disagreement."""
    check_deadline()
    actions, reference_actions = (
        p.compute_actions(subsample_rows(observations, 4000)) for p in (policy, reference)
    )
    clip = reference.head[-1]
    if not isinstance(clip, Clip):
        return float((actions != reference_actions).mean())
    span = clip.bounds[1] - clip.bounds[0]
    span = np.where((span > 0) & (span < UNBOUNDED), span, 2.0)
    return float(np.sqrt(np.square((actions - reference_actions) / span).mean()))
