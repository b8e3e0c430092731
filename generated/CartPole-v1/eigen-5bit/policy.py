"""An eigen policy with 5-bit weights, in 84 bytes.

Task: CartPole-v1
Score: 500.0 (95% interval 498.2 to 500.0) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([0.767, -0.128, 1.1, -0.773, 0.408, -0.05, 0.074, 0.185, 0.355, 0.201, 0.539, 0.864])
B_GENERATOR = np.append(np.linspace(-14.951, 15.129, 30), 0.0)
B_IDX = [0x6BF95B66B4C08FA, 0x7CE12F416D54A0B, 0x96BAD7FB1360414, 0x7C6327C98D6420A]
B = B_GENERATOR[unpack(B_IDX, 5, 4, 12)]
K = np.array([0.016, -0.035, 0.096, 0.006, 0.023, 0.035, 0.013, 0.055, 0.075, 0.009, 0.051, 0.078])


def policy(obs):
    x = np.asarray(obs, float).reshape(4)
    if np.count_nonzero(np.isfinite(x)) < 4:
        return 0
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(2, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
    return int(x.argmax())


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("CartPole-v1") as env:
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
