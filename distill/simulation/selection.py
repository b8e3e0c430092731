"""Candidate selection by successive halving."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distill.policy.policy import Policy
from distill.simulation.budget import DeadlineExceededError
from distill.simulation.seeds import draw_training_seeds
from distill.simulation.simulator import Simulator

_MIN_ROUND_EPISODES = 4
_MAX_ROUND_EPISODES = 512  # or one for each 1,000 steps of the selection, if that is more


def run_successive_halving[Candidate](
    candidates: Sequence[Candidate], score_round: Callable[[list[Candidate]], Iterable[float]]
) -> Iterator[list[tuple[Candidate, float]]]:
    """Yield each round's candidates with their scores, best first. The better half continues.

    `score_round` may train the candidates before it scores them. The earlier one wins a tie.
    """
    remaining = list(candidates)
    for _ in range(count_rounds(len(remaining))):
        scored = zip(remaining, map(float, score_round(remaining)), strict=True)
        ranking = sorted(scored, key=lambda pair: -pair[1])
        yield ranking
        remaining = [candidate for candidate, _ in ranking[: math.ceil(len(ranking) / 2)]]


def count_rounds(candidate_count: int) -> int:
    return max(1, math.ceil(math.log2(candidate_count)))


class RankedPolicy(NamedTuple):
    """`returns` are biased by the selection, so they are never reported as a score."""

    policy: Policy
    returns: np.ndarray
    episode_length: float


def rank_policies(
    policies: Sequence[Policy], simulator: Simulator, rng: np.random.Generator, step_count: float
) -> list[RankedPolicy]:
    """Return the policies, best first, after about `step_count` steps on shared seeds.

    At the deadline, the episodes so far decide, if there are any.
    """
    budget = simulator.budget.create_child()
    max_episodes = max(_MAX_ROUND_EPISODES, step_count // 1000)
    returns = [np.empty(0)] * len(policies)
    remaining_rounds = iter(range(count_rounds(len(policies)), 0, -1))

    def get_episode_length() -> float:
        return budget.used_steps / sum(map(len, returns)) if budget.used_steps else math.inf

    def score_round(indices: list[int]) -> list[float]:
        last_step = budget.used_steps + (step_count - budget.used_steps) / next(remaining_rounds)
        # The very first batch is small, to measure the episode length, so a second one follows.
        for is_second in (False, True) if not budget.used_steps else (False,):
            max_count = (last_step - budget.used_steps) / get_episode_length() / len(indices)
            count = int(min(max_count, max_episodes))
            if is_second and count < 2:
                break
            seeds = draw_training_seeds(rng, max(_MIN_ROUND_EPISODES, count + count % 2))
            try:
                batch = simulator.run_episodes([policies[index] for index in indices], seeds)
            except DeadlineExceededError:
                if not budget.used_steps:
                    raise
                break
            for index, row in zip(indices, batch, strict=True):
                returns[index] = np.append(returns[index], row)
        return [returns[index].mean() for index in indices]

    rankings = list(run_successive_halving(range(len(policies)), score_round))
    order = dict.fromkeys(index for ranking in reversed(rankings) for index, _ in ranking)
    return [RankedPolicy(policies[i], returns[i], get_episode_length()) for i in order]


def screen_policies(
    policies: Sequence[Policy], simulator: Simulator, seeds: np.ndarray
) -> list[tuple[int, float]]:
    """Return each policy's index and mean return, best first, after a single round on `seeds`."""
    means = simulator.run_episodes(policies, seeds).mean(axis=1)
    return sorted(enumerate(map(float, means)), key=lambda pair: -pair[1])
