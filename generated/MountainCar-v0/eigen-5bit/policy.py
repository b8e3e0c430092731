"""An eigen policy with 5-bit weights, in 108 bytes.

Task: MountainCar-v0
Score: -101.3 (95% interval -102.0 to -100.7) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


MEAN = np.array([-0.523, 0.0])
SCALE = np.array([12.0, 130.0])
A = np.array([
    -2.177, 0.814, -0.53, 0.062, 0.129, 1.902, -0.975, 0.105, -2.727, -0.554, -0.894, 0.603, -0.607,
    3.79, -1.027, -1.153, -0.81, -0.256,
])
B_GENERATOR = np.append(np.linspace(-1.794, 2.13, 30), 0.0)
B_IDX = [0x9758C857865754F, 0x388671AFD60A956, 0x9F2DCC524A7B23E]
B = B_GENERATOR[unpack(B_IDX, 5, 2, 18)]
K = np.array([
    -0.003, -0.204, -0.08, 0.128, 0.138, 0.052, -0.188, -0.005, -0.102, -0.005, -0.264, -0.013,
    0.158, 0.119, 0.038, 0.031, -0.027, -0.11,
])


def policy(obs):
    x = np.asarray(obs, float).reshape(2)
    if np.count_nonzero(np.isfinite(x)) < 2:
        return 0
    x = (x - MEAN) * SCALE
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(3, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
    return int(x.argmax())


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("MountainCar-v0") as env:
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
