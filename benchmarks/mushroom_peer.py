"""MushroomRL's Sarsa(lambda) on Gymnasium's MountainCar, with the order-5 Fourier basis.

MushroomRL pins old libraries that it does not need here, so install it without them:

pip install --no-deps mushroom-rl && pip install tqdm opencv-python-headless scikit-learn
"""

import time

import gymnasium as gym
import numpy as np
from mushroom_rl.algorithms.value import SARSALambdaContinuous
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.features.basis import FourierBasis
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils import spaces
from mushroom_rl.utils.parameters import Parameter

STEP_COUNT = 10_000


class MountainCar(Environment):
    def __init__(self):
        self.env = gym.make("MountainCar-v0", disable_env_checker=True)
        box = spaces.Box(self.env.observation_space.low, self.env.observation_space.high)
        super().__init__(MDPInfo(box, spaces.Discrete(3), gamma=1.0, horizon=200))

    def reset(self, state=None):
        return self.env.reset()[0]

    def step(self, action):
        state, reward, terminated, _, info = self.env.step(int(action[0]))
        return state, reward, terminated, info


def measure_steps_per_second():
    np.random.seed(0)
    task = MountainCar()
    box = task.info.observation_space
    features = Features(basis_list=FourierBasis.generate(box.low, box.high, 5))
    shape = {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3}
    greedy, step_size = EpsGreedy(Parameter(0.0)), Parameter(0.0015)
    agent = SARSALambdaContinuous(
        task.info, greedy, LinearApproximator, step_size, 0.9, features, shape
    )
    start_time = time.perf_counter()
    Core(agent, task).learn(n_steps=STEP_COUNT, n_steps_per_fit=1, quiet=True)
    return STEP_COUNT / (time.perf_counter() - start_time)
