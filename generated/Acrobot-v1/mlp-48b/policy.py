"""An MLP policy with 5-bit weights, in 48 bytes.

Task: Acrobot-v1
Score: -66.9 (95% interval -68.6 to -66.4) over 1000 episodes, 1 failure
Credit: distilled from the RL Baselines3 Zoo's qrdqn-Acrobot-v1 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-8.218, 8.517, 30), 0.0)
W1_IDX = [0x5A457C299E062FD, 0x9C5928321EEBD80, 0x721137AE4D5C52A]
W1 = W1_GENERATOR[unpack(W1_IDX, 5, 6, 6)]
W2_GENERATOR = np.append(np.linspace(-22.618, 16.654, 30), 0.0)
W2_IDX = [0x15B12877AF71D7D, 0x000000028FED0DC]
W2 = W2_GENERATOR[unpack(W2_IDX, 5, 6, 3)]


def policy(obs):
    x = np.asarray(obs, float).reshape(6)
    if np.count_nonzero(np.isfinite(x)) < 6:
        return 0
    x = x.dot(W1)
    x = np.tanh(x)
    x = x.dot(W2)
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
