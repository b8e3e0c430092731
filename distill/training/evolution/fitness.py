"""Evaluators, which choose a generation's episodes and turn their returns into fitness."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distill.policy.policy import Parameters, Policy
from distill.training.context import RunContext

_PROBE_EPISODES = 48
_PROBE_INTERVAL = 5  # generations
_MAX_REPLAYS = 16  # more would overfit to one seed
_INFORMATIVE_FAILURE_RATES = (0.15, 0.95)


class Evaluation(NamedTuple):
    """`returns` has each candidate's mean on random seeds, without replays or baselines."""

    fitness: np.ndarray
    returns: np.ndarray


class Evaluator:
    """`get_policy` gives the optimizer's current mean. `episode_count` is for each candidate."""

    episode_count = 1.0
    validation_seeds = np.empty(0, np.int64)

    def __init__(self, origin: Policy, context: RunContext) -> None:
        self._origin, self._context, self._config = origin, context, context.config.evolution

    def evaluate(self, population: Parameters, get_policy: Callable[[], Policy]) -> Evaluation:
        raise NotImplementedError

    def compute_score(
        self, evaluation: Evaluation, get_policy: Callable[[], Policy]
    ) -> float | None:
        return float(evaluation.returns.mean())

    def compute_typical_return(self, returns: np.ndarray) -> float:
        """The statistic that the optimizer maximizes."""
        return float(np.median(returns))


class AdaptiveEvaluator(Evaluator):
    """Runs more episodes while two halves of them disagree, and scores on fixed seeds."""

    def __init__(self, origin: Policy, context: RunContext) -> None:
        super().__init__(origin, context)
        self.validation_seeds = context.draw_seeds(self._config.validation_episodes)
        self.episode_count, self._generation = self._config.min_episodes, 0

    def evaluate(self, population: Parameters, get_policy: Callable[[], Policy]) -> Evaluation:
        config, seeds = self._config, self._context.draw_seeds(round(self.episode_count))
        returns = self._context.simulator.run_population(self._origin, population, seeds)
        if len(seeds) > 1:
            halves = np.array([half.mean(axis=1) for half in np.array_split(returns, 2, axis=1)])
            if np.ptp(halves, axis=1).all():
                correlation = np.min(np.corrcoef(halves.argsort(axis=1).argsort(axis=1)))
                count = self.episode_count * np.exp(
                    0.4 * (config.target_rank_correlation - correlation)
                )
                self.episode_count = float(np.clip(count, config.min_episodes, config.max_episodes))
        return Evaluation(returns.mean(axis=1), returns.mean(axis=1))

    def compute_score(
        self, evaluation: Evaluation, get_policy: Callable[[], Policy]
    ) -> float | None:
        self._generation += 1
        if self._generation % self._config.validation_interval:
            return None
        returns = self._context.simulator.run_episodes([get_policy()], self.validation_seeds)
        return float(returns.mean())


class FailureSeedBuffer:
    """Seeds on which a policy fails. Similar policies fail on them too, so replays expose it."""

    def __init__(self) -> None:
        self.replay_counts: dict[int, int] = {}
        self._cutoff = -np.inf

    def add_failures(self, seeds: np.ndarray, returns: np.ndarray) -> None:
        """Keep the seeds of outliers, which are far below the median of one policy's `returns`."""
        median, top = np.quantile(returns, [0.5, 0.95])
        self._cutoff = median - max(abs(median) / 4, 3 * (top - median))
        self.replay_counts |= dict.fromkeys(seeds[returns < self._cutoff].tolist(), 0)

    def record_generation(self, seeds: np.ndarray, returns: np.ndarray) -> None:
        """Keep the seeds that discriminate between candidates. `returns` is (candidates, seeds)."""
        low, high = _INFORMATIVE_FAILURE_RATES
        for seed, rate in zip(seeds.tolist(), (returns < self._cutoff).mean(axis=0), strict=True):
            count = self.replay_counts.pop(seed, 0) + 1
            if low <= rate <= high and count <= _MAX_REPLAYS:
                self.replay_counts[seed] = count


class ReplayEvaluator(Evaluator):
    """Starts with one episode and adds more, so that a rare failure costs a candidate its rank."""

    def __init__(self, origin: Policy, context: RunContext, replays_failures: bool) -> None:
        super().__init__(origin, context)
        self._failures, self._generation = FailureSeedBuffer() if replays_failures else None, 0

    def evaluate(self, population: Parameters, get_policy: Callable[[], Policy]) -> Evaluation:
        context, failures = self._context, self._failures
        self._generation += 1
        self.episode_count += 1 / max(30, self._origin.parameter_count)
        seeds = context.draw_seeds(count := int(self.episode_count))
        if failures:
            if self._generation % _PROBE_INTERVAL == 0:
                probes = context.draw_seeds(_PROBE_EPISODES)
                failures.add_failures(
                    probes, context.simulator.run_episodes([get_policy()], probes)[0]
                )
            replays = context.rng.permutation(np.array(list(failures.replay_counts), np.int64))
            seeds = np.append(seeds, replays[: 1 + count // 6])
        returns = context.simulator.run_population(self._origin, population, seeds)
        if failures:
            failures.record_generation(seeds, returns)
        return Evaluation(returns.mean(axis=1), returns[:, :count].mean(axis=1))


class PairedEvaluator(Evaluator):
    """One episode for each candidate. Its fitness is its advantage over the others on its seed."""

    def evaluate(self, population: Parameters, get_policy: Callable[[], Policy]) -> Evaluation:
        config = self._config
        seeds = self._context.draw_seeds(config.nes_seeds).repeat(2 * config.nes_pairs)
        returns = self._context.simulator.run_candidates(self._origin, population, seeds)
        # Equal returns must give exactly zero, which subtracting their mean does not guarantee.
        offsets = (groups := returns.reshape(config.nes_seeds, -1)) - groups[:, :1]
        return Evaluation((offsets - offsets.mean(axis=1, keepdims=True)).ravel(), returns)

    def compute_typical_return(self, returns: np.ndarray) -> float:
        return float(returns.mean())
