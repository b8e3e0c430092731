"""The acceptance criteria, and their evaluation on a sample of episodes."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import msgspec

from distill.errors import DistillError
from distill.policy.provenance import Score
from distill.verification.samples import Role, Samples

# The tail of the narrow interval, one standard error wide on each side, that decides a criterion
# once episodes are expensive.
_NARROW_TAIL = 0.16
# The narrow interval accepts a drop only if the full one ends within this multiple of the limit.
_MAX_LIMIT_FACTOR = 2
# A relative tolerance applies to at least the distance from the random baseline divided by this.
_MIN_SCALE_DIVISOR = 10
BASELINES: dict[Role, str] = {"random": "random play", "neutral": "a constant neutral action"}

Conclusion = Literal["within the limit", "above the limit", "inconclusive"]


@dataclass(frozen=True)
class ScoreTolerance:
    """The maximum drop: `points`, plus the fraction `fraction` of the reference's absolute mean."""

    fraction: float = 0.0
    points: float = 0.0

    @classmethod
    def parse(cls, text: str | float) -> Self:
        stripped = str(text).strip()
        try:
            amount = float(stripped.removesuffix("%"))
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise DistillError(f"{text!r} is not a limit: write a percentage (2%) or points (5).")
        return cls(fraction=amount / 100) if stripped.endswith("%") else cls(points=amount)

    def get_max_drop(self, mean: float, random_mean: float | None = None) -> float:
        """Return the limit in points. `random_mean` keeps it positive for a `mean` near zero."""
        min_scale = 0 if random_mean is None else abs(mean - random_mean) / _MIN_SCALE_DIVISOR
        return self.points + self.fraction * max(abs(mean), min_scale)


@dataclass(frozen=True)
class AcceptanceCriteria:
    """The conditions under which a file is accepted.

    Attributes:
        max_drop: The limit on the paired difference from the `reference` role.
        max_gap: The limit on the paired difference from the `teacher` role.
        threshold: The mean return that counts as solved.
        is_threshold_required: If false, the threshold is only reported.
        threshold_waiver: The threshold is not required if this role does not reach it either.
        must_beat_baselines: A file that is not solved must be above both baselines.
    """

    max_drop: ScoreTolerance | None = None
    max_gap: ScoreTolerance | None = None
    threshold: float | None = None
    is_threshold_required: bool = True
    threshold_waiver: Role | None = None
    must_beat_baselines: bool = True


class PairedDifference(msgspec.Struct, frozen=True):
    """Another agent's return minus the file's, on the same seeds. `other` is that agent's score."""

    mean: float
    ci: tuple[float, float]
    limit: float | None
    other: Score
    conclusion: Conclusion | None = None
    passed: bool = True

    def __str__(self) -> str:
        mean, low, high = map(self.other.format, (self.mean, *self.ci))
        limit = "" if self.limit is None else f", limit {self.other.format(self.limit)}"
        conclusion = ", inconclusive" if self.conclusion == "inconclusive" else ""
        return f"{mean} (95% interval {low} to {high}){limit}{conclusion}"


class UnmetCriterion(NamedTuple):
    """A criterion that is not met.

    Attributes:
        is_refuted: The interval shows that it is not met.
        is_futile: It is undecided, but the episodes that remain are unlikely to meet it.
        roles: The roles whose further episodes would help to decide it.
    """

    message: str
    is_refuted: bool
    is_futile: bool = False
    roles: tuple[Role, ...] = ()


@dataclass(frozen=True)
class CheckResult:
    samples: Samples
    score: Score
    drop: PairedDifference | None
    gap: PairedDifference | None
    unmet_criteria: tuple[UnmetCriterion, ...]

    @property
    def solved(self) -> bool | None:
        threshold = self.samples.threshold
        return None if threshold is None else self.score.ci[0] >= threshold

    @property
    def problems(self) -> list[str]:
        """A refuted criterion stops the test, so the undecided ones are then omitted."""
        return [s.message for s in self.unmet_criteria if s.is_refuted or not self.is_refuted]

    @property
    def passed(self) -> bool:
        return not self.unmet_criteria

    @property
    def is_refuted(self) -> bool:
        return any(unmet.is_refuted for unmet in self.unmet_criteria)

    @property
    def is_futile(self) -> bool:
        return any(unmet.is_futile for unmet in self.unmet_criteria)


