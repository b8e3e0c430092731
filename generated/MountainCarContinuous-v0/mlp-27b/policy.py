"""An MLP policy with 8-bit weights, in 27 bytes.

Task: MountainCarContinuous-v0
Score: 99.2 (95% interval 98.7 to 99.2) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([1])
SCALE = np.array([64.0])
W1_GENERATOR = np.append(np.linspace(-38.65, 0.44, 254), 0.0)
W1_IDX = [0x00000000000DFD]
W1 = W1_GENERATOR[unpack(W1_IDX, 8, 1, 2)]
W2_GENERATOR = np.append(np.linspace(-0.013, 0.249, 254), 0.0)
W2_IDX = [0x000000000001EF]
W2 = W2_GENERATOR[unpack(W2_IDX, 8, 2, 1)]
LOW, HIGH = np.full(1, -1.0), np.full(1, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(2)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 1:
        return np.full(1, 0.0, np.float32)
    x = x * SCALE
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
