"""Confidence intervals for a mean that hold when failures are rare, and the failure count."""

import math

import numpy as np
from scipy.special import ndtri

# An episode fails if it loses this fraction of the distance from the target to the random mean.
_FAILURE_FRACTION = 1 / 3


def compute_lower_bound(values: np.ndarray, minimum: float, tail: float) -> float:
    """Return Gaffke's lower confidence bound for the mean of values above `minimum`.

    It is the `tail` quantile of the mean of `values` and one extra value at `minimum`, under flat
    Dirichlet weights. The extra value represents an unobserved failure.
    """
    from scipy.optimize import brentq

    offsets, counts = np.unique(np.append(values, minimum), return_counts=True)
    min_value, span = float(offsets[0]), float(offsets[-1] - offsets[0])
    if span == 0:
        return min_value
    offsets, critical_value = (offsets - min_value) / span, -ndtri(tail)
    total_count = counts.sum()

    def compute_quantile_and_residual(log_shift: float) -> tuple[float, float]:
        # The weighted mean's distribution has a saddlepoint approximation (Barndorff-Nielsen's r*)
        # in one parameter. Unlike sampled weights, it is deterministic and accurate for any tail.
        shifted = offsets + math.exp(log_shift)
        harmonic_mean = total_count / (counts @ (1 / shifted))
        ratios = harmonic_mean / shifted
        root = math.sqrt(max(-2 * (counts @ np.log(ratios)), 0))
        score = math.sqrt(counts @ np.square(1 - ratios))
        z_value = root + math.log(score / root) / root if root > 0.1 else root
        return harmonic_mean - math.exp(log_shift), z_value - critical_value

    log_shift = brentq(lambda x: compute_quantile_and_residual(x)[1], -60, 8, xtol=1e-6)
    return min_value + span * float(compute_quantile_and_residual(log_shift)[0])


def compute_interval(
    values: np.ndarray, value_range: tuple[float, float], tail: float = 0.025
) -> tuple[float, float]:
    """Return an interval for the mean. Each end is wrong with a probability of at most `tail`.

    `value_range` has the lowest and the highest value that a further sample could take.
    """
    mean = float(values.mean())
    low = compute_lower_bound(values, value_range[0], tail)
    high = -compute_lower_bound(-values, -value_range[1], tail)
    return min(low, mean), max(high, mean) + 0.0


def count_failures(
    returns: np.ndarray, target_return: float, random_mean: float, threshold: float | None
) -> int:
    """Count the episodes that lose `_FAILURE_FRACTION` of `target_return - random_mean`.

    The cutoff does not depend on how many episodes fail. An episode that reaches the task's own
    `threshold` is never a failure.
    """
    cutoff = target_return - _FAILURE_FRACTION * (target_return - random_mean)
    is_below_threshold = returns < (math.inf if threshold is None else threshold)
    return int(((returns <= cutoff) & is_below_threshold).sum())
