"""The policy: a sequence of layers with its spaces, and its versioned JSON file."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from distill import files
from distill.errors import ensure
from distill.policy.arrays import DenseArray, StoredArray, count_packed_bytes
from distill.policy.layers import basis, dense, heads, preprocessing
from distill.policy.layers.base import NUMPY, Array, Backend, Layer
from distill.policy.layers.dense import WeightedLayer
from distill.policy.layers.heads import compute_neutral_action, create_head
from distill.policy.layers.table import Table
from distill.policy.provenance import Environment, Origin, Score
from distill.policy.schema import MAX_INPUTS
from distill.policy.spaces import ActionSpace, Box, Space, flatten_observation

FORMAT = "distill-policy"
VERSION = 2  # the newest; a file gets the lowest version that holds its layers
MAX_LAYERS = 64
# Format version 1 has no field for a score's digest, so the file keeps it in `origin.history`.
_DIGEST_ENTRY = re.compile(r"scored (\S+) source ([0-9a-f]+)")

# The registry of layers: a policy file may contain exactly these.
AnyLayer = (
    preprocessing.Select | preprocessing.Angles | preprocessing.Normalize
    | preprocessing.MinMaxScale | basis.Splines | basis.Fourier
    | dense.Affine | dense.Eigen | dense.Activation | Table
    | heads.Rescale | heads.Clip | heads.Argmax | heads.Threshold
)  # fmt: skip
ParameterKey = tuple[int, str]  # a layer's index and the name of one of its arrays
Parameters = dict[ParameterKey, Array]


class Policy(
    msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A function from observations to actions, as plain data.

    `scores` has the emitted file's score by target, and `score_digests` identifies the source
    that each was measured on. `unverified` is the reason for a failed score check.
    """

    env: Environment
    observation_space: Space
    action_space: ActionSpace
    layers: tuple[AnyLayer, ...]
    origin: Origin = Origin()
    scores: dict[str, Score] = {}
    unverified: str | None = None
    score_digests: dict[str, str] = {}

    def __post_init__(self) -> None:
        actions, layer_count = self.action_space, len(self.layers)
        size = max(self.observation_space.size, actions.size)
        ensure(size <= MAX_INPUTS, f"A space has {size:,} numbers, more than {MAX_INPUTS:,}.")
        ensure(not isinstance(actions, Box) or actions.low, "The action space has no bounds.")
        ensure(layer_count <= MAX_LAYERS, f"{layer_count} layers exceed the limit of {MAX_LAYERS}.")
        if self.table:
            ensure(self.layers == (self.table, *self.head), "A table takes only a head after it.")
            self.table.check_spaces(self.observation_space, actions)
        ensure(
            (self.table or len(self.preprocessing_layers) in self.weighted_layers)
            and self.preprocessing_layers + self.trainable_layers + self.head == self.layers,
            "layers must be preprocessing layers, then weighted layers, then a head.",
        )
        ranks = [layer.rank for layer in self.preprocessing_layers]
        ensure(ranks == sorted(set(ranks)), "Preprocessing layers are repeated or out of order.")
        is_head_valid = self.head in (create_head(actions), create_head(actions, rescale=False))
        ensure(is_head_valid, f"The head does not match the action space {actions}.")
        output_size = self.widths[-1 - len(self.head)]
        ensure(output_size == actions.size, f"Expected {actions.size} outputs, got {output_size}.")

    def _get_stage_layers(self, stage: str) -> tuple[AnyLayer, ...]:
        return tuple(layer for layer in self.layers if layer.stage == stage)

    @cached_property
    def preprocessing_layers(self) -> tuple[AnyLayer, ...]:
        return self._get_stage_layers("preprocessing")

    @cached_property
    def trainable_layers(self) -> tuple[AnyLayer, ...]:
        return self._get_stage_layers("trainable")

    @cached_property
    def head(self) -> tuple[AnyLayer, ...]:
        return self._get_stage_layers("head")

    @cached_property
    def weighted_layers(self) -> dict[int, WeightedLayer]:
        return {i: layer for i, layer in enumerate(self.layers) if isinstance(layer, WeightedLayer)}

    @cached_property
    def table(self) -> Table | None:
        """The lookup table of the `table` family, which has no weights to train or quantize."""
        return next((layer for layer in self.layers if isinstance(layer, Table)), None)

    @cached_property
    def widths(self) -> list[int]:
        """The number of values before each layer, and after the last."""
        widths = [self.observation_space.size]
        for layer in self.layers:
            widths.append(layer.get_output_size(widths[-1]))
        return widths

    @cached_property
    def stored_arrays(self) -> dict[ParameterKey, StoredArray]:
        return {
            (i, name): array
            for i, layer in self.weighted_layers.items()
            for name, array in layer.trainable_arrays.items()
        }

    @cached_property
    def parameters(self) -> Parameters:
        return {key: stored.array for key, stored in self.stored_arrays.items()}

    @property
    def parameter_count(self) -> int:
        return sum(array.size for array in self.parameters.values())

    @property
    def bytes(self) -> int:
        """The size of all learned values that the emitted file needs."""
        return sum(layer.bytes for layer in self.layers)

    def count_quantized_bytes(self, bits: int) -> int:
        """Return the bytes after quantizing, excluding scales and assuming int16 numbers."""
        arrays = sum(count_packed_bytes(array.shape, bits) for array in self.parameters.values())
        return arrays + sum(layer.bytes for layer in self.layers if not layer.trainable_arrays)

    @property
    def bits(self) -> int | None:
        """The width of the packed matrices, or None at full precision."""
        return max(layer.packed_bits for layer in self.trainable_layers) or None

    @property
    def family(self) -> str:
        default = "linear" if len(self.weighted_layers) == 1 else "mlp"
        return next((layer.family for layer in self.layers if layer.family), default)

    @property
    def has_basis(self) -> bool:
        return self.family in basis.BASIS_FAMILIES

    def compute_features(self, observations: np.ndarray) -> np.ndarray:
        """Apply the preprocessing layers to flattened observations of shape (batch, inputs)."""
        return apply_layers(self.preprocessing_layers, observations)

    def compute_body_outputs(
        self, features: Array, parameters: Parameters | None = None, backend: Backend = NUMPY
    ) -> Array:
        """Apply the trainable layers. `parameters` may have a leading batch axis."""
        head_index = len(self.layers) - len(self.head)
        return self.compute_activations(features, parameters, backend)[head_index]

    def compute_activations(
        self, features: Array, parameters: Parameters | None = None, backend: Backend = NUMPY
    ) -> dict[int, Array]:
        """Return the input of each trainable layer and of the head, by layer index."""
        parameters = parameters or self.parameters
        values = {len(self.preprocessing_layers): features}
        for i, layer in enumerate(self.trainable_layers, len(self.preprocessing_layers)):
            arrays = {name: array for (index, name), array in parameters.items() if index == i}
            values[i + 1] = layer.forward(values[i], arrays, backend)
        return values

    def compute_outputs(
        self, observations: np.ndarray, parameters: Parameters | None = None
    ) -> np.ndarray:
        """Return the head's input: logits, or actions before scaling and clipping."""
        return self.compute_body_outputs(self.compute_features(observations), parameters)

    def select_actions(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the head, which gives one row of action values for each row of outputs."""
        return apply_layers(self.head, outputs)

    def compute_actions(self, observations: np.ndarray) -> np.ndarray:
        return self.select_actions(self.compute_outputs(observations))

    def act(self, observation: Any) -> Any:
        """Return the action for one raw observation, as the environment takes it.

        If an input that the policy reads is NaN or infinite, this is the action nearest to zero.
        """
        inputs = flatten_observation(self.observation_space, observation)
        selection = [layer for layer in self.layers if isinstance(layer, preprocessing.Select)]
        if not np.isfinite(apply_layers(selection, inputs)).all():
            return self.action_space.to_action(compute_neutral_action(self.action_space))
        return self.action_space.to_action(self.compute_actions(inputs))

    def with_layers(self, layers: Sequence[Any]) -> Self:
        """Return a copy with other layers, to which the recorded scores no longer apply."""
        return replace(self, layers=tuple(layers), scores={}, score_digests={}, unverified=None)

    def with_arrays(self, arrays: Mapping[ParameterKey, StoredArray | None]) -> Self:
        layers: list[Any] = list(self.layers)
        for (i, name), array in arrays.items():
            layers[i] = replace(layers[i], **{name: array})
        return self.with_layers(layers)

    def with_parameters(self, parameters: Parameters) -> Self:
        """Return a copy that holds these values at full precision."""
        arrays = {key: DenseArray.from_array(array) for key, array in parameters.items()}
        return self.with_arrays(arrays)

    def append_history(self, step: str) -> Self:
        return replace(self, origin=replace(self.origin, history=(*self.origin.history, step)))

    def to_json(self) -> str:
        stored = replace(self, score_digests={})
        for target, digest in self.score_digests.items():
            if target in self.scores:
                stored = stored.append_history(f"scored {target} source {digest}")
        version = max(layer.format_version for layer in self.layers)
        return files.to_json({"format": FORMAT, "version": version, **msgspec.to_builtins(stored)})

    def save(self, path: files.AnyPath) -> None:
        files.write_atomically(path, self.to_json())

    @classmethod
    def from_json(cls, content: Any, name: object = "The policy") -> Self:
        document = files.parse_json(content, name)
        is_policy = isinstance(document, dict) and document.pop("format", None) == FORMAT
        ensure(is_policy, f"{name} is not a distill policy file.")
        version = document.pop("version", None)
        is_valid = type(version) is int and version >= 1
        ensure(is_valid, f'{name} needs a positive integer as its "version", got {version!r:.20}.')
        ensure(
            version <= VERSION,
            f"{name} has format version {version}, and this distill reads up to {VERSION}. "
            "Upgrade distill to open it.",
        )
        policy = files.validate(document, cls, name)
        matches = {step: _DIGEST_ENTRY.fullmatch(step) for step in policy.origin.history}
        digests = {match[1]: match[2] for match in matches.values() if match}
        history = tuple(step for step in policy.origin.history if not matches[step])
        origin = replace(policy.origin, history=history)
        return replace(policy, origin=origin, score_digests=digests) if digests else policy

    @classmethod
    def load(cls, path: files.AnyPath) -> Self:
        """Read a policy file. Nothing in it is run or imported."""
        return cls.from_json(files.read_bytes(path), path)


def apply_layers(layers: Sequence[Layer], x: np.ndarray) -> np.ndarray:
    """Apply layers that have no trainable arrays."""
    for layer in layers:
        x = layer.forward(x, {}, NUMPY)
    return x
