"""The time to a policy that scores at the threshold in Gymnasium, beside Stable-Baselines3.

python benchmarks/peers.py [ENV ...]

Every trainer saves policies periodically. These snapshots are timestamped, and scored in batches
while the trainer is suspended, so the times exclude scoring. Each time is that of the first
snapshot that reaches the threshold.
"""

import contextlib
import math
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from measuring import print_header, print_row

import distill
from distill.importers.registry import read_agent
from distill.simulation.statistics import compute_t_interval
from distill.simulation.task import Task

SEED_COUNTS = {"CartPole-v1": 3, "LunarLander-v3": 3, "BipedalWalker-v3": 1}
# A peer's timeout is this multiple of distill's median, and at least 60 s.
TIMEOUT_FACTORS = {"zoo": 10, "envpool": 3}
SCREENING_SIZES = (4, 12, 30, 60)
DISTILL_SNAPSHOT_NAMES = ("full.json", "full.partial.json")
# The minimum interval between snapshots, as a fraction of the elapsed time.
SNAPSHOT_SPACING = 0.05
# Suspensions are infrequent because a trainer's own clock keeps running during them.
FIRST_SUSPENSION_SECONDS, SUSPENSION_GROWTH = 10, 1.5


def reaches_threshold(run_sample, threshold, episode_count=100):
    """Return whether the mean return reaches `threshold`, with early rejection.

    `run_sample(start_index, count)` gives the returns of `count` consecutive episodes.
    """
    returns = np.empty(0)
    for size in [*(size for size in SCREENING_SIZES if size < episode_count), episode_count]:
        returns = np.append(returns, run_sample(len(returns), size - len(returns)))
        if compute_t_interval(returns, 0.99)[1] < threshold:
            return False
    return bool(returns.mean() >= threshold)


def evaluate_policy(policy, start_index, count):
    workers = 1 if count <= SCREENING_SIZES[0] else None
    return distill.evaluate(policy, seed=start_index, episodes=count, workers=workers).returns


def read_snapshot(directory, names):
    """Return the contents of the first file of `names` that exists, or None."""
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            return (directory / name).read_bytes()
    return None


def signal_process_tree(process, action):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                action(member)


def time_training(arguments, get_latest, is_at_threshold, timeout=math.inf, *, run_to_end=False):
    """Return the seconds until `is_at_threshold(snapshot)` holds (or infinity), and in total."""
    with tempfile.TemporaryFile("w+") as stderr:
        command_line = [sys.executable, *map(str, arguments)]
        start_time = time.perf_counter()
        process = psutil.Popen(command_line, stdout=subprocess.DEVNULL, stderr=stderr)
        threshold_time, snapshot_time, suspension_time = math.inf, 0.0, FIRST_SUSPENSION_SECONDS
        pending, last_snapshot, is_finished = [], None, False
        try:
            while not is_finished and (run_to_end or threshold_time == math.inf):
                time.sleep(0.05)
                seconds = time.perf_counter() - start_time
                is_finished = process.poll() is not None or seconds >= timeout
                if threshold_time < math.inf:
                    continue
                is_due = is_finished or seconds >= (1 + SNAPSHOT_SPACING) * snapshot_time
                if is_due and (snapshot := get_latest()) not in (None, last_snapshot):
                    last_snapshot, snapshot_time = snapshot, seconds
                    pending.append((min(seconds, timeout), snapshot))
                if pending and (is_finished or seconds >= suspension_time):
                    signal_process_tree(process, psutil.Process.suspend)
                    scoring_start = time.perf_counter()
                    times = (timestamp for timestamp, item in pending if is_at_threshold(item))
                    threshold_time = next(times, math.inf)
                    pending, suspension_time = [], SUSPENSION_GROWTH * seconds
                    start_time += time.perf_counter() - scoring_start
                    signal_process_tree(process, psutil.Process.resume)
            if process.poll():
                stderr.seek(0)
                print(stderr.read(), file=sys.stderr)
                raise subprocess.CalledProcessError(process.poll(), command_line)
        finally:
            signal_process_tree(process, psutil.Process.kill)
            process.wait()
    return threshold_time, seconds


def time_distill(task, seed, directory):
    def is_at_threshold(snapshot):
        policy = distill.Policy.from_json(snapshot)
        return reaches_threshold(partial(evaluate_policy, policy), task.threshold)

    arguments = ["-m", "distill", "run", task.env.id, "--seed", seed, "--out", directory]
    get_latest = partial(read_snapshot, directory, DISTILL_SNAPSHOT_NAMES)
    return time_training(arguments, get_latest, is_at_threshold, run_to_end=True)


def time_peer(task, seed, directory, setup, timeout):
    def get_latest():
        return max(directory.glob("agent-*"), default=None)

    def is_at_threshold(agent):
        stats_path = next(agent.glob("*.pkl"), False)
        policy = read_agent(agent / "agent.zip", task, distill.AgentOptions(stats=stats_path))
        return reaches_threshold(partial(evaluate_policy, policy), task.threshold)

    arguments = [Path(__file__).with_name("sb3_peer.py"), setup, task.env.id, seed, directory]
    return time_training(arguments, get_latest, is_at_threshold, timeout)


def time_seeds(trainer, task, *settings):
    times = []
    for seed in range(SEED_COUNTS[task.env.id]):
        with tempfile.TemporaryDirectory() as directory:
            times.append(trainer(task, seed, Path(directory), *settings))
    return times


def print_times(task, trainer, times, baseline_time):
    """Print one row. A run that never reached the threshold shows its duration as a lower bound."""

    def format_time(threshold_time, total_time):
        return f"{threshold_time:.1f}" if threshold_time < math.inf else f"> {total_time:.0f}"

    threshold_time, total_time = statistics.median_high(times)
    prefix = "> " if threshold_time == math.inf else ""
    ratio = f"{prefix}{min(threshold_time, total_time) / baseline_time:.1f}"
    seed_times = ", ".join(format_time(*pair) for pair in times)
    print_row(task.env.id, trainer, seed_times, format_time(threshold_time, total_time), ratio)


if __name__ == "__main__":
    print_header("Task", "Trainer", "Seconds, by seed", "Median", "Times ours")
    for task in map(Task.open, sys.argv[1:] or SEED_COUNTS):
        times = time_seeds(time_distill, task)
        baseline_time = min(statistics.median_high(times))
        print_times(task, "distill", times, baseline_time)
        print_times(
            task, "distill, to a checked file", [(end, end) for _, end in times], baseline_time
        )
        for setup, name in (("envpool", "SB3 on EnvPool"), ("zoo", "SB3, the zoo's settings")):
            timeout = max(TIMEOUT_FACTORS[setup] * baseline_time, 60)
            print_times(task, name, time_seeds(time_peer, task, setup, timeout), baseline_time)
