"""An MLP policy with 5-bit weights, in 237 bytes.

Task: BipedalWalker-v3
Score: 345.2 (95% interval 343.2 to 345.5) over 1000 episodes, 1 failure
Credit: distilled from Weights by u/kiockete, from the Reddit post 'I solved BipedalWalker-v3
  (~310 score) with eigenvalues'"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 14, 20])
W1_GENERATOR = np.append(np.linspace(-2.859, 3.469, 30), 0.0)
W1_IDX = [
    0xEA52F8B9AC6CBD3, 0x5B2039D98DD95A7, 0x0199E53D2C6AD6C, 0x5C1EA8A26FF36C8, 0x6F99E63152741AD,
    0xF323E6457E7BBDE, 0x779CC631EA5364C, 0x839AE635EE631AC, 0xF33CD6B7CC7798C, 0x45E51F04152AA0D,
    0x69653879A45263E,
]
W1 = W1_GENERATOR[unpack(W1_IDX, 5, 12, 11)]
BIAS1 = np.array([
    0.618, 0.479, -0.624, 3.385, 0.709, -0.395, -0.868, -0.733, -2.233, 1.998, -0.098,
])
W2_GENERATOR = np.append(np.linspace(-2.173, 1.134, 30), 0.0)
W2_IDX = [
    0x6033D72D7885157, 0x91C909CB4E63A34, 0x7430F6F1F1F5F97, 0xF7BDEF7BDE9417C, 0x8B834A3FD6CC257,
    0x4F991AB21253996, 0xAD5B7BE5326D735, 0x0000000000AFABD,
]
W2 = W2_GENERATOR[unpack(W2_IDX, 5, 11, 8)]
BIAS2 = np.array([-0.743, 0.0, 0.41, -0.345, -0.782, 0.878, 0.066, 0.627])
W3_GENERATOR = np.append(np.linspace(-2.022, 1.718, 30), 0.0)
W3_IDX = [0xF7BD5EFBDE8A1ED, 0x85240A4BD57418E, 0x000007422FCA194]
W3 = W3_GENERATOR[unpack(W3_IDX, 5, 8, 4)]
BIAS3 = np.array([0.031, -0.019, -0.003, -0.009])
LOW, HIGH = np.full(4, -1.0), np.full(4, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(24)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 12:
        return np.full(4, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
    x = np.maximum(x, 0)
    x = x.dot(W3) + BIAS3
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
