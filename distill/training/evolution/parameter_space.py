"""The policies near one policy, as vectors for an optimizer that needs no gradients."""

from typing import Protocol

import numpy as np

from distill.policy.policy import Parameters, Policy
from distill.simulation.statistics import subsample_rows
from distill.training.whitening import WhiteningTransform


class Constraint(Protocol):
    """Maps any parameters to ones that a file can hold, such as quantized ones."""

    def project(self, population: Parameters) -> Parameters: ...

    def build_policy(self, parameters: Parameters) -> Policy: ...


class ParameterSpace:
    """The zero vector is `origin`. Entries beyond `size` are ignored."""

    def __init__(
        self,
        origin: Policy,
        observations: np.ndarray,
        constraint: Constraint | None,
        is_untrained: bool,
    ) -> None:
        self.origin, self.constraint = origin, constraint
        features = origin.compute_features(subsample_rows(observations))
        self._whitening = WhiteningTransform(origin, features, is_untrained=is_untrained)
        self.size = self._whitening.size

    def _compute_parameters(self, vectors: np.ndarray) -> Parameters:
        return self._whitening.compute_parameters(
            self._whitening.unflatten(vectors[..., : self.size])
        )

    def build_population(self, vectors: np.ndarray) -> Parameters:
        """Return parameters with a leading candidate axis."""
        population = self._compute_parameters(vectors)
        return self.constraint.project(population) if self.constraint else population

    def build_policy(self, vector: np.ndarray) -> Policy:
        build = self.constraint.build_policy if self.constraint else self.origin.with_parameters
        return build(self._compute_parameters(vector))
