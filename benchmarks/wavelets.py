"""Sarsa(lambda) on each basis: the paper's table, the speed against MushroomRL, and complete runs.

python benchmarks/wavelets.py [table] [retuned] [speed] [runs] [lander]

`speed` needs MushroomRL: see mushroom_peer.py.
"""

import sys
import time

import numpy as np
from measuring import ROOT, format_score, print_header, print_row, run_command

from distill import Basis, Model, Policy, files
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.workers import Workers
from distill.storage import plots
from distill.training.config_file import load_config
from distill.training.wavelets import sarsa
from distill.training.wavelets.learners import create_basis_inputs

SEEDS = range(2**30, 2**30 + 30)  # disjoint from the evaluation seeds
PAPER = Basis(episodes=400, gamma=1, trace_decay=0.9, epsilon=0)


def create_basis(kind, scale, step_size, split=None, combine=None, adapt=None):
    tolerances = {"split_tolerance": split, "combine_tolerance": combine, "adapt_episodes": adapt}
    return Basis(kind, scale=scale, step_size=step_size, **tolerances).with_defaults(PAPER)


# Each basis with the published mean and standard deviation over seeds.
TABLE = {
    "MountainCar-v0": [
        (create_basis("fixed", 2, 0.0015), "-120.2 ± 2.7"),
        (create_basis("fourier", None, 0.0015), "-131.1 ± 7.4"),
        (create_basis("decoupled", 2, 0.0015), ""),
        (create_basis("awr", 2, 0.015, 0.5, None, 10), "-123.4 ± 8.3"),
        (create_basis("ibfdd", 2, 0.0005, None, 0.1, 10), "-125.1 ± 12.5"),
        (create_basis("mawb", 1, 0.01, 0.5, 0.1, 5), "about -128"),
    ],
    "Acrobot-v1": [
        (create_basis("fixed", 2, 0.015), "-105.4 ± 43.7"),
        (create_basis("fourier", None, 0.00015), "-110.7 ± 29.2"),
        (create_basis("decoupled", 2, 0.003), ""),
        (create_basis("awr", 0, 0.0015, 1, None, 10), "-92.6 ± 18.3"),
        (create_basis("ibfdd", 2, 0.003, None, 1, 25), "-99.4 ± 44.9"),
        (create_basis("mawb", 0, 0.00015, 1, 0.1, 5), "about -108"),
    ],
}


# MAWB again, with other hyperparameters.
RETUNED = {
    "MountainCar-v0": create_basis("mawb", 1, 0.005, 1, 0.1, 5),
    "Acrobot-v1": create_basis("mawb", 2, 0.003, 2, 1, 5),
}
COLUMNS = ("Task", "Basis", "Step size", "Tolerances", "Ours", "Published", "Features an action")


def train_sarsa(simulator, bases, seeds):
    """Run one Sarsa learner to its last episode for each basis and seed. `bases[0]` sets bounds."""
    task, observations = simulator.task, simulator.random_baseline.observations
    model = Model("wavelet", angles=load_config(task).angles)
    input_layers = create_basis_inputs(model, bases[0], task, observations)
    runs = [sarsa.Run(basis, seed) for basis in bases for seed in seeds]
    return list(sarsa.advance_runs(simulator, runs, input_layers, 10**7))[-1]


def print_basis_row(env, basis, published, workers):
    runs = train_sarsa(Simulator(Task.open(env), workers), [basis], SEEDS)
    final_returns = np.array([np.mean(run.returns[-100:]) for run in runs])
    features = np.mean([run.sizes[-1] for run in runs]) / 3
    name = basis.kind + ("" if basis.scale is None else f", j={basis.scale}")
    tolerances = ", ".join(map(str, filter(None, (basis.split_tolerance, basis.combine_tolerance))))
    score = f"{final_returns.mean():.1f} ± {final_returns.std(ddof=1):.1f}"
    print_row(env, name, basis.step_size, tolerances, score, published, f"{features:.0f}")
    return name, runs


def print_retuned_table():
    print_header(*COLUMNS)
    with Workers() as workers:
        for env, basis in RETUNED.items():
            print_basis_row(env, basis, "", workers)


def print_paper_table():
    start_time = time.perf_counter()
    print_header(*COLUMNS)
    figure = plots.Figure((10, 6.5), layout="constrained")
    with Workers() as workers:
        for (env, rows), (returns, sizes) in zip(TABLE.items(), figure.subplots(2, 2), strict=True):
            for basis, published in rows:
                name, runs = print_basis_row(env, basis, published, workers)
                plots.plot_curves(returns, [run.returns for run in runs], name)
                plots.plot_curves(sizes, [np.divide(run.sizes[:30], 3) for run in runs])
            returns.set_title(f"{env}: return")
            returns.legend()
            sizes.set(title="Features for each action", yscale="log")
    files.write_atomically(ROOT / "docs/wavelet-learning.png", plots.encode_png(figure))
    print(f"\nThe table took {time.perf_counter() - start_time:.0f} s.\n")


def print_speed_table():
    import mushroom_peer

    print_header("On MountainCar-v0", "Steps a second", "Times MushroomRL's")
    peer_rate = mushroom_peer.measure_steps_per_second()
    print_row("MushroomRL, Fourier 5", f"{peer_rate:,.0f}", 1)
    simulator = Simulator(Task.open("MountainCar-v0"), Workers(1), use_envpool=False)
    for basis, _ in TABLE["MountainCar-v0"]:
        if basis.kind in ("fourier", "fixed", "mawb"):
            warmup = Basis(basis.kind, episodes=8).with_defaults(basis)
            train_sarsa(simulator, [warmup], SEEDS[:1])  # loads the compiled kernel
            start_time = time.perf_counter()
            steps = sum(run.step_count for run in train_sarsa(simulator, [basis], SEEDS[:8]))
            rate = steps / (time.perf_counter() - start_time)
            print_row(basis.kind, f"{rate:,.0f}", f"{rate / peer_rate:.1f}")


def print_run_table():
    print_header("Task", "Seed", "Seconds", "Bytes", "After Sarsa", "Mean", "Check")
    for env in TABLE:
        for seed in range(5):
            run = run_command(
                "run", env, "--model", "wavelet", "--seed", seed, "-o", f"runs/{env}-wavelet-{seed}"
            )
            cells = run["bytes"], f"{run['training'][0][1]:.1f}", format_score(run)
            print_row(
                env, seed, f"{run['seconds']:.0f}", *cells, "passed" if run["passed"] else "failed"
            )


def print_lander_run():
    run = run_command(
        "run", "LunarLander-v3", "--model", "wavelet", "--time", "2m", "-o", "runs/lander-wavelet"
    )
    policy = Policy.load(run["files"][1])
    size = f"{policy.widths[len(policy.preprocessing_layers)]} features, {run['bytes']} bytes"
    print(
        f"LunarLander-v3: {format_score(run)} with {size}, in {run['seconds']:.0f} s; "
        f"{run['training']}"
    )


if __name__ == "__main__":
    sections = {
        "table": print_paper_table,
        "retuned": print_retuned_table,
        "speed": print_speed_table,
        "runs": print_run_table,
        "lander": print_lander_run,
    }
    for name in sys.argv[1:] or sections:
        sections[name]()
