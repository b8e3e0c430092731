"""An MLP policy with 5-bit weights, in 239 bytes.

Task: BipedalWalker-v3
Score: 336.4 (95% interval 333.8 to 337.6) over 1000 episodes, 7 failures
Credit: distilled from Weights by u/kiockete, from the Reddit post 'I solved BipedalWalker-v3
  (~310 score) with eigenvalues'"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 23])
W1_GENERATOR = np.append(np.linspace(-2.055, 2.709, 30), 0.0)
W1_IDX = [
    0xF7A91428AA8419E, 0x910671A8E5D9E0B, 0x635C753D4F309A2, 0x6A0FDA952D6355E, 0x82D2A71FC871752,
    0x6AE2BF24304D131, 0x6B7DE3F98E6B95E, 0xF24AE5350E52DC7, 0x5F9CE6398DF2D8C, 0x735ADF2D9E6B7CB,
    0x291AD725BE6B1BE, 0x631EB72FD1A9249, 0x8BD4A6BD7E6B5AA, 0x4ABD37BA0C63592, 0xF398D7B15E739DE,
    0xF79AC67BDE6F9AD, 0x4DEC28E0576B7CC, 0x39816829296C8CD, 0x0000061BD0A32A9,
]
W1 = W1_GENERATOR[unpack(W1_IDX, 5, 16, 14)]
BIAS1 = np.array([
    0.011, 1.5, -2.456, 0.496, 0.92, 0.173, -0.944, -0.38, -1.86, 1.283, 0.761, -1.116, 1.39,
    -0.652,
])
W2_GENERATOR = np.append(np.linspace(-1.525, 1.413, 30), 0.0)
W2_IDX = [
    0x01E4E73D6E6CA6F, 0x939828D9B069269, 0xB812B52A11639CF, 0xF7BDE7BA507B5F7, 0x00000DC22BE21B1,
]
W2 = W2_GENERATOR[unpack(W2_IDX, 5, 14, 4)]
BIAS2 = np.array([0.005, 0.133, 0.195, 0.189])
LOW, HIGH = np.full(4, -1.0), np.full(4, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(24)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 16:
        return np.full(4, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("BipedalWalker-v3") as env:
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
