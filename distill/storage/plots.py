"""Plots of learning curves, value surfaces, and score against bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from distill.policy.layers.basis import Splines
from distill.policy.layers.preprocessing import MinMaxScale
from distill.policy.policy import Policy, apply_layers
from distill.simulation.statistics import compute_t_interval, find_pareto_front


def encode_png(figure: Figure, comment: str | None = None) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": None, "Comment": comment})
    return content.getvalue()


def plot_curves(axes: Axes, rows: Sequence[Sequence[float]], label: str | None = None) -> None:
    """Draw the mean of several learners' values by episode, with its 95% interval."""
    length = min(map(len, rows))
    bin_size = max(1, length // 50)
    values = np.array([row[: length - length % bin_size] for row in rows], dtype=np.float64)
    values = values.reshape(len(rows), -1, bin_size).mean(axis=2)
    episodes = bin_size * (np.arange(values.shape[1]) + 0.5)
    axes.plot(episodes, values.mean(axis=0), label=label)
    if len(rows) > 1:
        low, high = np.transpose([compute_t_interval(column) for column in values.T])
        axes.fill_between(episodes, low, high, alpha=0.2)
    axes.set_xlabel("episode")


def _plot_surface(axes: Axes, policy: Policy, is_value_function: bool) -> None:
    """Draw a two-dimensional policy's largest output, and outline its finest features."""
    scaler, basis = policy.preprocessing_layers[-2:]
    assert isinstance(scaler, MinMaxScale)
    low, span = np.array(scaler.low), np.subtract(scaler.high, scaler.low)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 120, endpoint=False)] * 2), -1).reshape(-1, 2)
    outputs = policy.compute_body_outputs(apply_layers([basis], grid))
    surface = outputs.max(axis=1).reshape(120, 120)
    extent = (scaler.low[0], scaler.high[0], scaler.low[1], scaler.high[1])
    axes.figure.colorbar(axes.imshow(surface, origin="lower", extent=extent, aspect="auto"))
    title = "Value" if is_value_function else "Largest output"
    axes.set(xlabel="input 0", ylabel="input 1", title=title)
    if not isinstance(basis, Splines):
        return
    min_scale = min(atom.scale for feature in basis.features for atom in feature)
    for feature in basis.features:
        if any(atom.scale > min_scale for atom in feature):
            box = np.array([[0.0, 0.0], [1.0, 1.0]])
            for dimension, scale, shift in feature:
                box[:, dimension] = np.array([shift, shift + basis.order + 1]) / 2**scale
            start, end = low + box.clip(0, 1) * span
            axes.add_patch(Rectangle(start, *(end - start), fill=False, color="w", alpha=0.3))
    axes.set_title(f"{title}, and the supports of split features")


def plot_learning(runs: Sequence[Any], policy: Policy) -> bytes | None:
    """Plot Sarsa's returns and basis size, and the value surface of a two-dimensional task."""
    runs = [run for run in runs if run.returns]
    is_two_dimensional = policy.widths[len(policy.preprocessing_layers) - 1] == 2
    if not runs and not is_two_dimensional:
        return None
    panel_count = (2 if runs else 0) + (1 if is_two_dimensional else 0)
    figure = Figure((4.8 * panel_count, 3.8), layout="constrained")
    axes = figure.subplots(1, panel_count, squeeze=False)[0]
    if runs:
        plot_curves(axes[0], [run.returns for run in runs])
        axes[0].set_title(f"Return while learning ({len(runs)} learners)")
        plot_curves(axes[1], [run.sizes for run in runs])
        axes[1].set_title("Features over all actions")
        # Fine-tuning keeps only the differences between actions, so values come from Sarsa.
        policy = max(runs, key=lambda run: np.mean(run.returns[-50:])).latest
    if is_two_dimensional:
        _plot_surface(axes[-1], policy, bool(runs))
    return encode_png(figure)


def plot_score_against_bytes(
    axes: Axes,
    groups: Mapping[str, Sequence[Any]],
    threshold: float | None,
    frontier_candidates: Sequence[Any],
) -> None:
    """Plot rows that have `bytes`, `mean` and `ci`, and the frontier of `frontier_candidates`."""
    for label, rows in groups.items():
        errors = np.transpose([(row.mean - row.ci[0], row.ci[1] - row.mean) for row in rows])
        sizes, means = [row.bytes for row in rows], [row.mean for row in rows]
        # A dollar sign would start matplotlib's mathtext mode.
        escaped_label = label.replace("$", r"\$")
        axes.errorbar(sizes, means, errors.clip(0), fmt="o", capsize=2, label=escaped_label)
    if points := [(row.bytes, row.mean) for row in frontier_candidates]:
        sizes, means = np.transpose([points[index] for index in find_pareto_front(points)])
        axes.step(sizes, means, where="post", color="0.5", linewidth=1, label="frontier")
    if threshold is not None:
        axes.axhline(threshold, color="C3", linestyle="--", linewidth=1, label="threshold")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="bytes", ylabel="mean score")
