import environments
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import create_task
from import_helpers import (
    UNIT_BOX,
    assert_emitted_actions,
    assert_same_actions,
    create_model,
    create_predictor,
    import_policy,
    import_with_spaces,
    save_agent,
)

from distill import DistillError
from distill.simulation.task import Task

pytestmark = pytest.mark.filterwarnings("ignore")


DICT_SPACE = spaces.Dict({"a": spaces.Box(-30, 50, (2,)), "b": spaces.Box(-90, 90, (3,))})


@pytest.mark.parametrize(
    ("observations", "normalize"),
    [
        (DICT_SPACE, None),
        (DICT_SPACE, {}),
        (DICT_SPACE, {"norm_obs_keys": ["a"], "clip_obs": 1}),
        (spaces.Discrete(5), None),
    ],
)
def test_structured_observations_are_import_with_spaces(observations, normalize):
    model, env = save_agent("PPO", UNIT_BOX, observations, normalize=normalize)
    assert_emitted_actions(
        import_with_spaces("agent.zip", UNIT_BOX, observations),
        create_predictor(model, env),
        observations,
    )
    if observations is DICT_SPACE:
        reordered = spaces.Dict([("b", DICT_SPACE["b"]), ("a", DICT_SPACE["a"])])
        assert_emitted_actions(
            import_with_spaces("agent.zip", UNIT_BOX, reordered),
            create_predictor(model, env),
            reordered,
        )


@pytest.mark.parametrize(
    ("shape", "high", "normalize_images"),
    [((5, 4, 3), 255, True), ((3, 5, 4), 255, True), ((5, 4, 3), 255, False), ((5, 4, 3), 9, True)],
)
def test_uint8_grids_are_preprocessed_as_sb3_does(shape, high, normalize_images):
    grid, actions = spaces.Box(0, high, shape, np.uint8, seed=0), spaces.Discrete(5)
    model = create_model(
        environments.RandomObservationEnv(grid, actions), normalize_images=normalize_images
    )
    model.policy.action_net.bias.data.normal_(0, 0.002)
    model.save("agent.zip")
    policy = import_policy("agent.zip", create_task(grid, actions))
    assert_same_actions(policy, create_predictor(model), [grid.sample() for _ in range(50)])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gym.wrappers.RescaleObservation(env, np.float32(-1), np.float32(1)),
        gym.wrappers.NormalizeObservation,
    ],
)
def test_a_wrapper_that_changes_the_bounds_is_rejected(wrap):
    create_model(wrap(gym.make("Tank-v1"))).save("agent.zip")
    with pytest.raises(DistillError, match=r"another observation space.*\[0, 1000\]"):
        import_policy("agent.zip")
    assert import_policy("agent.zip", Task.open(lambda: wrap(gym.make("Tank-v1")))).trainable_layers
    assert import_policy("agent.zip", stats=False).trainable_layers


@pytest.mark.parametrize(
    ("saved", "actual"),
    [
        (spaces.MultiDiscrete([2, 4]), spaces.MultiDiscrete([4, 2])),
        (spaces.Box(0, 1, (2, 3)), spaces.Box(0, 1, (3, 2))),
        (spaces.Discrete(4), spaces.Box(0, 1, (4,))),
    ],
)
def test_another_observation_space_of_equal_size_is_rejected(saved, actual):
    create_model(environments.RandomObservationEnv(saved, spaces.Discrete(2))).save("agent.zip")
    with pytest.raises(DistillError, match="does not match"):
        import_policy("agent.zip", create_task(actual, spaces.Discrete(2)))
