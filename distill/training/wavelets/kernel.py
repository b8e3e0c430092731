"""The compiled inner loops. A step reads only the active features and the nonzero traces.

Features form a prefix tree of atoms, so a subtree whose atom is zero is skipped. A Fourier basis
has `frequencies` instead, and all its features are active.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

SCALE_LIMIT = 9
# A trace is nonzero for as long as `Tables.traces` lists it.
TRACE_SENTINEL = 1e-300
_MIN_TRACE = 1e-4
_DECAY = 0.99


def _create_dtype(**fields: type | str) -> np.dtype:
    return np.dtype(list(fields.items()))


ATOM = _create_dtype(value=float, volume=float, key=int, dimension=int, scale=int, shift=int)
NODE = _create_dtype(
    atom=int, parent=int, child=int, sibling=int, key=int, input_mask=int, volume=float, rate=float
)
# One for each node and action. `relevance` and `observed` are decayed sums of error times feature.
CELL = _create_dtype(
    weight=float, trace=float, present=int, relevance=float, observed=float, visits=float
)
# The same statistics for functions that are not features yet, in a hash table.
CANDIDATE = _create_dtype(key=int, last_update=int, present=int, relevance=float, visits=float)
ACTIVE_FEATURE = _create_dtype(node=int, value=float)
# A learner's scalars. The update of `updated_action` requests splitting `split_node` and combining
# `factor_nodes`, where node 0 means no request. `buffer` indexes the current observation.
STATE = _create_dtype(
    **dict.fromkeys(["step_size", "gamma", "trace_decay", "epsilon", "error"], float),
    **dict.fromkeys(["split_tolerance", "combine_tolerance"], float),
    **dict.fromkeys(["order", "buffer", "action", "updated_action", "split_node"], int),
    **dict.fromkeys(["scale_count", "trace_count", "candidate_count", "update_count"], int),
    **dict.fromkeys(["active_counts", "factor_nodes"], "2i8"),
    is_normalized=bool,
)


class Tables(NamedTuple):
    """One learner's memory. `observations` and `active` hold this step and the previous one."""

    state: np.ndarray  # one record, as numba unboxes an array faster than a scalar record
    bounds: np.ndarray
    terms: np.ndarray
    frequencies: np.ndarray
    atoms: np.ndarray
    nodes: np.ndarray
    cells: np.ndarray
    candidates: np.ndarray
    observations: np.ndarray
    active: np.ndarray
    traces: np.ndarray


@njit(cache=True)
def get_atom_index(order: int, dimension: int, scale: int, shift: int) -> int:
    atoms_per_dimension = order * SCALE_LIMIT + (1 << SCALE_LIMIT) - 1
    return dimension * atoms_per_dimension + order * scale + (1 << scale) - 1 + shift + order


@njit(cache=True)
def _evaluate_spline(u: float, order: int, terms: np.ndarray) -> float:
    if order == 0:
        return 1.0 if 0 <= u < 1 else 0.0
    v, value = min(u, order + 1 - u), 0.0
    for t in range(len(terms)):
        if v > t:
            value += terms[t] * (v - t) ** order
    return value


@njit(cache=True)
def _set_atoms(tables: Tables, observation: np.ndarray, is_active: bool) -> None:
    order, atoms, terms = tables.state[0]["order"], tables.atoms, tables.terms
    for dimension in range(len(observation)):
        for scale in range(tables.state[0]["scale_count"]):
            u = observation[dimension] * (1 << scale)
            for shift in range(int(u) - order, int(u) + 1):
                value = _evaluate_spline(u - shift, order, terms) if is_active else 0.0
                atoms[get_atom_index(order, dimension, scale, shift)]["value"] = value


@njit(cache=True)
def update_active_features(tables: Tables) -> None:
    """List the features that are nonzero at the current observation."""
    buffer, nodes, atoms = tables.state[0]["buffer"], tables.nodes, tables.atoms
    observation, active = tables.observations[buffer], tables.active[buffer]
    frequencies, count = tables.frequencies, len(tables.frequencies)
    for node in range(count):
        phase = 0.0
        for dimension in range(len(observation)):
            phase += frequencies[node, dimension] * observation[dimension]
        active[node]["node"], active[node]["value"] = node, np.cos(np.pi * phase)
    if count == 0:
        _set_atoms(tables, observation, True)
        active[0]["node"], active[0]["value"] = 0, 1.0
        count, visited = 1, 0
        while visited < count:
            child = nodes[active[visited]["node"]]["child"]
            while child:
                value = atoms[nodes[child]["atom"]]["value"]
                if value > 0:
                    active[count]["node"] = child
                    active[count]["value"] = active[visited]["value"] * value
                    count += 1
                child = nodes[child]["sibling"]
            visited += 1
        _set_atoms(tables, observation, False)
    tables.state[0]["active_counts"][buffer] = count


