"""The wall time from process start to a policy at the target, for distill and for other libraries.

python benchmarks/time_to_target.py [TASK ...] [--seeds 0 1 2] [--timeout 180] [--out FILE.jsonl]

TASK is an id or a group of task_suite.py. The trainers run one at a time, each in a new process
and after a warm-up run that fills its compilation cache. peers.py has the timing rule. Once a peer
has reached the target, its time is the timeout of the remaining peers on that seed. `>` marks a
lower bound. A ratio is the fastest peer's median time divided by distill's. Results that
FILE.jsonl already holds are not measured again.
"""

import argparse
import dataclasses
import pickle
import statistics
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
from measuring import ResultLog, print_header, print_row
from peer_trainers import TRAINERS, build_peer_arguments
from peers import DISTILL_SNAPSHOT_NAMES, reaches_threshold, read_snapshot, time_training
from task_suite import (
    EVALUATION_SEED,
    export_tasks_directory,
    get_spaces,
    run_episodes,
    select_tasks,
)

import distill

PEERS = [name for name in TRAINERS if name != "sb3-ppo-defaults"]
PEER_SNAPSHOT_NAME = "policy.pickle"


def supports_task(peer, task):
    observation_space, action_space = get_spaces(task)
    if peer.endswith("-sac"):
        return isinstance(action_space, gym.spaces.Box)
    if peer.endswith("-envpool"):
        import envpool

        is_box = isinstance(observation_space, gym.spaces.Box)
        return is_box and not task.env_args and task.env_id in envpool.list_all_envs()
    return True


def build_arguments(trainer, task, seed, directory):
    if trainer != "distill":
        return build_peer_arguments(trainer, task, seed, directory / PEER_SNAPSHOT_NAME)
    arguments = task.build_distill_arguments("train", seed)
    return ["-m", "distill", *map(str, arguments), "-o", str(directory / "full.json")]


@cache
def warm_up_trainer(trainer, env_id):
    [task] = select_tasks([env_id])
    with tempfile.TemporaryDirectory() as directory:
        arguments = build_arguments(trainer, task, 0, Path(directory))
        arguments += ["--time", "5s"] if trainer == "distill" else ["--warm-up"]
        process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    # distill exits with status 1 when a policy is below its threshold.
    if process.returncode not in ((0, 1) if trainer == "distill" else (0,)):
        print(process.stderr, file=sys.stderr)
        process.check_returncode()


def time_trainer(trainer, task, seed, timeout, episode_count):
    """Return the `seconds` to the target. If `reached` is false, they are the timeout."""
    warm_up_trainer(trainer, task.env_id)
    spaces = get_spaces(task)

    def is_at_target(snapshot):
        if trainer == "distill":
            select_action = distill.Policy.from_json(snapshot).act
        else:
            select_action = partial(pickle.loads(snapshot).select_action, *spaces)

        def run_sample(start_index, count):
            first_seed = EVALUATION_SEED + seed * episode_count + start_index
            return run_episodes(task, select_action, first_seed, count)

        return reaches_threshold(run_sample, task.target, episode_count)

    names = DISTILL_SNAPSHOT_NAMES if trainer == "distill" else [PEER_SNAPSHOT_NAME]
    with tempfile.TemporaryDirectory() as directory:
        arguments = build_arguments(trainer, task, seed, Path(directory))
        get_latest = partial(read_snapshot, Path(directory), names)
        seconds, _ = time_training(arguments, get_latest, is_at_target, timeout)
    return {"seconds": min(seconds, timeout), "reached": seconds <= timeout}


def time_seed(task, seed, options, log):
    """Return each trainer's result on one seed, or None for a trainer whose process failed."""
    results, timeout = {}, options.timeout
    for trainer in ["distill", *(peer for peer in options.peers if supports_task(peer, task))]:
        key = {"task": task.env_id, "seed": seed, "trainer": trainer, "target": task.target}
        key |= {"timeout": timeout, "episodes": options.episodes}
        measure = partial(time_trainer, trainer, task, seed, timeout, options.episodes)
        try:
            results[trainer] = log.get_or_measure(key, measure)
        except subprocess.CalledProcessError as error:
            print(f"{task.name}, seed {seed}, {trainer}: {error}", file=sys.stderr)
            results[trainer] = None
        if trainer != "distill" and results[trainer]:
            timeout = results[trainer]["seconds"]
    return results


def get_sort_key(result):
    return result["seconds"], not result["reached"]


def format_time(result):
    return f"{'' if result['reached'] else '> '}{result['seconds']:.1f}" if result else "error"


def format_ratio(ratio, is_lower_bound, is_upper_bound):
    if is_lower_bound and is_upper_bound:
        return f"{ratio:.2f} (timeouts on both sides)"
    return f"{'> ' if is_lower_bound else '< ' if is_upper_bound else ''}{ratio:.2f}"


def compare_medians(seed_results):
    """Return the median results of the fastest peer on each seed and of distill."""
    fastest = [
        min((result for name, result in results.items() if name != "distill"), key=get_sort_key)
        for results in seed_results
    ]
    own = [results["distill"] for results in seed_results]
    return [sorted(results, key=get_sort_key)[len(results) // 2] for results in (fastest, own)]


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=["untuned"], metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--timeout", type=float, default=180)
    parser.add_argument("--out", type=Path, help="The JSONL file to resume from and append to.")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="In run order.")
    parser.add_argument("--target", type=float, help="Replaces the target of every task.")
    parser.add_argument("--episodes", type=int, default=100, help="Per evaluated snapshot.")
    options = parser.parse_args()
    options.tasks = select_tasks(options.tasks)
    if options.target is not None:
        options.tasks = [dataclasses.replace(task, target=options.target) for task in options.tasks]
    for task in options.tasks:
        if task.is_envpool:
            parser.error(f"{task.env_id} is not a Gymnasium task, which the SAC peers require.")
        if task.target is None:
            parser.error(f"{task.env_id} has no target. Pass --target.")
    return options


def main():
    options = parse_options()
    export_tasks_directory()
    log, ratios, trainers = ResultLog(options.out), [], ["distill", *options.peers]
    print_header("Task", "Target", *trainers, "Fastest peer, median", "distill, median", "Ratio")
    for task in options.tasks:
        seed_results = [time_seed(task, seed, options, log) for seed in options.seeds]
        cells = [
            ", ".join(format_time(results[name]) for results in seed_results if name in results)
            for name in trainers
        ]
        if all(len(results) > 1 and all(results.values()) for results in seed_results):
            peer, own = compare_medians(seed_results)
            ratios.append(
                (peer["seconds"] / own["seconds"], not peer["reached"], not own["reached"])
            )
            cells += format_time(peer), format_time(own), format_ratio(*ratios[-1])
        else:
            cells += "", "", "incomplete"
        print_row(task.name, f"{task.target:g}", *cells)
    if ratios:
        values, lower_bounds, upper_bounds = zip(*ratios, strict=True)
        mean = format_ratio(statistics.geometric_mean(values), any(lower_bounds), any(upper_bounds))
        print(
            f"\nGeometric mean of the ratios on {len(ratios)} of {len(options.tasks)} tasks: {mean}"
        )


if __name__ == "__main__":
    main()
