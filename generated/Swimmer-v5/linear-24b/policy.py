"""A linear policy with 7-bit weights, in 24 bytes.

Task: Swimmer-v5
Score: 361.8 (95% interval 360.4 to 361.9) over 1000 episodes, 0 failures
Credit: distilled from the RL Baselines3 Zoo's trpo-Swimmer-v3 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W_GENERATOR = np.append(np.linspace(-2.958, 2.234, 126), 0.0)
W_IDX = [0x6670FC7A99730EB7, 0x00013D9EF5305395]
W = W_GENERATOR[unpack(W_IDX, 7, 8, 2)]
BIAS = np.array([0.432, -0.035])
LOW, HIGH = np.full(2, -1.0), np.full(2, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(8)
    if np.count_nonzero(np.isfinite(x)) < 8:
        return np.full(2, 0.0, np.float32)
    x = x.dot(W) + BIAS
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("Swimmer-v5") as env:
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
