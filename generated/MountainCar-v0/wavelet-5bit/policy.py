"""A wavelet policy with 5-bit weights, in 140 bytes.

Task: MountainCar-v0
Score: -97.4 (95% interval -98.0 to -96.9) over 1000 episodes, 0 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


STATE_LOW = np.array([-1.2, -0.07])
STATE_HIGH = np.array([0.6, 0.07])
# Atoms are B-splines of one input, numbered from 1. A feature is a product of atoms.
DIMENSION, FREQUENCY, SHIFT = np.array(
    [(d, 2**j, k) for d in range(2) for j in range(4) for k in range(-2, 2**j)]
).T
FACTORS_WORDS = [
    0x00900801E01B004, 0x02070602374600B, 0x74974870B709708, 0x88A01301201074B, 0x80A02802B02A029,
    0x7537527517508CA, 0x852851850892891, 0x000000000000853,
]
FACTORS = unpack(FACTORS_WORDS, 6, 36, 2)
W_GENERATOR = np.append(np.linspace(-23.886, 16.873, 30), 0.0)
W_IDX = [
    0x762736DC19E4D16, 0xCBD359328EF51D0, 0xEC4359BE4EA5A2E, 0x73EF87BE49D8ED5, 0x0733355B2A839F6,
    0x5C30F94A8F7C1B6, 0xD4CAF8CA0FAAA37, 0xB9AD7642195430A, 0x6CAEB9D5F392A98,
]
W = W_GENERATOR[unpack(W_IDX, 5, 36, 3)]


def policy(obs):
    x = np.asarray(obs, float).reshape(2)
    if np.count_nonzero(np.isfinite(x)) < 2:
        return 0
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
