"""A linear policy with 8-bit weights, in 52 bytes.

Task: LunarLander-v3
Score: 276.4 (95% interval 272.7 to 278.8) over 1000 episodes, 26 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W_GENERATOR = np.append(np.linspace(-23.063, 22.18, 254), 0.0)
W_IDX = [0x50BCAF0061C263, 0xFDB8438AD67DA7, 0x77FD58007D9000, 0x6DC587ACF83C53, 0x00000085722CAE]
W = W_GENERATOR[unpack(W_IDX, 8, 8, 4)]
BIAS = np.array([-5.332, 7.709, -4.421, -0.085])


def policy(obs):
    x = np.asarray(obs, float).reshape(8)
    if np.count_nonzero(np.isfinite(x)) < 8:
        return 0
    x = x.dot(W) + BIAS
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
