"""An eigen policy with 5-bit weights, in 148 bytes.

Task: Acrobot-v1
Score: -81.1 (95% interval -83.2 to -79.9) over 1000 episodes, 5 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([
    -0.541, 2.249, -0.786, 0.232, -0.057, -0.589, -10.767, 0.432, -2.313, -3.725, 3.234, -1.311,
    2.031, -2.73, 3.654, 0.236, -1.496, -2.901,
])
B_GENERATOR = np.append(np.linspace(-5.027, 14.747, 30), 0.0)
B_IDX = [
    0x4016A370E53148A, 0x628A62158828183, 0x47BC6597C84F929, 0xF28FE48D2942D3E, 0x4ACA60A4DE42D28,
    0x290C721D063F8C7, 0x4A0E7F17C932BC9, 0x420C931FC53A106, 0x478E94F91E3F906,
]
B = B_GENERATOR[unpack(B_IDX, 5, 6, 18)]
K = np.array([
    -0.037, -0.06, 0.082, 0.136, -0.053, 0.012, -0.093, -0.073, -0.003, 0.015, -0.057, -0.135,
    -0.041, 0.067, 0.044, 0.012, -0.024, 0.109,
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
