import numpy as np
import pytest
from gymnasium import spaces
from helpers import FAMILIES, create_random_policy, create_vector_task, quantize_nearest

from distill import DistillError, Format, Model, Pruning
from distill.quantization.pruning import prune
from distill.quantization.quantizer import Quantizer, compute_action_error
from distill.quantization.rounding import Codebook
from distill.simulation.task import Task

TASK = create_vector_task(spaces.Box(-3, 3, (2,)))
OBSERVATIONS = np.random.default_rng(0).uniform(-2, 2, (2000, 4))


@pytest.mark.parametrize("family", FAMILIES)
def test_more_bits_and_feedback_lower_the_error(family):
    policy = create_random_policy(TASK, family)
    observations = OBSERVATIONS + OBSERVATIONS[:, :1]
    errors = [
        compute_action_error(
            Quantizer.calibrate(policy, observations, Format(bits)).quantize_policy(),
            policy,
            observations,
        )
        for bits in (2, 4, 8)
    ]
    assert errors[0] > errors[1] > errors[2]
    assert errors[0] < compute_action_error(quantize_nearest(policy, 2), policy, observations)


def test_evolution_scores_exactly_what_it_would_store():
    policy = create_random_policy(TASK, "mlp")
    quantizer = Quantizer.calibrate(policy, OBSERVATIONS, Format(3))
    projected = quantizer.project({key: array[None] for key, array in policy.parameters.items()})
    for key, array in quantizer.build_policy(policy.parameters).parameters.items():
        np.testing.assert_allclose(projected[key][0], array, atol=1e-12)


@pytest.mark.parametrize(
    ("far", "near"), [(-31.9, 0.444), (-36.7, 0.44), (-319, 0.44), (-330, 0.4)]
)
def test_large_codebook_ends_keep_the_decimals_that_two_bytes_allow(far, near):
    ends = Codebook.from_min_max(np.array([[far, 0.4444]]), 8).ends
    assert (ends.array.tolist(), ends.bytes) == ([far, near], 4)


def test_scales_and_decimals_count_in_bytes():
    policy = create_random_policy(TASK)
    plain = quantize_nearest(policy).bytes
    assert plain == 4 * 8 + (12 + 12 + 2) * 2
    assert quantize_nearest(policy, scales="input").bytes == plain + 4 * 2
    assert quantize_nearest(policy, scales="output").bytes == plain + 12 * 2
    assert quantize_nearest(policy, decimals=9).bytes == plain + 24 * 2
    assert quantize_nearest(policy, decimals=0).layers[0].K is None


def test_a_format_matches_only_its_own_width_decimals_and_scales():
    full = create_random_policy(Task.open("Matching-v0"), "eigen")
    formats = [
        Format(3, 1),
        Format(4, 1),
        Format(3, 2),
        Format(3, 1, "input"),
        Format(3, 1, "output"),
    ]
    for weight_format in formats:
        policy = Quantizer.from_min_max(full, weight_format).quantize_policy()
        assert [other for other in formats if other.matches_policy(policy)] == [weight_format]
        assert not weight_format.matches_policy(full)


def test_pruning_finds_what_is_redundant():
    observations = OBSERVATIONS.copy()
    observations[:, 1], observations[:, 3] = 0.5 - observations[:, 0], 1.0
    for model in (Model(k=False), Model("linear"), Model("mlp")):
        policy = create_random_policy(TASK, model)
        pruned = prune(policy, observations, Pruning(inputs=2))
        assert 2 in pruned.layers[0].keep and 3 not in pruned.layers[0].keep
        assert compute_action_error(pruned, policy, observations) < 1e-5


def test_pruning_removes_unused_eigenvalues_and_units():
    eigen = create_random_policy(TASK, Model(form="convex"))
    eigen = eigen.with_parameters({(0, "A"): np.tile([0, -99, 0, -99, -99, 0], 2)})
    mlp = create_random_policy(TASK, "mlp")
    mlp = mlp.with_parameters({(0, "b"): np.tile([0, -99], 8)})
    for policy, pruning in ((eigen, Pruning(eigenvalues=3)), (mlp, Pruning(hidden=8))):
        pruned = prune(policy, OBSERVATIONS, pruning)
        assert pruned.bytes < 0.55 * policy.bytes
        assert compute_action_error(pruned, policy, OBSERVATIONS) < 1e-6
    with pytest.raises(DistillError, match="no hidden units"):
        prune(eigen, OBSERVATIONS, Pruning(hidden=1))
