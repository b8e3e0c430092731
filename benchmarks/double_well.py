"""Fit one eigen neuron of four eigenvalues to a double well, and plot it.

python benchmarks/double_well.py
"""

from pathlib import Path

import numpy as np

from distill import Model, Policy, files
from distill.policy.layers.base import NUMPY
from distill.policy.layers.heads import create_head
from distill.policy.provenance import Environment
from distill.policy.spaces import Box
from distill.simulation.simulator import EpisodeBatch
from distill.storage import plots
from distill.training.dagger import ImitationDataset, fit_student

X = np.linspace(-2, 2, 801)[:, None]


def compute_double_well(x):
    """A sharp ridge at 0, and a smooth well on each side."""
    return (abs(x) - 1) ** 2


def compute_max_error(policy):
    return abs(policy.compute_outputs(X) - compute_double_well(X)).max()


def fit_double_well():
    action_space = Box((1,), "float64", (None,), (None,))
    samples = EpisodeBatch(np.empty(0), len(X), X, labels=compute_double_well(X))
    dataset, policies = ImitationDataset(None, samples), []  # labelled, so it needs no teacher
    options = {"update_count": 3000, "learning_rate": 0.2, "temperature": 0.5}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        layers = (*Model(eigenvalues=4).create_layers(X, 1, rng), *create_head(action_space))
        policy = Policy(Environment(None), Box((1,), "float64"), action_space, layers)
        policies.append(fit_student(policy, dataset, rng, is_untrained=True, **options))
    return min(policies, key=compute_max_error)


if __name__ == "__main__":
    policy = fit_double_well()
    arrays = {name: array for (_, name), array in policy.parameters.items()}
    figure = plots.Figure((8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(X, policy.layers[0].spectrum(X, arrays, NUMPY)[:, 0])
    left.set(title="The four eigenvalues", xlabel="x")
    right.plot(X, compute_double_well(X), color="0.8", linewidth=6, label="(|x| - 1)²")
    right.plot(X, policy.compute_outputs(X), label="max + min")
    right.set(title="The neuron", xlabel="x")
    right.legend()
    files.write_atomically(
        Path(__file__).parent.parent / "docs/double-well.png", plots.encode_png(figure)
    )
    print(f"Largest error: {compute_max_error(policy):.4f}")
