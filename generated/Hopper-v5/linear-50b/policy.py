"""A linear policy with 8-bit weights, in 50 bytes.

Task: Hopper-v5
Score: 3250.3 (95% interval 3234.4 to 3259.0) over 1000 episodes, 14 failures
Credit: distilled from the RL Baselines3 Zoo's ars-Hopper-v3 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W_GENERATOR = np.append(np.linspace(-5.156, 4.966, 254), 0.0)
W_IDX = [0x8000571AFD3179, 0x71830015826263, 0x8383786B8D8284, 0x7BFE827D887871, 0x0000827F807A77]
W = W_GENERATOR[unpack(W_IDX, 8, 11, 3)]
BIAS = np.array([0.127, 2.724, -6.067])
LOW, HIGH = np.full(3, -1.0), np.full(3, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(11)
    if np.count_nonzero(np.isfinite(x)) < 11:
        return np.full(3, 0.0, np.float32)
    x = x.dot(W) + BIAS
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("Hopper-v5") as env:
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
