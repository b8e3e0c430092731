"""The snapshot format of every peer: a deterministic multilayer perceptron in numpy."""

import dataclasses
import pickle
import time

import gymnasium as gym
import numpy as np

SNAPSHOT_INTERVAL_SECONDS = 0.25


@dataclasses.dataclass
class PeerPolicy:
    """A peer's actor.

    Attributes:
        layers: A weight matrix of shape (outputs, inputs) and a bias vector for each layer.
        activation: "tanh" or "relu", for the hidden layers.
        output: How outputs map to Box actions. "clip" clips them to the bounds, "rescale" maps
            [-1, 1] to the bounds, and "tanh" applies tanh before that mapping.
        normalization: The mean, standard deviation and clip limit of VecNormalize, if it is used.
    """

    layers: list[tuple[np.ndarray, np.ndarray]]
    activation: str
    output: str
    normalization: tuple[np.ndarray, np.ndarray, float] | None = None

    def select_action(self, observation_space, action_space, observation):
        x = gym.spaces.flatten(observation_space, observation)
        if self.normalization:
            mean, std, limit = self.normalization
            x = np.clip((x - mean) / std, -limit, limit)
        for weight, bias in self.layers[:-1]:
            x = weight @ x + bias
            x = np.tanh(x) if self.activation == "tanh" else np.maximum(x, 0)
        weight, bias = self.layers[-1]
        x = weight @ x + bias
        if isinstance(action_space, gym.spaces.Discrete):
            return int(x.argmax())
        low, high = action_space.low, action_space.high
        if self.output != "clip":
            x = low + (high - low) * ((np.tanh(x) if self.output == "tanh" else x) + 1) / 2
        return np.clip(x, low, high).astype(action_space.dtype)


class SnapshotWriter:
    """Atomically replaces `path` with the pickled result of `export_policy()`."""

    def __init__(self, path, export_policy):
        self.path, self.export_policy, self.next_time = path, export_policy, 0.0

    def write_if_due(self):
        if time.monotonic() >= self.next_time:
            temporary_path = self.path.with_suffix(".tmp")
            temporary_path.write_bytes(pickle.dumps(self.export_policy()))
            temporary_path.replace(self.path)
            self.next_time = time.monotonic() + SNAPSHOT_INTERVAL_SECONDS
