"""A linear policy with 5-bit weights, in 47 bytes.

Task: BipedalWalker-v3
Score: 330.2 (95% interval 327.9 to 331.3) over 1000 episodes, 7 failures
Credit: distilled from Weights by u/kiockete, from the Reddit post 'I solved BipedalWalker-v3
  (~310 score) with eigenvalues'"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12])
W_GENERATOR = np.append(np.linspace(-1.733, 2.33, 30), 0.0)
W_IDX = [0x62D2D0C9E57B14E, 0x6356A929C6081AE, 0x485F2F356B83909, 0x4F9BE1294F2F98C]
W = W_GENERATOR[unpack(W_IDX, 5, 12, 4)]
BIAS = np.array([1.547, 0.366, -0.352, -1.275])
LOW, HIGH = np.full(4, -1.0), np.full(4, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(24)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 12:
        return np.full(4, 0.0, np.float32)
    x = x.dot(W) + BIAS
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
