"""The text and JSON output of the commands."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import click

from distill.cli.advice import list_advice
from distill.cli.tables import SCORE_COLUMNS, format_score_cells, print_table

if TYPE_CHECKING:
    from distill.storage.comparison import Comparison, Row
    from distill.storage.report import Report


def print_json(document: Any) -> None:
    from distill import files

    click.echo(files.to_json(document), nl=False)


def print_output(document: Any, text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        click.echo(text, nl=False)


def _describe_episodes(report: Report) -> list[str]:
    lines = []
    if report.mean_length is not None:
        success = "" if report.success_rate is None else f", and {report.success_rate:.1%} succeed"
        lines.append(
            f"Episodes last {report.mean_length:,.1f} steps on average; {report.terminated:.1%} "
            f"terminate before a time limit{success}."
        )
    if report.distinct_episodes == 1:
        lines.append(
            "Every episode is the same: the environment is deterministic or ignores its seed, so "
            "this score is of a single episode."
        )
    return lines


def _describe_outcome(report: Report) -> str:
    if report.threshold is None:
        reason = " with these arguments" if report.env_args else ""
        return f"{report.env or 'The task'} has no threshold{reason}."
    if report.solved:
        return f"Solved: the interval is above {report.threshold:g}."
    if report.ci[1] < report.threshold:
        return f"Not solved: the threshold is {report.threshold:g}."
    return f"Not solved: inconclusive, as the interval contains the threshold {report.threshold:g}."


def _print_report(report: Report, paths: Sequence[Path], with_advice: bool) -> None:
    name = f"{report.target} file" if report.target else "script"
    name = f"{report.bits}-bit {name}" if report.bits else name
    rows = [[name, *format_score_cells(report.bytes, report.score)]]
    if report.drop:
        rows.insert(0, ["original", *format_score_cells(report.full_bytes, report.drop.other)])
    if report.gap:
        rows.insert(0, ["teacher", *format_score_cells(report.teacher_bytes, report.gap.other)])
    if wide_score := report.wide_network_score:
        rows.insert(0, ["wide network", *format_score_cells(report.wide_network_bytes, wide_score)])
    baselines = {"random play": report.random_play, "neutral action": report.neutral_action}
    rows += [[name, *format_score_cells(None, score)] for name, score in baselines.items() if score]
    print_table(("", *SCORE_COLUMNS), rows)
    lines = ["", *_describe_episodes(report)]
    lines += [report.preset] if report.preset else []
    if report.spread:
        means = [mean for _, mean in report.spread]
        low, median_score, high = map(report.score.format, (min(means), median(means), max(means)))
        lines.append(
            f"On training episodes, {len(means)} seeds scored from {low} to {high}, with a "
            f"median of {median_score}. Seed {report.seeds.training} was the best."
        )
    if report.training:
        stages = (f"{method} {report.score.format(score)}" for method, score in report.training)
        lines.append(f"On training episodes: {', then '.join(stages)}.")
    lines += [f"Paired drop: {report.drop}."] if report.drop else []
    lines += [f"Gap to the teacher: {report.gap}."] if report.gap else []
    lines.append(_describe_outcome(report))
    lines.append(f"The file has {report.file_bytes:,} bytes of text.")
    if paths:
        lines.append(f"Wrote {', '.join(map(str, paths))}")
    click.echo("\n".join(lines))
    if report.problems:
        click.echo(f"The check failed: {'; '.join(report.problems)}.", err=True)
    if with_advice and report.problems:
        click.echo("\n".join(list_advice(report)), err=True)


def print_result(
    report: Report, paths: Sequence[Path], as_json: bool, *, with_advice: bool = False
) -> int:
    """Print `report` and the written `paths`, and return the exit status."""
    if as_json:
        import msgspec

        print_json({**msgspec.to_builtins(report), "files": list(paths)})
    else:
        _print_report(report, paths, with_advice)
    return 0 if report.passed else 1


def _has_footnote(row: Row) -> bool:
    """Return whether the drop is inconclusive although the row's verdict is decided."""
    return row.drop_conclusion == "inconclusive" and row.verdict != "too close"


def _format_comparison_row(row: Row) -> list[Any]:
    drop, low, high = map(row.score.format, (row.drop, *row.drop_ci))
    verdict = "inconclusive" if row.verdict == "too close" else row.verdict
    return [
        row.policy,
        row.bits,
        ", ".join(filter(None, (row.method, row.ablation))),
        *format_score_cells(row.bytes, row.score),
        f"{drop} ({low} to {high})" if row.drop_conclusion else "",
        f"{row.action_error:.3f}",
        f"{row.file_bytes:,}",
        f"{verdict}*" if _has_footnote(row) else verdict,
    ]


def print_comparison(comparison: Comparison) -> None:
    headers = ["policy", "bits", "method", *SCORE_COLUMNS]
    headers += ["drop", "action error", "file bytes", "verdict"]
    first_column = 0 if len({row.policy for row in comparison.rows}) > 1 else 1
    rows = [_format_comparison_row(row)[first_column:] for row in comparison.rows]
    optional = ("file bytes", "action error", "failures", "episodes", "95% interval")
    print_table(headers[first_column:], rows, optional=optional)
    if any(map(_has_footnote, comparison.rows)):
        click.echo("* The drop is inconclusive: its interval contains the limit.")
    baselines = (comparison.random_play, comparison.neutral_action)
    random_mean, neutral_mean = (score.format(score.mean) for score in baselines)
    click.echo(f"\nRandom play scores {random_mean}, and a constant neutral action {neutral_mean}.")
    directory = comparison.folder
    if comparison.smallest:
        click.echo(f"The smallest that passes is {Path(directory, comparison.smallest)}")
        click.echo(f"On new seeds, it scores {comparison.smallest_score}.")
    else:
        click.echo("No row passes.")
    click.echo(f"Wrote compare.csv, compare.json, compare.png and each row's policy to {directory}")
