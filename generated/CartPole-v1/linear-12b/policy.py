"""A linear policy with 7-bit weights, in 12 bytes.

Task: CartPole-v1
Score: 500.0 (95% interval 498.2 to 500.0) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W_GENERATOR = np.append(np.linspace(-56.0, 56.0, 126), 0.0)
W_IDX = [0x00A2BB88D96D672C]
W = W_GENERATOR[unpack(W_IDX, 7, 4, 2)]


def policy(obs):
    x = np.asarray(obs, float).reshape(4)
    if np.count_nonzero(np.isfinite(x)) < 4:
        return 0
    x = x.dot(W)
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
