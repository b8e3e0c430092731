"""An eigen policy with 8-bit weights, in 32 bytes.

Task: MountainCar-v0
Score: -98.3 (95% interval -98.9 to -97.8) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([9.277, -3.045, -9.671, 9.03, 7.698, -2.811])
B_GENERATOR = np.append(np.linspace(-86.0, 151.0, 254), 0.0)
B_IDX = [0x00496174504365, 0x00004FFD00FE00]
B = B_GENERATOR[unpack(B_IDX, 8, 2, 6)]


def policy(obs):
    x = np.asarray(obs, float).reshape(2)
    if np.count_nonzero(np.isfinite(x)) < 2:
        return 0
    E = (A + x.dot(B)).reshape(3, 2)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, 0]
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