@njit(cache=True)
def set_observation(tables: Tables, observation: np.ndarray) -> None:
    """Swap the buffers, and store `observation` scaled to the unit cube."""
    buffer = tables.state[0]["buffer"] = 1 - tables.state[0]["buffer"]
    low, high = tables.bounds[0], tables.bounds[1]
    for i in range(len(observation)):
        scaled = (observation[i] - low[i]) / (high[i] - low[i])
        tables.observations[buffer, i] = min(scaled, 1 - 2.0**-20) if scaled > 0 else 0.0
    update_active_features(tables)


@njit(cache=True)
def compute_value(tables: Tables, buffer: int, action: int) -> float:
    active, cells, total = tables.active[buffer], tables.cells[action], 0.0
    for i in range(tables.state[0]["active_counts"][buffer]):
        total += cells[active[i]["node"]]["weight"] * active[i]["value"]
    return total


@njit(cache=True)
def _select_action(tables: Tables, uniform_sample: float) -> tuple[int, float]:
    """Return an epsilon-greedy action and its value. `uniform_sample` also breaks ties."""
    buffer, epsilon = tables.state[0]["buffer"], tables.state[0]["epsilon"]
    if uniform_sample < epsilon:
        action = int(uniform_sample / epsilon * len(tables.cells))
        return action, compute_value(tables, buffer, action)
    best_action, best_value, tie_count = 0, -np.inf, 0
    for action in range(len(tables.cells)):
        value = compute_value(tables, buffer, action)
        if value > best_value:
            best_action, best_value, tie_count = action, value, 1
        elif value == best_value:
            tie_count += 1
            uniform_sample = uniform_sample * 1009 % 1
            best_action = action if uniform_sample * tie_count < 1 else best_action
    return best_action, best_value


@njit(cache=True)
def find_candidate(tables: Tables, key: int, action: int) -> int:
    """Return the index of a function in `candidates`, inserting it if it is absent."""
    candidates, key = tables.candidates, (key + action * 0x2545F4914F6CDD1D) | 1
    for probe in range(len(candidates)):
        index = ((key >> 20) + probe) & (len(candidates) - 1)  # the length is a power of two
        if candidates[index]["key"] == 0:
            candidates[index]["key"] = key
            tables.state[0]["candidate_count"] += 1
        if candidates[index]["key"] == key:
            return index
    raise MemoryError("One update filled the table of candidate features.")


@njit(cache=True)
def needs_rehash(tables: Tables) -> bool:
    return 2 * tables.state[0]["candidate_count"] > len(tables.candidates)


@njit(cache=True)
def scale_statistic(total: float, visits: float, volume: float) -> float:
    """Return the paper's H, from the decayed sum `total`."""
    return (visits - 1) / max(visits, 1) * volume * total


@njit(cache=True)
def _update_candidate(tables: Tables, key: int, action: int, product: float) -> int:
    """Add error times value to a candidate's statistics, once per update. Return its index."""
    index = find_candidate(tables, key, action)
    candidate = tables.candidates[index]
    if candidate["last_update"] != tables.state[0]["update_count"]:
        candidate["last_update"] = tables.state[0]["update_count"]
        candidate["relevance"] = _DECAY * candidate["relevance"] + (1 - _DECAY) * product
        candidate["visits"] += 1
    return index


@njit(cache=True)
def _update_children(tables: Tables, buffer: int, action: int, node: int, product: float) -> bool:
    """Update the candidates that splitting `node` would give. Return whether there are any."""
    order, nodes, atoms, terms = tables.state[0]["order"], tables.nodes, tables.atoms, tables.terms
    key, is_splittable = nodes[node]["key"], False
    while node > 0:
        atom = atoms[nodes[node]["atom"]]
        node = nodes[node]["parent"]
        dimension, scale, first_shift = atom["dimension"], atom["scale"] + 1, 2 * atom["shift"]
        if scale < SCALE_LIMIT:
            is_splittable = True
            u = tables.observations[buffer, dimension] * (1 << scale)
            cofactor = product / _evaluate_spline((u - first_shift) / 2, order, terms)
            for shift in range(first_shift, first_shift + order + 2):
                value = _evaluate_spline(u - shift, order, terms)
                if value > 0:
                    child_key = atoms[get_atom_index(order, dimension, scale, shift)]["key"]
                    feature_key = key - atom["key"] + child_key
                    _update_candidate(tables, feature_key, action, cofactor * value)
    return is_splittable


