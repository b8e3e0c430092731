"""An MLP policy with 5-bit weights, in 228 bytes.

Task: Walker2d-v5
Score: 4664.7 (95% interval 4606.0 to 4715.5) over 1000 episodes, 140 failures
Credit: distilled from the RL Baselines3 Zoo's tqc-Walker2d-v3 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-1.747, 1.779, 30), 0.0)
W1_IDX = [
    0x07390053750481C, 0xE801DEEC86E9CC1, 0x57758463657981A, 0xC3A765D74852AD5, 0x8C97B4EE8361156,
    0xD4789B3ABB2710D, 0x4A7D4C0F0B77556, 0x9EDD30DC4C0F5F1, 0x83C948EE089AA30, 0x9C24F541323D158,
    0x979A78496EF2DE2, 0x5B5F27AA517BD78, 0x6B9F2F3211F4194, 0xF7BCFF39EF739D0, 0xF45F16F9CAF4A30,
    0x779EF741CF741DE, 0xF79EF73DDE77BDE,
]
W1 = W1_GENERATOR[unpack(W1_IDX, 5, 17, 12)]
BIAS1 = np.array([
    -1.696, 2.622, 1.067, -1.739, 0.053, -0.296, -6.339, 1.513, -1.726, 0.03, -0.462, 0.095,
])
W2_GENERATOR = np.append(np.linspace(-0.693, 0.42, 30), 0.0)
W2_IDX = [
    0xB5ECC9D63CC36C8, 0xE0B3B4A70A7AE1D, 0xE36798BF09B55AF, 0x15472B5E8B93E4E, 0x0503CF056B7D21D,
    0x53A02086D78768A,
]
W2 = W2_GENERATOR[unpack(W2_IDX, 5, 12, 6)]
BIAS2 = np.array([1.39, 0.76, 0.086, 1.226, 0.566, 0.041])
LOW, HIGH = np.full(6, -1.0), np.full(6, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(17)
    if np.count_nonzero(np.isfinite(x)) < 17:
        return np.full(6, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("Walker2d-v5") as env:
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
