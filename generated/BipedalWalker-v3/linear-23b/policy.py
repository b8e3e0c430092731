"""A linear policy with 4-bit weights, in 23 bytes.

Task: BipedalWalker-v3
Score: 314.1 (95% interval 310.1 to 317.1) over 1000 episodes, 28 failures
Credit: distilled from Weights by u/kiockete, from the Reddit post 'I solved BipedalWalker-v3
  (~310 score) with eigenvalues'"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([4, 6, 9, 10, 11, 12, 23])
W_GENERATOR = np.append(np.linspace(-1.336, 1.287, 14), 0.0)
W_IDX = [0xE664188A845AEE2, 0x00148D5EE605672]
W = W_GENERATOR[unpack(W_IDX, 4, 7, 4)]
LOW, HIGH = np.full(4, -1.0), np.full(4, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(24)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 7:
        return np.full(4, 0.0, np.float32)
    x = x.dot(W)
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("BipedalWalker-v3") as env:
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
