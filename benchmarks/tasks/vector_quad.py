"""The planar quadrotor of quad.py as a numpy vector environment: `vector_quad:VectorQuad-v0`."""

import math

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

TIME_STEP, GRAVITY, MASS, ARM_LENGTH, INERTIA = 0.02, 9.81, 0.5, 0.12, 0.003
MAX_THRUST, MAX_WIND, DRAG = 5.0, 0.2, 0.1
MOTOR_BLEND = 1 - math.exp(-TIME_STEP / 0.05)
SENSOR_STD = np.array([[0.005], [0.005], [0.005], [0.03], [0.03], [0.03]])
INITIAL_RANGE = np.array([[1], [1], [0.3], [0.5], [0.5], [0.5]])
POSITION_LIMIT = np.array([[3], [3], [1.4]])


class VectorQuad(VectorEnv):
    """Observes x, z, pitch and their rates, and acts with two thrusts in newtons.

    Each state array has one column for each environment.
    """

    def __init__(self, num_envs: int, max_episode_steps: int = 250, mass_spread: float = 0.2):
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs, self.max_episode_steps = num_envs, max_episode_steps
        self.mass_spread = mass_spread
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.single_action_space = gym.spaces.Box(0, MAX_THRUST, (2,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state, self.thrust = np.zeros((6, num_envs)), np.zeros((2, num_envs))
        self.mass, self.wind = np.full(num_envs, MASS), np.zeros(num_envs)
        self.step_counts = np.zeros(num_envs, np.int64)
        self.is_done = np.ones(num_envs, bool)
        self.streams, self.stream_count = np.arange(num_envs), num_envs

    def reset(self, *, seed: int | list[int] | None = None, options: dict | None = None) -> tuple:
        """With a list of seeds, environments with equal seeds get equal random numbers."""
        if seed is not None:
            labels = seed if isinstance(seed, list) else range(self.num_envs)
            self.streams = np.unique(labels, return_inverse=True)[1]
            self.stream_count = self.streams.max() + 1
            self.np_random = np.random.default_rng(seed)
        self.start_episodes(np.arange(self.num_envs))
        self.is_done = np.zeros(self.num_envs, bool)
        return self.observe_state(), {}

    def start_episodes(self, indices: np.ndarray) -> None:
        draws = self.np_random.uniform(-1, 1, (8, self.stream_count))[:, self.streams[indices]]
        self.mass[indices] = mass = MASS * (1 + self.mass_spread * draws[6])
        self.wind[indices] = MAX_WIND * draws[7]
        self.state[:, indices] = INITIAL_RANGE * draws[:6]
        self.thrust[:, indices] = mass * (GRAVITY / 2)
        self.step_counts[indices] = 0

    def observe_state(self) -> np.ndarray:
        noise = SENSOR_STD * self.np_random.standard_normal((6, self.stream_count))
        return (self.state + noise.take(self.streams, axis=1)).T.astype(np.float32)

    def step(self, actions: np.ndarray) -> tuple:
        commands = np.minimum(np.maximum(actions.T, 0, dtype=float, order="C"), MAX_THRUST)
        self.thrust += MOTOR_BLEND * (commands - self.thrust)
        left, right = self.thrust
        x, z, pitch, vx, vz, pitch_rate = self.state
        total, impulse_scale = left + right, TIME_STEP / self.mass
        vx += impulse_scale * (self.wind - total * np.sin(pitch) - DRAG * vx)
        vz += impulse_scale * (total * np.cos(pitch) - DRAG * vz) - TIME_STEP * GRAVITY
        pitch_rate += TIME_STEP * ARM_LENGTH / INERTIA * (right - left)
        self.state[:3] += TIME_STEP * self.state[3:]
        self.step_counts += 1
        rewards = np.exp(-2 * np.hypot(x, z)) - 0.002 * pitch_rate * pitch_rate + 0.1
        is_outside = abs(self.state[:3]) > POSITION_LIMIT
        terminated = is_outside[0] | is_outside[1] | is_outside[2]
        truncated = self.step_counts >= self.max_episode_steps
        if len(indices := self.is_done.nonzero()[0]):
            self.start_episodes(indices)
            rewards[indices] = terminated[indices] = truncated[indices] = 0
        self.is_done = terminated | truncated
        return self.observe_state(), rewards, terminated, truncated, {}


gym.register(
    "VectorQuad-v0", vector_entry_point=VectorQuad, max_episode_steps=250, reward_threshold=195
)
