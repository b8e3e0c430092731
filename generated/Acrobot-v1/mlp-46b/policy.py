"""An MLP policy with 5-bit weights, in 46 bytes.

Task: Acrobot-v1
Score: -70.7 (95% interval -72.5 to -69.9) over 1000 episodes, 0 failures
Credit: distilled from the RL Baselines3 Zoo's qrdqn-Acrobot-v1 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-2.247, 2.69, 30), 0.0)
W1_IDX = [0x4C6EE182F17C813, 0x48E2C4220AB636D]
W1 = W1_GENERATOR[unpack(W1_IDX, 5, 6, 4)]
BIAS1 = np.array([1.323, 0.799, 1.937, -0.673])
W2_GENERATOR = np.append(np.linspace(-1.561, 1.562, 30), 0.0)
W2_IDX = [0x8740A4DAC82DE43]
W2 = W2_GENERATOR[unpack(W2_IDX, 5, 4, 3)]
BIAS2 = np.array([1.498, -1.479, 0.166])


def policy(obs):
    x = np.asarray(obs, float).reshape(6)
    if np.count_nonzero(np.isfinite(x)) < 6:
        return 0
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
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
