"""A run's learning curve, as a table and as a plot."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from distill import files
from distill.storage.plots import encode_png
from distill.storage.report import Report
from distill.training.state import CurvePoint


def _plot_curve(points: Sequence[CurvePoint], report: Report) -> bytes:
    figure = Figure((7.5, 4))
    figure.subplots_adjust(0.11, 0.13, 0.78, 0.96)
    axes, colors = figure.subplots(), dict[str, str]()
    for (_, algorithm), group in itertools.groupby(points, lambda p: (p.stage_index, p.algorithm)):
        steps, scores = zip(*((point.steps, point.score) for point in group), strict=True)
        label = None if algorithm in colors else algorithm
        color = colors.setdefault(algorithm, f"C{len(colors)}")
        axes.plot(steps, scores, ".-", color=color, markersize=3, label=label)
    levels = {
        "emitted file": (report.mean, "-"),
        "threshold": (report.threshold, "--"),
        "random play": (report.random_play.mean if report.random_play else None, ":"),
    }
    for label, (score, line_style) in levels.items():
        if score is not None:
            axes.axhline(score, color="0.3", linestyle=line_style, linewidth=1, label=label)
    axes.set(xlabel="simulator steps", ylabel="mean return on training episodes")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return encode_png(figure)


def write_learning_curve(
    points: Sequence[CurvePoint], report: Report, csv_path: Path, png_path: Path
) -> list[Path]:
    rows = (f"{p.steps},{p.stage_index + 1},{p.algorithm},{p.score:.7g}\n" for p in points)
    files.write_atomically(csv_path, "steps,stage,algorithm,score\n" + "".join(rows))
    files.write_atomically(png_path, _plot_curve(points, report))
    return [csv_path, png_path]
