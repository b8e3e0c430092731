"""Any ONNX model as a teacher, run by ONNX Runtime."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from distill.errors import ensure, import_extra, wrap_file_errors
from distill.importers.interface import Output
from distill.importers.mlp import check_input_size, check_shape, check_task_match
from distill.policy.layers.dense import Activation
from distill.policy.layers.heads import Argmax, create_head
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import apply_layers
from distill.policy.spaces import Dict, Discrete, MultiDiscrete, Space
from distill.simulation.agents import AgentState, Prediction
from distill.simulation.task import Task


@lru_cache(maxsize=8)
def _create_session(model: bytes) -> Any:
    runtime = import_extra("onnxruntime", "onnx", "An ONNX model")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class OnnxRunner:
    """Runs a serialized model on the flattened observations of `task`."""

    model: bytes
    task: Task
    name: object

    def _split_observations(self, inputs: list[Any], observations: np.ndarray) -> list[tuple]:
        """Return the space and the columns of `observations` that each of `inputs` takes."""
        space, names = self.task.observation_space, [entry.name for entry in inputs]
        if isinstance(space, Dict) and set(names) <= set(space.keys):
            offsets = np.cumsum([part.size for part in space.parts])[:-1]
            parts = zip(space.parts, np.split(observations, offsets, axis=1), strict=True)
            by_key = dict(zip(space.keys, parts, strict=True))
            if len(inputs) > 1 or inputs[0].shape[-1:] != [space.size]:
                return [by_key[key] for key in names]
        ensure(
            len(inputs) == 1,
            f"The action of {self.name} depends on several inputs ({', '.join(names):.200}), as "
            "with a recurrent state or an action mask. They must be keys of a Dict observation.",
        )
        return [(space, observations)]

    def _create_feed(self, entry: Any, space: Space, columns: np.ndarray) -> tuple[np.ndarray, int]:
        """Return one tensor for each observation, and the batch size that the input is fixed to."""
        shape = [size if isinstance(size, int) and size > 0 else 1 for size in entry.shape]
        size = math.prod(shape)
        if isinstance(space, Discrete | MultiDiscrete) and space.size not in (size, *shape[-1:]):
            columns = apply_layers(create_head(space), columns)  # indices, not one-hot vectors
        batch_size = shape[0] if shape and size == shape[0] * columns.shape[1] else 1
        if size != batch_size * columns.shape[1]:
            check_input_size(math.prod(shape[1:] or shape), self.task, self.name)
            cause = f"its input {entry.name} has the shape {tuple(shape)}, and the space is {space}"
            check_task_match(False, cause, self.task, self.name)
        row_shape = shape[1:] if batch_size > 1 else shape
        check_shape(row_shape, getattr(space, "shape", ()), self.task, self.name)
        element_type = entry.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if element_type == "float" else element_type)
        return np.tile(columns, batch_size).astype(dtype).reshape(len(columns), *shape), batch_size

    def run_session(self, observations: np.ndarray | None = None) -> tuple[list[list], int]:
        """Return all outputs for each observation (default: zeros), and the fixed batch size.

        A fixed batch is filled with copies of one observation, so that rows cannot interact.
        """
        if observations is None:
            observations = np.zeros((1, self.task.observation_space.size))
        with wrap_file_errors(self.name):
            session = _create_session(self.model)
            inputs, feeds, batch_size = session.get_inputs(), {}, 1
            parts = self._split_observations(inputs, observations)
            for entry, (space, columns) in zip(inputs, parts, strict=True):
                feeds[entry.name], batch_size = self._create_feed(entry, space, columns)
            rows = ({k: f[i, ...] for k, f in feeds.items()} for i in range(len(observations)))
            return [session.run(None, row) for row in rows], batch_size

    def compute_outputs(self, observations: np.ndarray | None = None) -> np.ndarray:
        """Return the first output as an (observations, values) array."""
        results, batch_size = self.run_session(observations)
        with wrap_file_errors(self.name):
            outputs = np.array([result[0] for result in results], dtype=np.float64)
        if batch_size > 1 and outputs.shape[1:2] != (batch_size,):  # the first axis is not a batch
            check_input_size(batch_size * self.task.observation_space.size, self.task, self.name)
        return outputs.reshape(len(results), batch_size, -1)[:, 0]


def get_action_length(task: Task) -> int:
    return math.prod(getattr(task.action_space, "shape", ()))


@dataclass(frozen=True)
class OnnxTeacher(OnnxRunner):
    """An `Agent` that uses the model's first output. MultiBinary is 1 above `threshold`."""

    normalize: Normalize | None
    output: Output
    threshold: float = 0.0

    def create_state(self, seeds: np.ndarray) -> AgentState:
        return {}

    def predict(self, observations: np.ndarray, state: AgentState) -> Prediction:
        inputs = apply_layers([self.normalize] if self.normalize else [], observations)
        outputs = self.compute_outputs(inputs)
        space, output_size = self.task.action_space, outputs.shape[1]
        is_valid_size = output_size in (space.size, get_action_length(self.task))
        ensure(is_valid_size, f"{self.name} has {output_size} outputs for the actions {space}.")
        ensure(np.isfinite(outputs).all(), f"{self.name} returned NaN or infinity.")
        head = create_head(space, rescale=self.output != "clip")
        if output_size != space.size and isinstance(head[0], Argmax):
            indices = outputs - head[0].starts
            is_valid = (indices == indices.round()) & (indices >= 0) & (indices < head[0].sizes)
            invalid = outputs[~is_valid]
            ensure(not invalid.size, f"{self.name} returned {invalid[:1]}, not in {space}.")
            return Prediction(outputs, None, state)
        squashing_layers = [Activation("tanh")] if self.output == "tanh" else []
        actions = apply_layers([*squashing_layers, *head], outputs - self.threshold)
        return Prediction(actions, outputs if isinstance(head[0], Argmax) else None, state)
