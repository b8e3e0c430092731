"""Train with another library until terminated, and keep its latest policy in a snapshot file.

python benchmarks/peer_trainers.py TRAINER TASK SEED SNAPSHOT [--warm-up]

--warm-up stops after the first updates, which fills the library's compilation cache.
"""

import argparse
import ctypes
import os
import re
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from peer_policy import PeerPolicy, SnapshotWriter
from task_suite import get_spaces, select_tasks

MAX_STEPS = 10**9
PPO_SETTINGS = {"n_steps": 128, "batch_size": 512, "n_epochs": 5, "learning_rate": 1e-3}
# The RL Baselines3 Zoo's learning rate for Pendulum. SBX compiles the 8 updates into one loop, and
# the update-to-data ratio keeps its default of 1.
SAC_SETTINGS = {"learning_rate": 1e-3, "train_freq": 8, "gradient_steps": 8}


def create_flat_env(task, rescale):
    env = task.create_env()
    if not isinstance(env.observation_space, gym.spaces.Box):
        env = gym.wrappers.FlattenObservation(env)
    return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1)) if rescale else env


def import_sbx():
    """Import SBX with JAX's persistent compilation cache enabled."""
    cache_directory = Path(tempfile.gettempdir(), "sbx-jax-cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    import sbx

    return sbx


def get_torch_layers(model):
    modules = [*model.policy.mlp_extractor.policy_net[::2], model.policy.action_net]
    return [(module.weight.detach().numpy(), module.bias.detach().numpy()) for module in modules]


def get_flax_layers(model):
    """Return the two hidden layers and the layer of the mean or the logits."""
    parameters = model.policy.actor_state.params["params"]
    layers = [parameters[f"Dense_{index}"] for index in range(3)]
    return [(np.asarray(layer["kernel"]).T, np.asarray(layer["bias"])) for layer in layers]


def run_learning(model, step_count, writer):
    from stable_baselines3.common.callbacks import BaseCallback

    class SnapshotCallback(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_start(self):
            writer.write_if_due()

    model.learn(step_count, SnapshotCallback())


def train_ppo(task, seed, path, warm_up, *, library, use_envpool=False, use_defaults=False):
    import torch
    from sb3_peer import EnvPoolVecEnv
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    # Networks this small run faster on one thread.
    torch.set_num_threads(1)
    env_count, settings = (8, {}) if use_defaults else (32, PPO_SETTINGS)
    observation_space, action_space = get_spaces(task)
    # Stable-Baselines3's documentation recommends a symmetric action space.
    is_box = isinstance(action_space, gym.spaces.Box)
    rescale = is_box and not np.array_equal(action_space.low, -action_space.high)
    if use_envpool or task.is_envpool:
        envs, rescale = EnvPoolVecEnv(task.name, env_count, seed), False
    else:
        envs = make_vec_env(partial(create_flat_env, task, rescale), env_count, 1000 * seed)
    envs = VecNormalize(envs, norm_obs=not isinstance(observation_space, gym.spaces.Discrete))
    if library == "sbx":
        algorithm, get_layers = import_sbx().PPO, get_flax_layers
    else:
        algorithm, get_layers = PPO, get_torch_layers
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)

    def export_policy():
        policy = PeerPolicy(get_layers(model), "tanh", "rescale" if rescale else "clip")
        if envs.norm_obs:
            std = np.sqrt(envs.obs_rms.var + envs.epsilon)
            policy.normalization = envs.obs_rms.mean, std, envs.clip_obs
        return policy

    step_count = 2 * env_count * model.n_steps if warm_up else MAX_STEPS
    run_learning(model, step_count, SnapshotWriter(path, export_policy))
    return model, export_policy()


def train_sbx_sac(task, seed, path, warm_up):
    model = import_sbx().SAC("MlpPolicy", create_flat_env(task, False), seed=seed, **SAC_SETTINGS)

    def export_policy():
        return PeerPolicy(get_flax_layers(model), "relu", "tanh")

    run_learning(model, 200 if warm_up else MAX_STEPS, SnapshotWriter(path, export_policy))
    return model, export_policy()


def parse_rltools_policy(source):
    """Return the policy in a C++ checkpoint, which lists each array as hexadecimal floats."""
    arrays = [
        np.float32([float.fromhex(literal.removesuffix("f")) for literal in text.split(",")])
        for text in re.findall(r"memory\[\] = \{([^}]*)\}", source)
    ]
    layers = [
        (weight.reshape(len(bias), -1), bias)
        for weight, bias in zip(arrays[::2], arrays[1::2], strict=True)
    ]
    # The last layer's outputs are the means, followed by the log standard deviations.
    layers[-1] = tuple(array[: len(array) // 2] for array in layers[-1])
    return PeerPolicy(layers, "relu", "tanh")


def train_rltools_sac(task, seed, path, warm_up):
    from rltools import SAC

    # RLtools links against libpython with no rpath, so the dynamic loader may not find it.
    directory, version = sysconfig.get_config_vars("LIBDIR", "VERSION")
    if (library_path := Path(directory, f"libpython{version}.so")).exists():
        ctypes.CDLL(library_path)

    def create_seeded_env():
        env = create_flat_env(task, True)
        env.reset(seed=seed)
        return env

    module = SAC(
        create_seeded_env,
        interface_name=re.sub(r"\W", "_", task.name),
        enable_evaluation=False,
        STEP_LIMIT=MAX_STEPS,
        REPLAY_BUFFER_CAP=10**6,
    )
    state = module.State(seed)
    writer = SnapshotWriter(path, lambda: parse_rltools_policy(state.export_policy()))
    for _ in range(200 if warm_up else MAX_STEPS):
        state.step()
        writer.write_if_due()
    return state, writer.export_policy()


# Each trainer returns the library's own model and the equivalent PeerPolicy.
TRAINERS = {
    "rltools-sac": train_rltools_sac,
    "sb3-ppo-envpool": partial(train_ppo, library="sb3", use_envpool=True),
    "sb3-ppo": partial(train_ppo, library="sb3"),
    "sbx-ppo-envpool": partial(train_ppo, library="sbx", use_envpool=True),
    "sbx-ppo": partial(train_ppo, library="sbx"),
    "sbx-sac": train_sbx_sac,
    "sb3-ppo-defaults": partial(train_ppo, library="sb3", use_defaults=True),
}


def build_peer_arguments(trainer, task, seed, snapshot_path):
    """Return the interpreter's arguments that run `trainer` in a new process."""
    return [__file__, trainer, task.env_id, str(seed), str(snapshot_path)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=TRAINERS)
    parser.add_argument("task")
    parser.add_argument("seed", type=int)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("--warm-up", action="store_true")
    options = parser.parse_args()
    [task] = select_tasks([options.task])
    TRAINERS[options.trainer](task, options.seed, options.snapshot, options.warm_up)
