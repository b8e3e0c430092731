"""A value function whose basis can split and combine its features."""

import itertools
import math
from functools import cache

import numpy as np
from scipy.special import binom

from distill.policy.layers.basis import (
    Atom,
    Feature,
    Fourier,
    Splines,
    compute_spline_terms,
    list_atoms,
)
from distill.training.wavelets import kernel
from distill.training.wavelets.config import MAX_FEATURES, Basis


@cache
def _create_atom_table(dimensions: int, order: int) -> np.ndarray:
    atoms = np.array(list_atoms(dimensions, kernel.SCALE_LIMIT, order))
    table = np.zeros(len(atoms), kernel.ATOM)
    table["dimension"], table["scale"], table["shift"] = _, scale, shift = atoms.T
    table["volume"] = (np.minimum(shift + order + 1, 2**scale) - np.maximum(shift, 0)) / 2**scale
    # A product's key is the sum of its atoms' keys, so candidates need no list of atoms.
    table["key"] = 2 * np.random.default_rng(0).integers(2**55, size=len(atoms))
    return table


def _compute_children(feature: Feature, index: int, order: int) -> dict[Feature, float]:
    """Return the features, finer in atom `index`, whose weighted sum is `feature` in the cube."""
    dimension, scale, shift = feature[index]
    coefficients = binom(order + 1, range(order + 2)) / 2**order
    return {
        (*feature[:index], Atom(dimension, scale + 1, child_shift), *feature[index + 1 :]): weight
        for child_shift, weight in enumerate(coefficients, 2 * shift)
        if -order <= child_shift < 2 ** (scale + 1)
    }


