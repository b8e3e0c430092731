import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from distill.policy.spaces import convert_observation_space
from distill.simulation.batches import flatten_batch


def test_a_batch_is_flattened_as_gymnasium_flattens_each_observation():
    parts = spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 2)), spaces.Text(3)
    space = spaces.Dict(
        position=spaces.Box(-1, 1, (2, 3)),
        height=spaces.Box(-1, 1, ()),
        choices=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
        parts=spaces.Tuple(parts),
    )
    (batched_space := batch_space(space, 5)).seed(0)
    batch = batched_space.sample()
    expected = [spaces.flatten(space, observation) for observation in iterate(batched_space, batch)]
    np.testing.assert_array_equal(flatten_batch(convert_observation_space(space), batch), expected)
