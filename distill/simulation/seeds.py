"""Episode seeds, in ranges that never overlap.

0 .. 2**28         `eval`, by default
2**28 .. 2**29     the archive
2**29 .. 2**30     the score check
2**30 .. 2**31     training and candidate selection
"""

import numpy as np

from distill.errors import ensure

ARCHIVE_START = 2**28
CHECK_START = 2**29
TRAINING_START = 2**30
CHECK_BLOCK = 2**14


def create_generator(seed: int, *purpose: int) -> np.random.Generator:
    ensure(0 <= seed < 2**63, f"seed must be a non-negative integer, got {seed}.")
    return np.random.default_rng([seed, *purpose])


def draw_training_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(TRAINING_START, 2**31 - 1, count)


def get_check_seed(seed: int, attempt: int) -> int:
    """Return the first seed of a block that no earlier attempt of this run has seen."""
    blocks = (TRAINING_START - CHECK_START) // CHECK_BLOCK
    return CHECK_START + (seed * 64 + attempt) % blocks * CHECK_BLOCK


def get_archive_seed(digest: int) -> int:
    """Return the first seed of a block that the policy's own weights choose."""
    return ARCHIVE_START + digest % (ARCHIVE_START // CHECK_BLOCK) * CHECK_BLOCK


def get_evaluation_seeds(first: int, episodes: int) -> range:
    ensure(episodes >= 2, f"An interval needs at least 2 episodes, got {episodes}.")
    ensure(
        0 <= first <= TRAINING_START - episodes,
        f"Evaluation seeds must lie between 0 and {TRAINING_START:,}; training uses the rest.",
    )
    return range(first, first + episodes)
