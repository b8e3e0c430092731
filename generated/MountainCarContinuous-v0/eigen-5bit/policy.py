"""An eigen policy with 5-bit weights, in 44 bytes.

Task: MountainCarContinuous-v0
Score: 94.8 (95% interval 94.3 to 94.8) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


MEAN = np.array([-0.52, 0.0])
SCALE = np.array([4.7, 64.0])
A = np.array([-1.048, 1.902, -0.814, 0.716, 1.232, -2.79])
B_GENERATOR = np.append(np.linspace(-2.035, 3.055, 30), 0.0)
B_IDX = [0xF758741B43B00AF]
B = B_GENERATOR[unpack(B_IDX, 5, 2, 6)]
K = np.array([-0.039, 0.001, 0.116, 0.029, 0.123, 0.242])
LOW, HIGH = np.full(1, -1.0), np.full(1, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(2)
    if np.count_nonzero(np.isfinite(x)) < 2:
        return np.full(1, 0.0, np.float32)
    x = (x - MEAN) * SCALE
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(1, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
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
