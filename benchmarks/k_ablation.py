"""Does K help? Each training seed is one paired sample, and all policies run the same episodes.

python benchmarks/k_ablation.py [EPISODES]     (after walker.py, whose runs it uses)
"""

import sys
from pathlib import Path

import numpy as np
from measuring import print_header, print_row

import distill
from distill.api import common
from distill.quantization.methods import Quantization
from distill.simulation.seeds import create_generator
from distill.simulation.statistics import compute_t_interval
from distill.simulation.workers import Workers
from distill.training.config_file import load_config
from distill.training.context import RunContext

SEEDS = range(5)


def quantize_to_five_bits(policy, reference, seed):
    task = common.open_policy(policy, None, None)[1]
    with common.open_simulator(task, 1) as simulator:
        context = RunContext(simulator, simulator.budget, create_generator(seed), load_config(task))
        quantization = Quantization(policy, reference, distill.Format(), context)
        return next(quantization.generate_candidates("feedback"))


def create_variants(seed):
    path = Path(f"runs/walker-{seed}-no-k.json")
    if not path.exists():
        # As for the walkers with K, the step limit ends training, regardless of machine load.
        options = {"model": distill.Model(k=False), "learning": distill.Learning(seconds=1e6)}
        distill.train("BipedalWalker-v3", path, seed=seed, workers=1, force=True, **options)
    full, without_k = common.load_policy(f"runs/walker-{seed}/full.json"), common.load_policy(path)
    dropped = full.with_arrays({(0, "K"): None})
    return {
        ("full", "with K"): full,
        ("full", "K dropped after training"): dropped,
        ("full", "K never trained"): without_k,
        ("5 bits", "with K"): quantize_to_five_bits(full, full, seed),
        ("5 bits", "K dropped after training"): quantize_to_five_bits(dropped, full, seed),
        ("5 bits", "K never trained"): quantize_to_five_bits(without_k, without_k, seed),
    }


def format_difference(values):
    return f"{values.mean():+.1f} ± {compute_t_interval(values)[1] - values.mean():.1f}"


def print_table(policies, episode_count):
    results = {}
    print_header("Weights", "Model", "Mean", "Change", "Median", "Change", "Falls, %", "Change")
    for precision, model in policies[0]:
        reports = [distill.evaluate(p[precision, model], episodes=episode_count) for p in policies]
        results[precision, model] = metrics = np.transpose(
            [(r.mean, np.median(r.returns), 100 * r.failures / episode_count) for r in reports]
        )
        cells = []
        for values, with_k in zip(metrics, results[precision, "with K"], strict=True):
            cells += [
                f"{values.mean():.1f}",
                "" if model == "with K" else format_difference(values - with_k),
            ]
        print_row(precision, model, *cells)


if __name__ == "__main__":
    with Workers() as workers:
        variants = workers.map(create_variants, [(seed,) for seed in SEEDS])
    print_table(variants, int(sys.argv[1]) if sys.argv[1:] else 100)
