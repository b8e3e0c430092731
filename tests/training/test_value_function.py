import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.interpolate import BSpline

from distill import Basis
from distill.policy.layers.basis import Atom, Splines, evaluate_spline
from distill.policy.layers.preprocessing import MinMaxScale
from distill.policy.policy import apply_layers
from distill.training.wavelets import kernel
from distill.training.wavelets.value_function import ValueFunction

CUBE = np.array([[0.0] * 3, [1.0] * 3])
SCALING = MinMaxScale((0,) * 3, (1,) * 3)


def sample_points(rng):
    """Random observations, and others on the cube's faces, on knots and outside it."""
    return np.vstack([rng.random((15, 3)), rng.choice([-0.5, 0, 0.25, 0.5, 1, 7], (15, 3))])


def create_random_values(basis, rng, outputs=2):
    values = ValueFunction(basis, CUBE, outputs)
    cells = values.tables.cells[:, :2000]
    cells["weight"] = rng.normal(size=cells.shape) * cells["present"]
    return values


def list_features(values, output):
    is_present = values.tables.cells["present"].astype(bool)
    features = values.export_basis()[0].features
    return list(itertools.compress(features, is_present[output, is_present.any(axis=0)]))


@pytest.mark.parametrize("order", range(8))
def test_atoms_are_scipys_b_splines_with_unit_norm(order):
    reference = BSpline.basis_element(range(order + 2), extrapolate=False)
    norm = math.sqrt(quad(lambda u: reference(u) ** 2, 0, order + 1, points=range(order + 2))[0])
    u = np.linspace(-1.001, order + 2, 300)
    np.testing.assert_allclose(
        evaluate_spline(u, order), np.nan_to_num(reference(u)) / norm, atol=1e-12
    )


@given(st.integers(0, 3), st.integers(0, 2))
def test_feature_counts_match_the_formulas(order, scale):
    atoms = order + 2**scale
    counts = {"fixed": atoms**3, "awr": atoms**3, "decoupled": 3 * atoms, "mawb": 3 * atoms}
    for kind, count in {**counts, "fourier": (order + 1) ** 3}.items():
        assert ValueFunction(Basis(kind, order, scale), CUBE, 2).size == 2 * count


@given(st.integers(0, 3), st.integers(0, 2), st.integers(0, 99), st.sampled_from(["mawb", "awr"]))
def test_splitting_and_combining_leave_values_unchanged(order, scale, seed, kind):
    rng = np.random.default_rng(seed)
    values, observations = create_random_values(Basis(kind, order, scale), rng), sample_points(rng)
    expected = [values.compute_values(observation) for observation in observations]
    for _ in range(6):
        features = list_features(values, 0)
        left, right = (features[i] for i in rng.integers(len(features), size=2))
        if not {atom.dimension for atom in left} & {atom.dimension for atom in right}:
            values.combine_features(left, right, 0)
        values.split_feature(left, 0, rng.integers(len(left)))
    np.testing.assert_allclose(
        [values.compute_values(observation) for observation in observations],
        expected,
        rtol=0,
        atol=1e-10,
    )
    features = list_features(values, 0)
    assert len(set(features)) + len(list_features(values, 1)) == values.size
    assert all(-order <= atom.shift < 2**atom.scale for feature in features for atom in feature)
    layer, weights = values.export_basis()
    np.testing.assert_allclose(
        apply_layers([SCALING, layer], observations) @ weights, expected, rtol=0, atol=1e-10
    )


def test_the_compiled_fourier_basis_equals_the_layer():
    rng = np.random.default_rng(0)
    values, observations = create_random_values(Basis("fourier", 3), rng), sample_points(rng)
    layer, weights = values.export_basis()
    expected = apply_layers([SCALING, layer], observations) @ weights
    np.testing.assert_allclose(
        [values.compute_values(observation) for observation in observations], expected, atol=1e-10
    )


def test_online_statistics_equal_the_papers_sum():
    rng = np.random.default_rng(0)
    values = ValueFunction(Basis("mawb", 2, 1, split_tolerance=1e9, combine_tolerance=1e9), CUBE, 1)
    observations, errors = rng.random((300, 3)), rng.normal(size=300)
    for observation, error in zip(observations, errors, strict=True):
        values.compute_values(observation)
        values.apply_error(0, error)

    def compute_paper_sum(feature, volume, signal):
        phi = apply_layers([Splines.from_features([feature], 3, 2)], observations)[:, 0]
        terms = (signal * phi)[phi > 0]
        count = len(terms)
        return (count - 1) / count * volume * 0.01 * (0.99 ** np.arange(count)[::-1] @ terms)

    present, child = (Atom(0, 1, 1),), (Atom(0, 2, 3),)
    product = (Atom(0, 1, 1), Atom(2, 1, -2))
    assert values.get_relevance(child, 0) == pytest.approx(compute_paper_sum(child, 0.25, errors))
    assert values.get_relevance(product, 0) == pytest.approx(
        compute_paper_sum(product, 0.25, errors)
    )
    cell = values.tables.cells[0, 1 + list_features(values, 0).index(present)]
    for total, signal in (("relevance", errors), ("observed", abs(errors))):
        online = kernel.scale_statistic(cell[total], cell["visits"], 0.5)
        assert online == pytest.approx(compute_paper_sum(present, 0.5, signal))


def test_candidate_statistics_are_kept_beyond_the_initial_hash_table_size():
    values = ValueFunction(Basis("ibfdd", 0, 8, combine_tolerance=1e9), CUBE[:, :2], 1)
    initial_capacity = len(values.tables.candidates)
    shifts = list(itertools.product(range(256), range(160)))
    for shift in (shifts[0], *shifts, shifts[-1]):
        values.compute_values(np.add(shift, 0.5) / 256)
        values.apply_error(0, 1.0)
    assert values.state["candidate_count"] > len(shifts) > initial_capacity
    expected = (2 - 1) / 2 * 256**-2 * 0.01 * (0.99 + 1)  # two visits, each with an error of 1
    for x, y in (shifts[0], shifts[-1]):
        assert values.get_relevance((Atom(0, 8, x), Atom(1, 8, y)), 0) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["fixed", "fourier"])
def test_sparse_sarsa_equals_the_textbook_update(kind):
    rng = np.random.default_rng(0)
    values = create_random_values(Basis(kind, 2, 1), rng)
    values.state["step_size"], values.state["gamma"], values.state["trace_decay"] = 0.01, 0.98, 0.9
    layer, weights = values.export_basis()
    rates = 1 / np.linalg.norm(layer.frequencies.array, axis=1).clip(1) if kind == "fourier" else 1
    observations, traces = rng.random((41, 3)), np.zeros_like(weights)
    features = apply_layers([layer], observations)
    action = kernel.start_episode(values.tables, observations[0], 0.5)
    for t in range(40):
        next_action, _ = kernel.run_sarsa_step(
            values.tables, observations[t + 1], -1.0, t == 39, 0.5
        )
        assert next_action == (features[t + 1] @ weights).argmax()
        next_value = 0 if t == 39 else 0.98 * features[t + 1] @ weights[:, next_action]
        error = -1 + next_value - features[t] @ weights[:, action]
        traces[:, action] += features[t] * rates
        weights, traces, action = weights + 0.01 * error * traces, traces * 0.98 * 0.9, next_action
    np.testing.assert_allclose(values.export_basis()[1], weights, atol=2e-4)
