"""An eigen policy with 5-bit weights, in 228 bytes.

Task: LunarLander-v3
Score: 271.1 (95% interval 267.5 to 273.2) over 1000 episodes, 11 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([
    0.211, -0.38, -0.827, -0.309, 0.414, -0.89, -0.192, -0.588, 0.079, 0.98, 0.042, -0.337, -0.105,
    0.205, -0.691, 0.691, 0.068, 0.433, 0.082, 0.899, -0.605, -0.297, -0.553, -0.441,
])
B_GENERATOR = np.append(np.linspace(-2.107, 2.135, 30), 0.0)
B_IDX = [
    0x97A6BA42708BAD0, 0x6B9AE2C5EC4CD8D, 0x93DCF8431094E6F, 0x8D7D463D2D3A9AB, 0xF4E33AD63483294,
    0x5A9273B64953D6C, 0x7BEEF726388CA35, 0x6D18AA40FE411E7, 0x42C490160E72892, 0x976DADB658F261E,
    0x9B529294D0F59B0, 0x56A1DB4C6CBB3CD, 0x3BD8B736558C9F2, 0xA358B5F98F8F9CB, 0x7790FA3A71845CA,
    0x5D6328424C2B5CB,
]
B = B_GENERATOR[unpack(B_IDX, 5, 8, 24)]
K = np.array([
    -0.004, -0.013, 0.031, 0.009, 0.025, 0.008, 0.034, -0.012, 0.007, -0.027, 0.002, 0.013, -0.018,
    0.0, 0.032, 0.042, -0.021, 0.04, 0.0, -0.019, 0.059, 0.001, 0.002, -0.014,
])


def policy(obs):
    x = np.asarray(obs, float).reshape(8)
    if np.count_nonzero(np.isfinite(x)) < 8:
        return 0
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(4, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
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
