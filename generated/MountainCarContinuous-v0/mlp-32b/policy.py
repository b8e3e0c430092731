"""An MLP policy with 4-bit weights, in 32 bytes.

Task: MountainCarContinuous-v0
Score: 97.8 (95% interval 96.9 to 98.4) over 1000 episodes, 11 failures
Credit: distilled from the RL Baselines3 Zoo's ars-MountainCarContinuous-v0 (DLR-RM/rl-trained-
  agents, MIT licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


MEAN = np.array([-0.51, 0.0])
SCALE = np.array([3.5, 52.0])
W1_GENERATOR = np.append(np.linspace(-0.44, 0.436, 14), 0.0)
W1_IDX = [0x0B0D3C9D09B3079]
W1 = W1_GENERATOR[unpack(W1_IDX, 4, 2, 7)]
W2_GENERATOR = np.append(np.linspace(-0.314, 0.337, 14), 0.0)
W2_IDX = [0x00000000D0D8006]
W2 = W2_GENERATOR[unpack(W2_IDX, 4, 7, 1)]
LOW, HIGH = np.full(1, -1.0), np.full(1, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(2)
    if np.count_nonzero(np.isfinite(x)) < 2:
        return np.full(1, 0.0, np.float32)
    x = (x - MEAN) * SCALE
    x = x.dot(W1)
    x = np.tanh(x)
    x = x.dot(W2)
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("MountainCarContinuous-v0") as env:
            obs, _ = env.reset(seed=seed)
            for _ in range(env.spec.max_episode_steps or 100_000):
                obs, reward, terminated, truncated, _ = env.step(policy(obs))
                scores[seed] += reward
                if terminated or truncated:
                    break
        print(f"Episode {seed + 1}: {scores[seed]:.1f}")
    print(f"Mean {sum(scores) / episodes:.1f}, min {min(scores):.1f}, max {max(scores):.1f}")


if __name__ == "__main__":
    run()
