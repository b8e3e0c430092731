"""An MLP policy with 7-bit weights, in 46 bytes.

Task: Pendulum-v1
Score: -142.5 (95% interval -150.7 to -137.4) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-12.413, 16.949, 126), 0.0)
W1_IDX = [0x18CFA164A4D2C3E5, 0x3F34E25438BF0D7D]
W1 = W1_GENERATOR[unpack(W1_IDX, 7, 3, 6)]
BIAS1 = np.array([-11.435, 9.225, -5.724, -1.534, 1.569, 11.344])
W2_GENERATOR = np.append(np.linspace(-10.078, 8.654, 126), 0.0)
W2_IDX = [0x00000379CE3703AE]
W2 = W2_GENERATOR[unpack(W2_IDX, 7, 6, 1)]
BIAS2 = np.array([-0.744])
RADIUS = np.array([2.0])
LOW, HIGH = np.full(1, -2.0), np.full(1, 2.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(3)
    if np.count_nonzero(np.isfinite(x)) < 3:
        return np.full(1, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.tanh(x)
    x = x.dot(W2) + BIAS2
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
