"""An eigen policy with 5-bit weights, in 484 bytes.

Task: BipedalWalker-v3
Score: 321.5 (95% interval 318.4 to 323.4) over 1000 episodes, 18 failures"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


A = np.array([
    0.667, 0.673, 0.563, 0.51, 0.255, -0.74, 1.981, 4.072, -1.405, 0.347, 0.181, -0.804, -0.878,
    -0.313, -0.592, -1.517, 0.23, 0.83, 0.92, 0.371, -1.915, 0.306, 0.297, -1.269,
])
B_GENERATOR = np.append(np.linspace(-1.716, 1.426, 30), 0.0)
B_IDX = [
    0x7566E6C68B655CF, 0x8C5B267B0E94E11, 0x6DE9202BAD16639, 0x6551654FAEEBD65, 0x94993CAD557B632,
    0x936737390D579D3, 0x7A5F5006A951FCE, 0x7C5117B36EEAE4F, 0x7EE4E7526D6B12A, 0xF4A53942908C5DE,
    0x72BD173172F45FE, 0x739CE7C98F73E4E, 0x619F38ADEFA5A96, 0x933DE7494C43FCC, 0x7BA0E9BDDE73DEE,
    0x7BDFEF464F8BE32, 0x8CFCF8FA2BF3DBE, 0xF79FE87A5EF51D1, 0x8DA52946307F9D3, 0x9BDF2945CD841FE,
    0x845CE7CA5E845FE, 0xF3E317C22E64570, 0x73FCE7423184A0E, 0x526517C64F641CE, 0x8C5F07C22F84610,
    0x73E1187A3E7F9B0, 0xF7BDE7C3D18363E, 0x7BE3E8BD938BE2E, 0x8B5D60225E631AD, 0x9CE1383A6EB4E31,
    0x8B1F70224F6B1CC, 0xA53D3F3A4EBCE51, 0x835F60225E6B5AC, 0xA52327B24EA4A52, 0x8B1F70A64F739CD,
    0xA4FD47B62EB5252, 0x831D71AE5E73DAD, 0xA51F47320D94E52, 0x8361432E4F7F9CF, 0x9C5D2735CEA4E51,
    0x83A134B64E841EF, 0x8C9B36B9EE94A32, 0x83A3E7324E845BE, 0x8C5926BA2E94A31, 0x9461362DD373E31,
    0x8ADB3739CF979D1, 0xA55CE8C2128BE10, 0x89A548B8F4935F4,
]
B = B_GENERATOR[unpack(B_IDX, 5, 24, 24)]
K = np.array([
    -0.001, -0.005, -0.008, 0.0, 0.005, 0.013, -0.011, 0.0, -0.003, 0.004, 0.02, -0.001, 0.006, 0.0,
    -0.002, 0.018, -0.002, -0.036, -0.001, -0.007, -0.014, 0.001, -0.043, 0.008,
])
LOW, HIGH = np.full(4, -1.0), np.full(4, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(24)
    if np.count_nonzero(np.isfinite(x)) < 24:
        return np.full(4, 0.0, np.float32)
    L = x.dot(B)
    E = (A + L + K * L * L).reshape(4, 6)  # a row of eigenvalues for each neuron
    E.sort()
    x = E[:, -1] + E[:, 0]
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("BipedalWalker-v3") as env:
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