class ValueFunction:
    """One weighted sum of features for each output. `bounds` has the shape (2, inputs)."""

    def __init__(self, basis: Basis, bounds: np.ndarray, output_count: int) -> None:
        self._dimensions = dimensions = bounds.shape[1]
        basis.check_size(dimensions)
        self._basis, self._order = basis, basis.degree
        is_fourier, adapts = basis.kind == "fourier", basis.can_split or basis.can_combine
        # A feature's prefixes take nodes too. Unwritten pages of these tables are not allocated.
        capacity = 2 * basis.count_features(dimensions) + dimensions
        capacity += 4 * MAX_FEATURES if adapts else 0
        grid = itertools.product(range(self._order + 1), repeat=dimensions) if is_fourier else ()
        self.tables = tables = kernel.Tables(
            state=np.zeros(1, kernel.STATE),
            bounds=np.array(bounds, np.float64, order="C"),
            terms=np.array(compute_spline_terms(0 if is_fourier else self._order)),
            frequencies=np.array(list(grid), np.float64).reshape(-1, dimensions),
            atoms=_create_atom_table(dimensions, 0 if is_fourier else self._order).copy(),
            nodes=np.zeros(capacity, kernel.NODE),
            cells=np.zeros((output_count, capacity), kernel.CELL),
            candidates=np.zeros(2 ** min(13 + dimensions, 20) if adapts else 2, kernel.CANDIDATE),
            observations=np.zeros((2, dimensions)),
            active=np.zeros((2, capacity), kernel.ACTIVE_FEATURE),
            traces=np.zeros(output_count * capacity, np.int64),
        )
        self.state = tables.state[0]
        self.state["order"], tables.nodes[0]["volume"] = self._order, 1
        self._features: list[Feature] = [()]
        self._nodes: dict[Feature, int] = {(): 0}
        self.size = len(tables.frequencies) * output_count
        if count := len(tables.frequencies):
            tables.nodes["rate"][:count] = 1 / np.linalg.norm(tables.frequencies, axis=1).clip(1)
            tables.cells["present"][:, :count] = 1
        else:
            for feature in basis.list_initial_features(dimensions):
                for output in range(output_count):
                    self.add_feature(feature, output)
        self.set_tolerances(basis.split_tolerance, basis.combine_tolerance)

    def set_tolerances(self, split: float | None, combine: float | None) -> None:
        """Set the tolerances. None disables that kind of change."""
        for name, tolerance, is_supported in (
            ("split_tolerance", split, self._basis.can_split),
            ("combine_tolerance", combine, self._basis.can_combine),
        ):
            is_enabled = is_supported and not self.is_full
            self.state[name] = tolerance if is_enabled and tolerance is not None else math.inf

    @property
    def is_full(self) -> bool:
        free_node_count = len(self.tables.nodes) - len(self._features)
        max_size = self._basis.most_features or MAX_FEATURES
        return self.size >= max_size or free_node_count < (self._order + 3) * self._dimensions

    def _get_atom_indices(self, feature: Feature) -> list[int]:
        return [kernel.get_atom_index.py_func(self._order, *atom) for atom in feature]

    def _find_node(self, feature: Feature) -> int:
        """Return the index of the feature's node, inserting it and its prefixes if absent."""
        if feature not in self._nodes:
            parent_index, last = self._find_node(feature[:-1]), feature[-1]
            nodes, atom_index = self.tables.nodes, self._get_atom_indices(feature)[-1]
            parent, atom = nodes[parent_index], self.tables.atoms[atom_index]
            node = self._nodes[feature] = len(self._features)
            self._features.append(feature)
            key, mask = parent["key"] + atom["key"], parent["input_mask"] | 1 << last.dimension
            volume = parent["volume"] * atom["volume"]
            nodes[node] = (atom_index, parent_index, 0, parent["child"], key, mask, volume, 1.0)
            parent["child"] = node
            self.state["scale_count"] = max(self.state["scale_count"], last.scale + 1)
        return self._nodes[feature]

    def _find_candidate(self, feature: Feature, output: int) -> np.void:
        key = int(self.tables.atoms["key"][self._get_atom_indices(feature)].sum())
        return self.tables.candidates[kernel.find_candidate(self.tables, key, output)]

    def _rehash_candidates(self) -> None:
        """Move the candidates to a hash table of twice the size."""
        previous, self.state["candidate_count"] = self.tables.candidates, 0
        self.tables = tables = self.tables._replace(
            candidates=np.zeros(2 * len(previous), kernel.CANDIDATE)
        )
        for candidate in previous[previous["key"] != 0]:
            tables.candidates[kernel.find_candidate(tables, candidate["key"], 0)] = candidate

    def _set_present(self, feature: Feature, output: int, is_present: bool) -> None:
        cell = self.tables.cells[output, self._find_node(feature)]
        cell["trace"] = kernel.TRACE_SENTINEL if cell["trace"] else 0
        cell["weight"] = cell["relevance"] = cell["observed"] = cell["visits"] = 0
        cell["present"] = is_present
        self.size += 1 if is_present else -1
        if self._basis.can_combine:
            candidate = self._find_candidate(feature, output)
            candidate["present"], candidate["relevance"], candidate["visits"] = is_present, 0, 0
            if kernel.needs_rehash.py_func(self.tables):
                self._rehash_candidates()

    def add_feature(self, feature: Feature, output: int, weight: float = 0.0) -> None:
        """Add `feature`, or add `weight` to it if it is present."""
        cell = self.tables.cells[output, self._find_node(feature)]
        if not cell["present"]:
            self._set_present(feature, output, True)
        cell["weight"] += weight

    def split_feature(self, feature: Feature, output: int, index: int) -> None:
        """Replace the atom `feature[index]` by its children. No value changes."""
        weight = self.tables.cells[output, self._nodes[feature]]["weight"]
        self._set_present(feature, output, False)
        for child, coefficient in _compute_children(feature, index, self._order).items():
            self.add_feature(child, output, coefficient * weight)

    def combine_features(self, left: Feature, right: Feature, output: int) -> None:
        self.add_feature(tuple(sorted(left + right)), output)

    def get_relevance(self, feature: Feature, output: int) -> float:
        """Return the paper's rho for a candidate child or product."""
        candidate = self._find_candidate(feature, output)
        volume = self.tables.atoms["volume"][self._get_atom_indices(feature)].prod()
        return kernel.scale_statistic.py_func(candidate["relevance"], candidate["visits"], volume)

    def adapt_basis(self) -> None:
        """Make the changes that the last update requested."""
        output, (left, right) = int(self.state["updated_action"]), self.state["factor_nodes"]
        if kernel.needs_rehash.py_func(self.tables):
            self._rehash_candidates()
        if left:
            self.combine_features(self._features[left], self._features[right], output)
        if feature := self._features[self.state["split_node"]]:

            def compute_mean_relevance(index: int) -> float:
                children = _compute_children(feature, index, self._order)
                return float(np.mean([self.get_relevance(child, output) for child in children]))

            indices = [i for i, atom in enumerate(feature) if atom.scale + 1 < kernel.SCALE_LIMIT]
            self.split_feature(feature, output, max(indices, key=compute_mean_relevance))
        if self.is_full:
            self.set_tolerances(None, None)
        kernel.update_active_features(self.tables)

    def compute_values(self, observation: np.ndarray) -> np.ndarray:
        """Make `observation` the current one, and return each output's value there."""
        kernel.set_observation(self.tables, observation)
        buffer, outputs = self.state["buffer"], range(len(self.tables.cells))
        return np.array([kernel.compute_value(self.tables, buffer, output) for output in outputs])

    def apply_error(self, output: int, error: float) -> None:
        """Update one output at the current observation, and adapt the basis."""
        if kernel.update_weights(self.tables, self.state["buffer"], output, error):
            self.adapt_basis()

    def export_basis(self) -> tuple[Splines | Fourier, np.ndarray]:
        """Return the basis as a layer, and its weights, of shape (features, outputs)."""
        cells, frequencies = self.tables.cells, self.tables.frequencies
        if count := len(frequencies):
            layer = Fourier.from_array(frequencies.astype(np.int64))
            return layer, cells["weight"][:, :count].T.copy()
        nodes = np.flatnonzero(cells["present"][:, : len(self._features)].any(axis=0))
        features, weights = [self._features[node] for node in nodes], cells["weight"][:, nodes].T
        return Splines.from_features(features, self._dimensions, self._order), weights
