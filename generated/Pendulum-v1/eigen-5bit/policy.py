"""An eigen policy with 5-bit weights, in 44 bytes.

Task: Pendulum-v1
Score: -151.7 (95% interval -160.5 to -145.7) over 1000 episodes, 6 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([0.007, -1.007, 1.514, -0.177, -0.238, -0.399])
B_GENERATOR = np.append(np.linspace(-2.05, 1.823, 30), 0.0)
B_IDX = [0x50D5EE8263796FD, 0x000000020BF4E8B]
B = B_GENERATOR[unpack(B_IDX, 5, 3, 6)]
K = np.array([0.146, -0.013, -0.017, -0.056, -0.169, 0.015])
RADIUS = np.array([2.0])
LOW, HIGH = np.full(1, -2.0), np.full(1, 2.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(3)
    if np.count_nonzero(np.isfinite(x)) < 3:
        return np.full(1, 0.0, np.float32)
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(1, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
    x = RADIUS * x
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("Pendulum-v1") as env:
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