@njit(cache=True)
def _select_split(tables: Tables, buffer: int, action: int, error: float) -> None:
    max_error = tables.state[0]["split_tolerance"]
    for feature in tables.active[buffer, : tables.state[0]["active_counts"][buffer]]:
        node, product = feature["node"], error * feature["value"]
        cell, volume = tables.cells[action, node], tables.nodes[node]["volume"]
        if cell["present"] and _update_children(tables, buffer, action, node, product):
            cell["relevance"] = _DECAY * cell["relevance"] + (1 - _DECAY) * product
            cell["observed"] = _DECAY * cell["observed"] + (1 - _DECAY) * abs(product)
            cell["visits"] += 1
            residual = scale_statistic(cell["observed"] - cell["relevance"], cell["visits"], volume)
            if residual >= max_error:
                max_error, tables.state[0]["split_node"] = residual, node


@njit(cache=True)
def _select_product(tables: Tables, buffer: int, action: int, error: float) -> None:
    nodes, cells, factor_nodes = tables.nodes, tables.cells[action], tables.state[0]["factor_nodes"]
    active = tables.active[buffer, : tables.state[0]["active_counts"][buffer]]
    max_relevance = tables.state[0]["combine_tolerance"]
    for i in range(len(active)):
        if not cells[active[i]["node"]]["present"]:
            continue
        left = nodes[active[i]["node"]]
        for j in range(i):
            right = nodes[active[j]["node"]]
            if left["input_mask"] & right["input_mask"] or not cells[active[j]["node"]]["present"]:
                continue
            product = error * active[i]["value"] * active[j]["value"]
            index = _update_candidate(tables, left["key"] + right["key"], action, product)
            candidate, volume = tables.candidates[index], left["volume"] * right["volume"]
            relevance = abs(scale_statistic(candidate["relevance"], candidate["visits"], volume))
            if not candidate["present"] and relevance >= max_relevance:
                max_relevance = relevance
                factor_nodes[0], factor_nodes[1] = active[i]["node"], active[j]["node"]


@njit(cache=True)
def update_weights(tables: Tables, buffer: int, action: int, error: float) -> bool:
    """Apply `error` to one action's value. Return whether `adapt_basis` must be called."""
    state, traces, nodes = tables.state[0], tables.traces, tables.nodes
    cells, trace_count, norm = tables.cells.reshape(-1), state["trace_count"], 0.0
    for feature in tables.active[buffer, : state["active_counts"][buffer]]:
        index = action * len(nodes) + feature["node"]
        if cells[index]["present"] and feature["value"] != 0:
            if cells[index]["trace"] == 0:
                traces[trace_count], trace_count = index, trace_count + 1
            trace = cells[index]["trace"] + feature["value"] * nodes[feature["node"]]["rate"]
            cells[index]["trace"] = trace if trace != 0 else TRACE_SENTINEL
            norm += feature["value"] ** 2
    change = state["step_size"] * error / (max(norm, 1e-3) if state["is_normalized"] else 1.0)
    decay, kept_count = state["gamma"] * state["trace_decay"], 0
    for i in range(trace_count):
        cell = cells[traces[i]]
        cell["weight"] += change * cell["trace"] if cell["present"] else 0.0
        cell["trace"] *= decay
        if abs(cell["trace"]) > _MIN_TRACE:
            traces[kept_count], kept_count = traces[i], kept_count + 1
        else:
            cell["trace"] = 0
    state["trace_count"], state["error"], state["updated_action"] = kept_count, error, action
    state["update_count"] += 1
    state["split_node"] = state["factor_nodes"][0] = 0
    if state["combine_tolerance"] < np.inf:
        _select_product(tables, buffer, action, error)
    if state["split_tolerance"] < np.inf:
        _select_split(tables, buffer, action, error)
    return state["split_node"] > 0 or state["factor_nodes"][0] > 0 or needs_rehash(tables)


@njit(cache=True)
def start_episode(tables: Tables, observation: np.ndarray, uniform_sample: float) -> int:
    """Clear the traces, and return the first action."""
    cells = tables.cells.reshape(-1)
    for index in tables.traces[: tables.state[0]["trace_count"]]:
        cells[index]["trace"] = 0
    tables.state[0]["trace_count"] = 0
    set_observation(tables, observation)
    tables.state[0]["action"] = action = _select_action(tables, uniform_sample)[0]
    return action


@njit(cache=True)
def run_sarsa_step(
    tables: Tables, observation: np.ndarray, reward: float, terminated: bool, uniform_sample: float
) -> tuple[int, bool]:
    """Return the next action, and whether `adapt_basis` must be called."""
    last_buffer, last_action = tables.state[0]["buffer"], tables.state[0]["action"]
    set_observation(tables, observation)
    tables.state[0]["action"], next_value = _select_action(tables, uniform_sample)
    target = reward if terminated else reward + tables.state[0]["gamma"] * next_value
    error = target - compute_value(tables, last_buffer, last_action)
    return tables.state[0]["action"], update_weights(tables, last_buffer, last_action, error)
