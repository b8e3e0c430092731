"""An MLP policy with 6-bit weights, in 509 bytes.

Task: HalfCheetah-v5
Score: 7835.2 (95% interval 7775.0 to 7877.7) over 1000 episodes, 19 failures
Credit: distilled from the RL Baselines3 Zoo's tqc-HalfCheetah-v3 (DLR-RM/rl-trained-agents, MIT
  licence)"""

import numpy as np


def unpack(words, bits, rows, columns):
    """Split int64 words into a matrix of small integers, lowest bits first."""
    integers = np.array(words, np.int64)[:, None] >> bits * np.arange(63 // bits) & (2**bits - 1)
    return integers.ravel()[: rows * columns].reshape(rows, columns)


INPUTS = np.array([0, 1, 2, 5, 6, 8, 9, 10, 11, 12, 14])
SCALE = np.array([8.2, 1.4, 1.8, 1.6, 2.2, 0.3, 0.99, 0.4, 0.093, 0.094, 0.075])
W1_GENERATOR = np.append(np.linspace(-1.209, 0.86, 62), 0.0)
W1_IDX = [
    0xBDDE2BC5D9D9CA1, 0x02B3B35B9D5B996, 0x85B956A0FDCF7C7, 0xA197A20036E8013, 0xA195AA8727E4E67,
    0xA9FCDD9A28148B1, 0xF35AF458E7E8A78, 0xD2AA228E57E088D, 0xA5F9DF8AB79AFA0, 0x7DBFADADF4E46E2,
    0xD238A9D26F9EAE5, 0xF9E85EAF1D9B81E, 0x9984EB7A5FA9B22, 0x9608669B2B52F24, 0xDA650E7B75A6E2B,
    0xCDEBB6697B6BB21, 0xAE6EE3A199EDC3E, 0x97EB64AA2899AEC, 0xC6F7E99617E5997, 0x0008B095D764A2D,
]
W1 = W1_GENERATOR[unpack(W1_IDX, 6, 11, 18)]
BIAS1 = np.array([
    -0.866, 0.448, 0.266, 0.599, 1.328, -1.198, -0.795, 0.878, 0.457, 0.757, -0.761, 0.56, 0.022,
    0.74, 0.457, -1.923, 0.349, -0.043,
])
W2_GENERATOR = np.append(np.linspace(-1.343, 1.039, 62), 0.0)
W2_IDX = [
    0xB1845A822AD78AF, 0x68E44D013BDB9D7, 0x6205DA6A8AA6921, 0x963ADF9E6D59329, 0x6EBA21A92A24DE5,
    0x961C5FD295F6870, 0xA968AA6436E38A8, 0xA0F4205D3426A21, 0x7E5B164667B3CAF, 0x6E58AB52541E6E6,
    0x76F8DE92176A7D9, 0x86487195F422AE6, 0x665AD79956A8618, 0x7286A08367A8A9A, 0x6D9FAAAE4A1D51A,
    0xB0527569AC7599C, 0xC23C978968003AE, 0x861A5DFAAA6C93E, 0x99893285E8576D4, 0xBE35DA6DBF688D1,
    0xB26B567A6AA5CDC, 0x000000AC655D8A0,
]
W2 = W2_GENERATOR[unpack(W2_IDX, 6, 18, 12)]
BIAS2 = np.array([
    -0.323, 0.722, -0.274, 0.744, -0.632, 0.663, -0.188, 0.319, 1.104, 0.077, 0.868, -0.266,
])
W3_GENERATOR = np.append(np.linspace(-1.261, 1.006, 62), 0.0)
W3_IDX = [
    0x49B4C9B6F4E38A5, 0xBB47EFC84E4ABA6, 0x9A2B5F0C144E4A1, 0xCBE5EBB3B420F20, 0x3E857E4E929AE7D,
    0x7524A3DE5A5ECA3, 0x9D38316E984974E, 0x000000000000763,
]
W3 = W3_GENERATOR[unpack(W3_IDX, 6, 12, 6)]
BIAS3 = np.array([0.156, 0.026, 0.716, 1.192, -0.247, -0.262])
LOW, HIGH = np.full(6, -1.0), np.full(6, 1.0)


def policy(obs):
    x = np.asarray(obs, float).reshape(17)
    x = x[INPUTS]
    if np.count_nonzero(np.isfinite(x)) < 11:
        return np.full(6, 0.0, np.float32)
    x = x * SCALE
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
        with gym.make("HalfCheetah-v5") as env:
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
