"""`compare` and `shrink` on the default walker.

python benchmarks/sizes.py [compare] [shrink]
"""

import sys

from measuring import format_score, print_header, print_row, run_command

WALKER = "generated/BipedalWalker-v3/eigen-5bit/full.json"
selected_commands = sys.argv[1:] or ["compare", "shrink"]

if "compare" in selected_commands:
    comparison = run_command("compare", WALKER, "--out", "runs/walker-compare")
    print_header("Bits", "Method", "Bytes", "Mean", "Episodes", "Falls", "Action error", "Verdict")
    for result in comparison["rows"]:
        cells = (
            format_score(result),
            result["episodes"],
            result["failures"],
            f"{result['action_error']:.3f}",
        )
        print_row(
            result["bits"] or "full", result["method"], result["bytes"], *cells, result["verdict"]
        )
    seconds, smallest = comparison["seconds"], comparison["smallest"]
    print(f"\ncompare: {seconds:.0f} s; the smallest that passes is {smallest}")
if "shrink" in selected_commands:
    run = run_command("shrink", WALKER, "--time", "6m", "--out", "runs/walker-shrink", "--force")
    outcome = f"{run['bytes']} bytes, {format_score(run)}, solved: {run['solved']}"
    print(f"\nshrink: {run['seconds']:.0f} s; {outcome}")
