"""Two Gymnasium tasks with a 1 ms sleep in each step, which models an expensive simulator."""

import time

import gymnasium as gym
from gymnasium.envs.box2d.lunar_lander import LunarLander
from gymnasium.envs.classic_control.pendulum import PendulumEnv

STEP_DELAY_SECONDS = 0.001


class StepDelayMixin:
    def step(self, action):
        time.sleep(STEP_DELAY_SECONDS)
        return super().step(action)


class SlowPendulum(StepDelayMixin, PendulumEnv):
    pass


class SlowLunarLander(StepDelayMixin, LunarLander):
    pass


for env_id, env_class in (
    ("Pendulum-v1", SlowPendulum),
    ("LunarLanderContinuous-v3", SlowLunarLander),
):
    spec = gym.spec(env_id)
    gym.register(
        f"Slow{spec.name}-v0",
        env_class,
        reward_threshold=spec.reward_threshold,
        max_episode_steps=spec.max_episode_steps,
        kwargs=spec.kwargs,
    )
