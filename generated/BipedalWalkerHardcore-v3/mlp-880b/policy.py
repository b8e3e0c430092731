"""An MLP policy with 6-bit weights, in 880 bytes.

Task: BipedalWalkerHardcore-v3
Score: 145.2 (95% interval 136.4 to 154.0) over 1000 episodes, 563 failures
Credit: distilled from the RL Baselines3 Zoo's ppo-BipedalWalkerHardcore-v3 (DLR-RM/rl-trained-
  agents, MIT licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


W1_GENERATOR = np.append(np.linspace(-2.767, 2.962, 62), 0.0)
W1_IDX = [
    0x6567D256B5D551B, 0x3A48128F0B9625B, 0x6735D161F73E86E, 0xF74F29025080001, 0x6A8A9E47DC32DC0,
    0x7627E186075C972, 0x69D74F86451229E, 0xE30986F5225A83E, 0x8CE99072C9D803D, 0x69C7584FEAE6D7D,
    0xB1E69A8966DB56A, 0x93EA64926F9B6AE, 0x6DB6246628226D9, 0x8627646DC61BF9A, 0x89D7D281263E7E0,
    0x6248A0699563857, 0x69C71E6996E8653, 0x7E779485C85E7DD, 0x6FE6E281E6A06E5, 0x6A179985B77EFBE,
    0x75A6A391E71E9DC, 0x66351D8FE85E69C, 0xFA3466621A23868, 0x3FE7A152255B8D5, 0x7DE7DB79F6DF6A0,
    0x6DF6DF81B8246DF, 0x95E6A596E7FE81F, 0x692AE061C7A1A32, 0x6DC4BECA59639E0, 0x71D79E85A3A171E,
    0x79C71E89E7DC7FE, 0x56279A6DB7556FE, 0x8DD6DC85D89E6DB, 0x81C2998FEF9A763, 0x7A87D49969195D9,
    0xA5D69FAE4866753, 0xA99766812287066, 0x2228156E0FA3999, 0xB297C90A58FE7A4, 0x8A662B715924496,
    0x6239BE72789B818, 0x74B5DD4C99598C9, 0xAE4A61AE7DA6960, 0x68F6A6AD3563A3E, 0xAA1C216A56064A0,
    0xCDC8595FE95D4A7, 0x8646615A8A4D5A0, 0x5BE8DC59A8DAA9B, 0x65B9D16DFAA1AE2, 0x6DF55894F7A4623,
    0x95F69E5D7F9D817, 0x8D97E355B89A75E, 0x6569BE8A06216A0, 0x6E461A76457E7D3, 0x85F71C7D96E2916,
    0x9A074F8567547BE, 0x6DD1AC61571442B, 0x00000009D75FF99,
]
W1 = W1_GENERATOR[unpack(W1_IDX, 6, 24, 24)]
BIAS1 = np.array([
    0.374, 3.165, 2.003, -1.146, 0.565, -1.694, -0.806, -2.284, -1.806, 1.568, 1.545, 2.716, -2.221,
    -1.891, 1.295, -1.028, -0.131, -0.575, -0.678, 1.635, -1.39, -2.612, -1.183, 1.967,
])
W2_GENERATOR = np.append(np.linspace(-2.688, 1.818, 62), 0.0)
W2_IDX = [
    0x7ACAA4C69A6A8BE, 0x88DA209BE82D7D9, 0xB3E2DE5EA414669, 0x9DFA697E3C7D8A8, 0xA61BE39E493EB13,
    0x55F5FE8D88A96A2, 0xAAA69F69F75D8E9, 0x68DA67AA0261C25, 0x5AC4575BEB668E1, 0x8BE466C5AA3097E,
    0xBDC9ACA55ADBC21, 0x8588315A29FE819, 0x821AA5A41865B8F, 0x725AB19E1761656, 0xB5D95C557B699E4,
    0x85F50683E7FE921, 0x6E4D6588E7E7BD8, 0x5E69E2C5A86EA26, 0x41923A5F043EFA3, 0x8226A4663A4D2E4,
    0x66C7A8820AABB1B, 0xB626214DBFA58A4, 0x9DE9EA97E620CE8, 0x9FE7DBA5621F79F, 0x7679608A88EEAAA,
    0xA24C27AE29BE826, 0xBE8AFE5A17EE8A0, 0x75A4E985D6E25EF, 0x61A6E26AA8AA4E4, 0x9E781CD649684AD,
    0xFBE92F9ABADF7E3, 0xFBEFBEFBEFBEFBE, 0x56E82E6AA4FEFBE, 0x0000005A966D5D8,
]
W2 = W2_GENERATOR[unpack(W2_IDX, 6, 24, 14)]
BIAS2 = np.array([
    -0.924, 0.694, 0.962, -0.71, 0.66, -0.502, 1.398, -0.6, 1.487, 1.765, 0.258, 1.012, 0.809,
    2.213,
])
W3_GENERATOR = np.append(np.linspace(-1.231, 1.574, 62), 0.0)
W3_IDX = [
    0x5AE54F556FBEFBE, 0x3596A20E4F1391C, 0x02242A626860357, 0x5174688B1ECE393, 0xD10C199EE770609,
    0x00000090C4A07DC,
]
W3 = W3_GENERATOR[unpack(W3_IDX, 6, 14, 4)]
BIAS3 = np.array([0.052, -0.035, -0.516, 0.472])
LOW, HIGH = np.full(4, -1.0), np.full(4, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(24)
    if np.count_nonzero(np.isfinite(x)) < 24:
        return np.full(4, 0.0, np.float32)
    x = x.dot(W1) + BIAS1
    x = np.maximum(x, 0)
    x = x.dot(W2) + BIAS2
    x = np.maximum(x, 0)
    x = x.dot(W3) + BIAS3
    return np.fmin(np.fmax(x, LOW), HIGH).astype(np.float32)


def run(episodes=10):
    import gymnasium as gym
    scores = [0.0] * episodes
    for seed in range(episodes):
        with gym.make("BipedalWalkerHardcore-v3") as env:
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
