"""An MLP policy with 5-bit weights, in 62 bytes.

Task: Hopper-v5
Score: 3670.1 (95% interval 3653.0 to 3675.5) over 1000 episodes, 2 failures
Credit: distilled from the RL Baselines3 Zoo's tqc-Hopper-v3 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-2.59, 2.374, 30), 0.0)
W1_IDX = [0xC6BA9A837A4A380, 0xA39B2431F032309, 0x9798E636B17356B, 0x00000F79FE7BDCE]
W1 = W1_GENERATOR[unpack(W1_IDX, 5, 11, 4)]
BIAS1 = np.array([2.274, -0.268, 4.422, -0.819])
W2_GENERATOR = np.append(np.linspace(-1.072, 0.877, 30), 0.0)
W2_IDX = [0x644D4D63B15838A]
W2 = W2_GENERATOR[unpack(W2_IDX, 5, 4, 3)]
BIAS2 = np.array([0.625, -2.406, -1.15])
LOW, HIGH = np.full(3, -1.0), np.full(3, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(11)
    if np.count_nonzero(np.isfinite(x)) < 11:
        return np.full(3, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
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
