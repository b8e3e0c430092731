import numpy as np
import pytest
from tasks.quad import Quad
from tasks.vector_quad import VectorQuad


def test_the_vector_quadrotor_has_the_plain_ones_dynamics_and_rewards():
    plain, vector, rng = Quad(), VectorQuad(1), np.random.default_rng(0)
    plain.reset(seed=0)
    vector.reset(seed=0)
    vector.state[:, 0], vector.thrust[:, 0] = plain.state, plain.thrust
    vector.mass[0], vector.wind[0] = plain.mass, plain.wind
    terminated = False
    while not terminated:
        action = rng.uniform(-1, 6, 2).astype(np.float32)
        _, reward, terminated, *_ = plain.step(action)
        _, rewards, terminations, *_ = vector.step(action[None])
        assert (rewards[0], terminations[0]) == (pytest.approx(reward), terminated)
        np.testing.assert_allclose(vector.state[:, 0], plain.state)
