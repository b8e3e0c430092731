"""The default walker over several seeds, each rescored on 500 held-out episodes.

python benchmarks/walker.py [--no-envpool] [SEED ...]
"""

import statistics
import sys

from measuring import format_score, print_header, print_row, run_command

is_envpool_disabled = "--no-envpool" in sys.argv
seeds = [argument for argument in sys.argv[1:] if argument.isdigit()] or range(5)
print_header("Seed", "Seconds", "Peak MB", "Check", "Mean of 500", "Falls")
times, means = [], []
for seed in seeds:
    output_directory = f"runs/walker-{seed}{'-gymnasium' if is_envpool_disabled else ''}"
    variables = {"DISTILL_NO_ENVPOOL": "1"} if is_envpool_disabled else {}
    run = run_command(
        "run", "BipedalWalker-v3", "--seed", seed, "--out", output_directory, **variables
    )
    evaluation = run_command("eval", run["files"][2], "--episodes", 500)
    check = "passed" if run["passed"] else "failed"
    print_row(
        seed,
        f"{run['seconds']:.0f}",
        f"{run['mb']:.0f}",
        check,
        format_score(evaluation),
        evaluation["failures"],
    )
    times.append(run["seconds"])
    means.append(evaluation["mean"])
print_row(
    "median", f"{statistics.median(times):.0f}", "", "", f"{statistics.median(means):.1f}", ""
)
