"""An eigen policy with 5-bit weights, in 116 bytes.

Task: LunarLanderContinuous-v3
Score: 252.8 (95% interval 249.5 to 254.4) over 1000 episodes, 6 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([
    -0.866, 0.422, 0.27, 0.461, -0.177, -0.785, 0.531, -0.131, -0.695, 0.272, 0.698, 0.256,
])
B_GENERATOR = np.append(np.linspace(-6.118, 7.624, 30), 0.0)
B_IDX = [
    0x6B5C95B1AC6B1DE, 0x67BCD6ADCB6B5AD, 0x4A169799CA6B56E, 0xF3A2B6380EF31C1, 0xB51DA84A537A0CF,
    0xDF6356B7D62C229, 0x63170A39CE729B0, 0x72DCC42D4C5B98E,
]
B = B_GENERATOR[unpack(B_IDX, 5, 8, 12)]
K = np.array([
    -0.012, 0.023, 0.02, -0.007, 0.035, -0.005, -0.009, 0.003, 0.042, -0.003, 0.023, -0.032,
])
LOW, HIGH = np.full(2, -1.0), np.full(2, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(8)
    if np.count_nonzero(np.isfinite(x)) < 8:
        return np.full(2, 0.0, np.float32)
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(2, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("LunarLanderContinuous-v3") as env:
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
