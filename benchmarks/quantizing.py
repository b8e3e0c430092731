"""`quantize` at 4, 3 and 2 bits.

python benchmarks/quantizing.py [POLICY ...] [BITS ...]
"""

import sys
import tempfile

from measuring import format_score, print_header, print_row, run_command

MAX_DROPS = {"4": "1%", "3": "2%", "2": "5%"}
POLICIES = [
    "generated/BipedalWalker-v3/eigen-5bit/full.json",
    "generated/BipedalWalker-v3/post/full.json",
    "generated/LunarLanderContinuous-v3/eigen-5bit/full.json",
    "generated/Acrobot-v1/eigen-5bit/full.json",
]

print_header("Policy", "Bits", "Limit", "Seconds", "Method", "Bytes", "Mean", "Drop", "Check")
for policy in [argument for argument in sys.argv[1:] if argument not in MAX_DROPS] or POLICIES:
    for bits in [argument for argument in sys.argv[1:] if argument in MAX_DROPS] or MAX_DROPS:
        max_drop = MAX_DROPS[bits]
        with tempfile.TemporaryDirectory() as directory:
            options = "--bits", bits, "--max-drop", max_drop, "-o", f"{directory}/policy.json"
            run = run_command("quantize", policy, *options)
        name = policy.removeprefix("generated/").removesuffix("/full.json")
        cells = run["history"][-1], run["bytes"], format_score(run), format_score(run["drop"])
        check = "passed" if run["passed"] else "failed"
        print_row(name, bits, max_drop, f"{run['seconds']:.0f}", *cells, check)