def _check_difference(
    samples: Samples, role: Role, tolerance: ScoreTolerance | None, is_expensive: bool
) -> tuple[PairedDifference | None, list[UnmetCriterion]]:
    if role not in samples.episodes or tolerance is None:
        return None, []
    other, mean = samples.compute_score(role), float(samples.get_differences(role).mean())
    low, high = interval = samples.compute_difference_interval(role)
    limit = tolerance.get_max_drop(other.mean, samples.random_mean)
    passed, is_refuted, is_futile = high <= limit, low > limit, False
    conclusion: Conclusion = (
        "within the limit" if passed else "above the limit" if is_refuted else "inconclusive"
    )
    if is_expensive and conclusion == "inconclusive":
        narrow_low, narrow_high = samples.compute_difference_interval(role, _NARROW_TAIL)
        passed = narrow_high <= limit and high <= _MAX_LIMIT_FACTOR * limit
        is_futile = narrow_low > limit
    difference = PairedDifference(mean, interval, limit, other, conclusion, passed)
    name = "the gap to the teacher" if role == "teacher" else "the drop from full precision"
    unmet = UnmetCriterion(f"{name} is {difference}", is_refuted, is_futile, (role,))
    return difference, [] if passed else [unmet]


def _check_threshold(
    samples: Samples,
    score: Score,
    criteria: AcceptanceCriteria,
    max_growth: float,
    is_expensive: bool,
) -> list[UnmetCriterion] | None:
    """Return what a file that is not solved misses, or None if no threshold is required."""
    threshold, waiver = criteria.threshold, criteria.threshold_waiver
    if threshold is None or not criteria.is_threshold_required:
        return None
    low, high = score.ci
    message = f"the score's interval starts at {score.format(low)}, below {threshold:g}"
    if waiver:
        waiver_low, waiver_high = samples.compute_interval(waiver)
        if waiver_low < threshold:
            is_waived = waiver_high < threshold or is_expensive
            return None if is_waived else [UnmetCriterion(message, False, roles=(waiver,))]
    max_mean = samples.compute_interval("file", _NARROW_TAIL)[1] if is_expensive else high
    # An interval narrows at most in proportion to the sample size.
    is_futile = max_mean - (score.mean - low) / max_growth < threshold
    return [UnmetCriterion(message, high < threshold, is_futile)]


def _check_baselines(samples: Samples, is_expensive: bool) -> list[UnmetCriterion]:
    unmet_criteria = []
    for role, name in BASELINES.items():
        low, high = samples.compute_difference_interval(role)
        if high >= 0:
            baseline = samples.compute_score(role)
            message = f"the score is not clearly above {name} ({baseline.format(baseline.mean)})"
            is_futile = is_expensive and samples.get_differences(role).mean() >= 0
            unmet_criteria.append(UnmetCriterion(message, low >= 0, is_futile, (role,)))
    return unmet_criteria


def apply_criteria(
    samples: Samples,
    criteria: AcceptanceCriteria,
    max_growth: float = math.inf,
    *,
    is_expensive: bool = False,
) -> CheckResult:
    """Estimate the file's score and differences, and list the criteria that they do not meet.

    Args:
        max_growth: The largest factor by which the sample may still grow.
        is_expensive: Whether the narrow interval decides inconclusive criteria.
    """
    score = samples.compute_score("file")
    drop, unmet_criteria = _check_difference(samples, "reference", criteria.max_drop, is_expensive)
    gap, unmet_gap_criteria = _check_difference(samples, "teacher", criteria.max_gap, is_expensive)
    if criteria.threshold is None or score.ci[0] < criteria.threshold:
        unmet_score_criteria = _check_threshold(samples, score, criteria, max_growth, is_expensive)
        if unmet_score_criteria is None and criteria.must_beat_baselines:
            unmet_score_criteria = _check_baselines(samples, is_expensive)
        unmet_criteria += unmet_score_criteria or []
    return CheckResult(samples, score, drop, gap, (*unmet_criteria, *unmet_gap_criteria))
