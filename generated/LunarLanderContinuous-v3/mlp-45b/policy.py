"""An MLP policy with 4-bit weights, in 45 bytes.

Task: LunarLanderContinuous-v3
Score: 288.7 (95% interval 285.8 to 290.1) over 1000 episodes, 3 failures
Credit: distilled from the RL Baselines3 Zoo's ppo-LunarLanderContinuous-v2 (DLR-RM/rl-trained-
  agents, MIT licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([0, 1, 2, 3, 4, 5, 6])
W1_GENERATOR = np.append(np.linspace(-2.229, 1.625, 14), 0.0)
W1_IDX = [0xDB596C8699441D7, 0x00A665AE247D190]
W1 = W1_GENERATOR[unpack(W1_IDX, 4, 7, 4)]
BIAS1 = np.array([0.396, 0.625, 0.766, -0.907])
W2_GENERATOR = np.append(np.linspace(-2.968, 1.135, 14), 0.0)
W2_IDX = [0x0000000BDB409BD]
W2 = W2_GENERATOR[unpack(W2_IDX, 4, 4, 2)]
BIAS2 = np.array([-0.005, 0.526])
LOW, HIGH = np.full(2, -1.0), np.full(2, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(8)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 7:
        return np.full(2, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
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
