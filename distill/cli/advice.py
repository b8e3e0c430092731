"""After a failed check: what training tried, and the change that is most likely to help."""

from collections import Counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distill.storage.report import Report

_MIN_CONCLUSIVE_STEPS = 300_000  # with fewer, several restarts only divide a small budget
_LARGER_MODEL = "a larger model (--eigenvalues 12, or --model mlp --hidden 32)"
_GENERAL_ADVICE = "another --seed, more --steps or --time, a larger model, --polish, or --min-score"


def _describe_attempts(report: Report) -> str:
    counts = Counter(algorithm for algorithm, _ in report.training)
    names = [name if count == 1 else f"{name} ({count} times)" for name, count in counts.items()]
    return (
        f"Training ran {', '.join(names) or 'no complete stage'} in {report.training_steps:,} "
        f"steps, and ended because {report.stop_reason}."
    )


def _diagnose_training(report: Report) -> tuple[str, str]:
    """Return the most likely cause of a low score, and what to try."""
    wide, threshold = report.wide_network_score, report.threshold
    baselines = [score.ci[1] for score in (report.random_play, report.neutral_action) if score]
    best_mean = max(report.mean, wide.mean if wide else report.mean)
    if threshold is not None and report.mean >= threshold:
        cause = "The mean reaches the threshold, but the returns vary too much to show it."
        return cause, "--polish to remove rare failures, or more --steps or --time"
    if wide and wide.ci[0] > report.ci[1] and (threshold is None or wide.mean >= threshold):
        cause = "The wide network learned the task, but the small model could not imitate it."
        return cause, f"{_LARGER_MODEL}, with wide.json as the --teacher"
    restart_count = sum(name in ("wide-ppo", "sac", "ppo") for name, _ in report.training)
    if restart_count < 2 or (report.training_steps or 0) < _MIN_CONCLUSIVE_STEPS:
        cause = "The budget ended before training could try other settings in full."
        return cause, "more --steps or --time, or --method sac if steps are expensive"
    if best_mean <= max(baselines, default=best_mean - 1):
        cause = "No learner did better than random play or a neutral action."
        return cause, "a reward that grows with partial progress, or a --teacher"
    cause = "Several learners stalled, at a local optimum or at the best score that is possible."
    return cause, "reward shaping or another gamma in a --config file, or a lower --min-score"


def list_advice(report: Report) -> list[str]:
    """Return the lines to print after the failed criteria."""
    lines, changes = [], []
    differences = [difference for difference in (report.drop, report.gap) if difference]
    failed = [difference for difference in differences if not difference.passed]
    is_unsolved = report.solved is False or not failed
    # A score below the threshold stops the sequential test while differences are inconclusive.
    if is_unsolved:
        failed = [difference for difference in failed if difference.conclusion != "inconclusive"]
    if report.drop in failed:
        changes.append("more --bits, --scales input, or a larger --max-drop")
    if report.gap in failed:
        changes.append(f"{_LARGER_MODEL}, or --max-gap")
    if is_unsolved and report.stop_reason and not (failed or report.gap):
        cause, change = _diagnose_training(report)
        lines, changes = [_describe_attempts(report), cause], [change]
    elif is_unsolved:
        changes.append(_GENERAL_ADVICE)
    guide = ["docs/troubleshooting.md has further steps."] if lines else []
    return [*lines, f"Try {'; or '.join(changes)}.", *guide]
