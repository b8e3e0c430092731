"""An MLP policy with 7-bit weights, in 44 bytes.

Task: Pendulum-v1
Score: -149.5 (95% interval -157.9 to -144.1) over 1000 episodes, 0 failures
Credit: distilled from the RL Baselines3 Zoo's ddpg-Pendulum-v1 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-5.769, 5.613, 126), 0.0)
W1_IDX = [0x5DFA063B779B5A86, 0x0000018CFA0CE527]
W1 = W1_GENERATOR[unpack(W1_IDX, 7, 3, 5)]
BIAS1 = np.array([5.058, 3.811, -3.888, 0.33, -0.406])
W2_GENERATOR = np.append(np.linspace(-3.213, 1.599, 126), 0.0)
W2_IDX = [0x00000002CD800013]
W2 = W2_GENERATOR[unpack(W2_IDX, 7, 5, 1)]
BIAS2 = np.array([2.335])
RADIUS = np.array([2.0])
LOW, HIGH = np.full(1, -2.0), np.full(1, 2.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(3)
    if np.count_nonzero(np.isfinite(x)) < 3:
        return np.full(1, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.tanh(x)
    x = x.dot(W2) + BIAS2
    x = RADIUS * x
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("Pendulum-v1") as env:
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
