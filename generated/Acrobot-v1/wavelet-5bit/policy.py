"""A wavelet policy with 5-bit weights, in 188 bytes.

Task: Acrobot-v1
Score: -83.9 (95% interval -85.8 to -82.8) over 1000 episodes, 5 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


STATE_LOW = np.array([-3.141592653589793, -3.141592653589793, -12.566371, -28.274334])
STATE_HIGH = np.array([3.141592653589793, 3.141592653589793, 12.566371, 28.274334])
# Atoms are B-splines of one input, numbered from 1. A feature is a product of atoms.
DIMENSION, FREQUENCY, SHIFT = np.array(
    [(d, 2**j, k) for d in range(4) for j in range(2) for k in range(-2, 2**j)]
).T
FACTORS_WORDS = [
    0x000030000200001, 0x0000A0000900008, 0x00016000110000F, 0x002E2002F000018, 0x00209002E900202,
    0x05E0905E0200122, 0xBC1220412205D22, 0x0001C0001B0001A, 0x000140001300370, 0x000040036200015,
    0x000070000600005, 0x0000C0000B00369, 0x000000000E0000D,
]
FACTORS = unpack(FACTORS_WORDS, 5, 38, 4)
W_GENERATOR = np.append(np.linspace(-13.714, 16.816, 30), 0.0)
W_IDX = [
    0xC89CD441889D50B, 0x42E965254E72915, 0x631EF1D60B61A31, 0x731AE4462683550, 0x5BFCC6BD8A8B16F,
    0x8315B50847EAE0C, 0x579E06F36B17103, 0x7B3D1628EAAC644, 0x744E66526F2AD91, 0x00000001C69B9AC,
]
W = W_GENERATOR[unpack(W_IDX, 5, 38, 3)]


def policy(obs):
    x = np.asarray(obs, float).reshape(6)
    if np.count_nonzero(np.isfinite(x)) < 6:
        return 0
    x = np.append(np.arctan2(x[[1, 3]], x[[0, 2]]), x[[4, 5]])
    x = ((x - STATE_LOW) / (STATE_HIGH - STATE_LOW)).clip(0, 1 - 2**-20)
    u = x[DIMENSION] * FREQUENCY - SHIFT
    v = np.minimum(u, 3 - u)  # the distance to the nearer end of the support
    atoms = 0.6741998624632421 * np.maximum(v, 0) ** 2
    atoms -= 2.0225995873897267 * np.maximum(v - 1, 0) ** 2
    x = np.append(1.0, atoms)[FACTORS].prod(axis=1)
    x = x.dot(W)
    return int(x.argmax())


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("Acrobot-v1") as env:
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
