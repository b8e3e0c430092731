"""An eigen policy with 5-bit weights, in 148 bytes.

Task: Acrobot-v1
Score: -69.5 (95% interval -71.3 to -68.8) over 1000 episodes, 0 failures
Credit: distilled from the RL Baselines3 Zoo's qrdqn-Acrobot-v1 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([
    -0.992, 0.717, -1.239, -0.14, -0.041, -1.215, -1.419, -1.155, 1.547, -1.142, -0.132, 0.199,
    4.256, 3.36, 1.173, -2.059, -2.289, -0.013,
])
B_GENERATOR = np.append(np.linspace(-7.476, 5.453, 30), 0.0)
B_IDX = [
    0x5C26AAC2705EA97, 0x992EFAB61DBBC60, 0x6469384B056F94E, 0xAD1CE8466EAC3D0, 0x7CDB25D246A3B1A,
    0x94E0E63EE77CCCF, 0x8C6327C5F097AEF, 0xF3A0FABE1E7FAB1, 0xF4A319CE50845D2,
]
B = B_GENERATOR[unpack(B_IDX, 5, 6, 18)]
K = np.array([
    -0.233, 0.044, 0.059, -0.019, -0.018, 0.064, 0.078, -0.036, 0.112, 0.21, -0.1, -0.105, 0.101,
    0.043, 0.054, 0.071, -0.021, 0.025,
])


def policy(obs):
    x = np.asarray(obs, float).reshape(6)
    if np.count_nonzero(np.isfinite(x)) < 6:
        return 0
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(3, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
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
