"""Statistics for training decisions and plots. Reported scores use `intervals` instead."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def compute_t_interval(values: np.ndarray, confidence: float = 0.95) -> tuple[float, float]:
    count = len(values)
    margin = stdtrit(count - 1, (1 + confidence) / 2) * values.std(ddof=1) / np.sqrt(count)
    return float(values.mean() - margin), float(values.mean() + margin)


def subsample_rows(rows: np.ndarray, max_count: int = 8000) -> np.ndarray:
    """Return evenly spaced rows, as consecutive observations are strongly correlated."""
    return rows[:: 1 + len(rows) // max_count]


def find_pareto_front(points: Sequence[tuple[int, float]]) -> list[int]:
    """Return the indices of the (bytes, score) points that no other dominates, smallest first."""
    indices: list[int] = []
    for index in sorted(range(len(points)), key=lambda i: (points[i][0], -points[i][1])):
        if not indices or points[index][1] > points[indices[-1]][1]:
            indices.append(index)
    return indices
