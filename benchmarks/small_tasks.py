"""`distill run` with its defaults on the small tasks.

python benchmarks/small_tasks.py [TASK ...] [SEED ...]
"""

import sys

from measuring import format_score, print_header, print_row, run_command

TASKS = """CartPole-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0 LunarLander-v3
    LunarLanderContinuous-v3 Pendulum-v1"""

print_header("Task", "Seed", "Seconds", "Bytes", "Mean", "Episodes", "Threshold", "Check")
for task in [argument for argument in sys.argv[1:] if not argument.isdigit()] or TASKS.split():
    for seed in [argument for argument in sys.argv[1:] if argument.isdigit()] or [0]:
        run = run_command("run", task, "--seed", seed, "--out", f"runs/{task}-seed-{seed}")
        cells = run["bytes"], format_score(run), run["episodes"], run["threshold"] or "none"
        print_row(
            task, seed, f"{run['seconds']:.0f}", *cells, "passed" if run["passed"] else "failed"
        )
