"""`distill run` with no preset and no options, on tasks that have a target score.

python benchmarks/untuned.py [TASK ...] [--seeds 0 1 2] [--out FILE.jsonl] [--peer-seconds 120]

TASK is an id or a group of task_suite.py: untuned (the default), slow or held-out. The target of a
held-out task is 95% of the way from random play to Stable-Baselines3's PPO with its defaults,
which is measured once for each task. Results that FILE.jsonl already holds are not measured again.
"""

import argparse
import contextlib
import pickle
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import ResultLog, print_header, print_row, run_command
from peer_trainers import build_peer_arguments
from task_suite import (
    EVALUATION_SEED,
    export_tasks_directory,
    get_spaces,
    run_episodes,
    select_tasks,
)

TARGET_FRACTION = 0.95


def measure_reference(task, peer_seconds):
    """Return the scores of random play and of the peer's last policy, and the resulting target."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.pickle")
        arguments = build_peer_arguments("sb3-ppo-defaults", task, 0, path)
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, *arguments], stdout=sys.stderr, timeout=peer_seconds, check=True
            )
        if not path.exists():
            sys.exit(f"PPO saved no policy for {task.name} within --peer-seconds {peer_seconds}.")
        policy = pickle.loads(path.read_bytes())
    observation_space, action_space = get_spaces(task)
    action_space.seed(0)
    random_score, peer_score = (
        run_episodes(task, select_action, EVALUATION_SEED, 100).mean()
        for select_action in (
            lambda observation: action_space.sample(),
            partial(policy.select_action, observation_space, action_space),
        )
    )
    target = random_score + TARGET_FRACTION * (peer_score - random_score)
    return {"random_score": random_score, "peer_score": peer_score, "target": target}


def measure_run(task, seed):
    report = run_command(*task.build_distill_arguments("run", seed))
    return {name: value for name, value in report.items() if name != "returns"}


def format_number(value):
    return "none" if value is None else f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"


def print_task_row(task, target, target_text, reports):
    """Print one row. A report of None is a command that failed, and counts as the lowest score."""

    def join_seeds(format_report, separator=", "):
        return separator.join(format_report(report) if report else "error" for report in reports)

    median = statistics.median(report["mean"] if report else -float("inf") for report in reports)
    is_in_time = all(report and report["seconds"] <= task.limit_seconds for report in reports)
    print_row(
        task.name,
        target_text,
        join_seeds(lambda report: format_number(report["mean"])),
        format_number(median),
        "yes" if median >= target else "no",
        join_seeds(lambda report: str(report["bytes"])),
        join_seeds(lambda report: format_number((report["wide_network_score"] or {}).get("mean"))),
        join_seeds(lambda report: ", ".join(stage[0] for stage in report["training"]), "; "),
        join_seeds(lambda report: f"{report['seconds']:.0f}"),
        f"{task.limit_seconds}{'' if is_in_time else ' (not met)'}",
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=["untuned"], metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="The JSONL file to resume from and append to.")
    parser.add_argument("--peer-seconds", type=float, default=120)
    options = parser.parse_args()
    export_tasks_directory()
    log = ResultLog(options.out)
    columns = "Task", "Target", "Score, by seed", "Median", "At target", "Bytes", "Wide network"
    print_header(*columns, "Stages", "Seconds", "Limit")
    for task in select_tasks(options.tasks):
        target, target_text = task.target, format_number(task.target)
        if target is None:
            key = {"task": task.env_id, "peer_seconds": options.peer_seconds}
            reference = log.get_or_measure(
                key, partial(measure_reference, task, options.peer_seconds)
            )
            target = reference["target"]
            scores = target, reference["random_score"], reference["peer_score"]
            target_text = "{} (random {}, PPO {})".format(*map(format_number, scores))
        reports = []
        for seed in options.seeds:
            key = {"task": task.env_id, "seed": seed}
            try:
                reports.append(log.get_or_measure(key, partial(measure_run, task, seed)))
            except (subprocess.CalledProcessError, ValueError) as error:
                print(f"{task.name}, seed {seed}: {error}", file=sys.stderr)
                reports.append(None)
        print_task_row(task, target, target_text, reports)


if __name__ == "__main__":
    main()
