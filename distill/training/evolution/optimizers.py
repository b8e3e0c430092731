"""Optimizers with an ask and tell interface. They see only vectors, and maximize fitness."""

from collections import deque
from typing import Protocol

import numpy as np

from distill.training.config import EvolutionConfig, interpolate_schedule

# Generations whose fitness variance normalizes an NES step. With fewer, generations without a
# failure would weigh too much.
_VARIANCE_WINDOW = 30


class Optimizer(Protocol):
    mean: np.ndarray
    sigma: float  # the current standard deviation of a candidate's entries

    def ask(self, progress: float) -> np.ndarray:
        """Return one generation's candidates, one in each row."""

    def tell(self, fitness: np.ndarray) -> None:
        """Update the distribution from the fitness of the latest candidates."""

    def restart(self, sigma: float) -> None:
        """Return to the zero vector, with this standard deviation."""


class CMAES:
    """It sees only ranks, so it is fast on few episodes but converges to the best median."""

    def __init__(
        self, size: int, sigma: float, config: EvolutionConfig, rng: np.random.Generator
    ) -> None:
        # The library needs two dimensions, and the parameter space ignores a spare one.
        self._size, self._config, self._rng = max(2, size), config, rng
        self.restart(sigma)

    def restart(self, sigma: float) -> None:
        from cmaes import CMA, SepCMA

        self.mean, self.sigma = np.zeros(self._size), sigma
        self._strategy = (CMA if self._size <= self._config.max_full_covariance else SepCMA)(
            np.zeros(self._size),
            sigma,
            seed=int(self._rng.integers(2**31)),
            population_size=self._config.population_size,
        )

    def ask(self, progress: float) -> np.ndarray:
        self._vectors = np.array(
            [self._strategy.ask() for _ in range(self._config.population_size)]
        )
        return self._vectors

    def tell(self, fitness: np.ndarray) -> None:
        self._strategy.tell(list(zip(self._vectors, -fitness, strict=True)))
        self.mean, self.sigma = self._strategy.mean.copy(), float(self._vectors.std(axis=0).mean())


class NES:
    """Natural evolution strategies (Wierstra et al., 2014) on raw fitness, with antithetic pairs.

    Unlike ranks, raw fitness weighs a rare failure at its full cost, but needs far more episodes.
    The fitness must sum to zero.
    """

    def __init__(self, size: int, config: EvolutionConfig, rng: np.random.Generator) -> None:
        self._size, self._config, self._rng = size, config, rng
        self.restart(config.nes_sigma[0])

    def restart(self, sigma: float) -> None:
        self.mean, self.sigma, self._generation = np.zeros(self._size), sigma, 1
        self._covariance_factor = np.eye(self._size) * (sigma / self._config.nes_sigma[0])
        self._variances: deque[float] = deque(maxlen=_VARIANCE_WINDOW)

    def transform_noise(self, noise: np.ndarray, progress: float) -> np.ndarray:
        scale = interpolate_schedule(progress, self._config.nes_sigma)
        return self.mean + scale * noise @ self._covariance_factor.T

    def ask(self, progress: float) -> np.ndarray:
        half = self._rng.normal(size=(self._config.nes_seeds * self._config.nes_pairs, self._size))
        self._noise = np.stack([half, -half], axis=1).reshape(-1, self._size)
        self._progress = progress
        return self.transform_noise(self._noise, progress)

    def tell(self, fitness: np.ndarray) -> None:
        self._variances.append(fitness.var())
        self._generation += 1
        fitness_std = np.sqrt(np.mean(self._variances)) or 1.0
        weighted_noise = self._noise.T * fitness / fitness_std / len(fitness)
        rate = interpolate_schedule(self._progress, self._config.nes_learning_rate)
        self.mean = self.transform_noise(rate * weighted_noise.sum(1), self._progress)
        # At a constant rate, noise alone would collapse some directions and inflate others.
        covariance_rate = min(0.15, 2 / self._size) / np.sqrt(1 + self._generation / 200)
        covariance_gradient = weighted_noise @ self._noise
        self._covariance_factor += covariance_rate * self._covariance_factor @ covariance_gradient
