"""Running observation normalization, which is folded into a policy's first layer."""

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from distill.policy.policy import Parameters, Policy


class RunningNormalization:
    """Standardizes the features of `policy`, whose first trainable layer must have a bias."""

    def __init__(self, policy: Policy, features: np.ndarray) -> None:
        index, layer = next(iter(policy.weighted_layers.items()))
        self._matrix_key, self._bias_key = (index, layer.matrix_name), (index, layer.bias_name)
        self.statistics = RunningMeanStd(epsilon=0, shape=features.shape[-1:])
        self.update(features)

    def update(self, features: np.ndarray) -> None:
        self.statistics.update(features.reshape(-1, features.shape[-1]))

    @property
    def _std(self) -> np.ndarray:
        """A feature that has hardly varied so far must not saturate the network once it does."""
        variance = self.statistics.var
        return np.sqrt(variance + 1e-4 * (np.median(variance) or variance.mean() or 1.0))

    def normalize(self, features: np.ndarray) -> np.ndarray:
        return (features - self.statistics.mean) / self._std

    def fold(self, parameters: Parameters) -> Parameters:
        """Convert parameters for normalized features to equivalent ones for raw features."""
        matrix = parameters[self._matrix_key] / self._std[:, None]
        bias = parameters[self._bias_key] - self.statistics.mean @ matrix
        return parameters | {self._matrix_key: matrix, self._bias_key: bias}

    def unfold(self, parameters: Parameters) -> Parameters:
        """The inverse of `fold`."""
        matrix = parameters[self._matrix_key]
        bias = parameters[self._bias_key] + self.statistics.mean @ matrix
        return parameters | {self._matrix_key: matrix * self._std[:, None], self._bias_key: bias}
