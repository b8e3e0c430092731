"""The tasks of untuned.py and time_to_target.py, and an evaluator independent of distill."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

TASKS_DIRECTORY = str(Path(__file__).resolve().with_name("tasks"))
# No trainer uses episode seeds in this range.
EVALUATION_SEED = 10**6


@dataclasses.dataclass(frozen=True)
class BenchmarkTask:
    """An environment and its requirements.

    Attributes:
        target: The required mean return, or None if a peer's score determines it.
        limit_seconds: The wall time allowed for `distill run`.
        steps: The value of `--steps`, if the task has a step budget.
        sets_min_score: The registered threshold is above the target, and training would go on for
            it, so the command gets the target as `--min-score`.
    """

    env_id: str
    target: float | None = None
    env_args: dict = dataclasses.field(default_factory=dict)
    limit_seconds: int = 180
    steps: str | None = None
    sets_min_score: bool = False

    @property
    def name(self):
        return self.env_id.rpartition(":")[2]

    def create_env(self):
        if TASKS_DIRECTORY not in sys.path:
            sys.path.append(TASKS_DIRECTORY)
        return gym.make(self.env_id, disable_env_checker=True, **self.env_args)

    @property
    def is_envpool(self):
        return self.env_id.startswith("envpool:")

    def build_distill_arguments(self, command, seed):
        arguments = [command, self.env_id, "--config", "none", "--seed", seed]
        for name, value in self.env_args.items():
            arguments += ["--env-arg", f"{name}={json.dumps(value)}"]
        arguments += [f"--min-score={self.target}"] if self.sets_min_score else []
        return arguments + (["--steps", self.steps] if self.steps else [])


GROUPS = {
    "untuned": [
        BenchmarkTask("quad:Quad-v0", 220),
        BenchmarkTask("quad:QuadDelay-v0", 205),
        BenchmarkTask("furuta:Furuta-v0", 345),
        BenchmarkTask(
            "flappy_bird_gymnasium:FlappyBird-v0",
            95,
            {"use_lidar": False, "max_episode_steps": 1000},
        ),
        BenchmarkTask("gym_electric_motor:Cont-CC-PMSM-v0", -4, {"max_episode_steps": 100}),
        BenchmarkTask("FrozenLake-v1", 0.72, limit_seconds=15),
        BenchmarkTask("Taxi-v4", 7.7, limit_seconds=15),
        BenchmarkTask("CliffWalking-v1", -13, {"max_episode_steps": 200}, limit_seconds=15),
        BenchmarkTask("Reacher-v5", -5, sets_min_score=True),
        BenchmarkTask("InvertedDoublePendulum-v5", 9100),
        BenchmarkTask("LunarLander-v3", 260),
        BenchmarkTask("LunarLanderContinuous-v3", 260),
        BenchmarkTask("BipedalWalker-v3", 300, limit_seconds=360),
    ],
    "slow": [
        BenchmarkTask("slow:SlowPendulum-v0", -170, steps="30k"),
        BenchmarkTask("slow:SlowLunarLanderContinuous-v0", 200, steps="150k"),
    ],
    # No default may be tuned on these tasks.
    "held-out": [
        BenchmarkTask("envpool:CartpoleSwingup-v1"),
        BenchmarkTask("envpool:BallInCupCatch-v1"),
        BenchmarkTask("envpool:FingerSpin-v1"),
        BenchmarkTask("envpool:WalkerStand-v1"),
        BenchmarkTask("Pusher-v5"),
    ],
}


def select_tasks(names):
    """Resolve group names and task ids. An id outside the groups gives a task with no target."""
    tasks = {
        key: [task]
        for group in GROUPS.values()
        for task in group
        for key in (task.env_id, task.name)
    }
    return [task for name in names for task in (GROUPS | tasks).get(name, [BenchmarkTask(name)])]


def export_tasks_directory():
    """Add the task modules to the PYTHONPATH of child processes."""
    paths = filter(None, [TASKS_DIRECTORY, os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def create_pool(task, env_count, seed):
    import envpool

    return envpool.make(task.name, "gymnasium", num_envs=env_count, seed=seed)


def get_spaces(task):
    """Return the observation space and the action space of one environment."""
    env = create_pool(task, 1, 0) if task.is_envpool else task.create_env()
    spaces = env.observation_space, env.action_space
    env.close()
    return spaces


def run_episodes(task, select_action, first_seed, episode_count):
    """Return the episode returns of `select_action(observation)` in the task's own simulator."""
    if task.is_envpool:
        return run_pool_episodes(task, select_action, first_seed, episode_count)
    returns = np.zeros(episode_count)
    with task.create_env() as env:
        for index in range(episode_count):
            observation, done = env.reset(seed=first_seed + index)[0], False
            while not done:
                observation, reward, terminated, truncated, _ = env.step(select_action(observation))
                returns[index] += reward
                done = terminated or truncated
    return returns


def run_pool_episodes(task, select_action, first_seed, episode_count):
    pool = create_pool(task, episode_count, first_seed)
    returns, is_running = np.zeros(episode_count), np.ones(episode_count, bool)
    batch_space = gym.vector.utils.batch_space(pool.observation_space, episode_count)
    observations = pool.reset()[0]
    while is_running.any():
        rows = gym.vector.utils.iterate(batch_space, observations)
        actions = np.array([select_action(row) for row in rows])
        observations, rewards, terminated, truncated, _ = pool.step(actions)
        returns += rewards * is_running
        is_running &= ~(terminated | truncated)
    pool.close()
    return returns
