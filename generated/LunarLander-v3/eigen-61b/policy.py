"""An eigen policy with 6-bit weights, in 61 bytes.

Task: LunarLander-v3
Score: 286.1 (95% interval 283.2 to 287.6) over 1000 episodes, 5 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([0, 1, 2, 3, 4, 5])
A = np.array([4.564, 1.973, -3.44, 6.815, -4.854, -3.289, -2.453, -0.199])
B_GENERATOR = np.append(np.linspace(-41.3, 31.8, 62), 0.0)
B_IDX = [
    0x6AF4CD566AFAA86, 0xDECB1682B75AA21, 0x647D1D7F58517E4, 0xBBBA5C058A2F76C, 0x00067D79F0DF42C,
]
B = B_GENERATOR[unpack(B_IDX, 6, 6, 8)]


def policy(obs):
    x = np.asarray(obs, float).reshape(8)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 6:
        return 0
    E = (A + x.dot(B)).reshape(4, 2)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, 0]
    return int(x.argmax())


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("LunarLander-v3") as env:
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
