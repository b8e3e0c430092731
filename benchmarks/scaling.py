"""Every command and its function, on a tiny and a large policy, and at ten times the work.

python benchmarks/scaling.py [WORD ...]    runs the rows whose command contains a WORD

A function is timed in this process, which has already imported everything.
"""

import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import ROOT, print_header, print_row, run_command

import distill
from distill import archive
from distill.api import common

ENV, STEPS = "Pendulum-v1", 300_000
TINY = ROOT / "generated" / ENV / "mlp-44b/policy.json"


def save_agent(path, hidden):
    """Save a state dict of random ReLU layers, whose last one is fitted to the tiny policy."""
    policy, task = common.open_policy(TINY, None, None)
    with common.open_session(task, 0, 1, lambda status: None) as session:
        observations = session.simulator.sample_observations(
            policy, session.rng, 30_000
        ).observations
    torch.manual_seed(0)
    layers = []
    for inputs, outputs in zip((3, *hidden), hidden, strict=False):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(hidden[-1], 1, bias=False))
    features = network[:-1](torch.tensor(observations).float()).detach().double().numpy()
    gram = features.T @ features + np.eye(hidden[-1])
    weights = np.linalg.solve(gram, features.T @ policy.compute_outputs(observations).clip(-2, 2))
    network[-1].weight.data = torch.tensor(weights.T).float()
    torch.save(network.state_dict(), path)


def list_policy_cases(name):
    """Yield each row's label, command line and call."""
    policy, agent = f"{name}.json", f"{name}.pt"
    options = distill.AgentOptions(activation="relu", output="rescale")
    learning = distill.Learning(steps=STEPS)
    teacher_arguments = f"{ENV} --teacher {policy} --steps {STEPS}"
    yield (
        f"import {agent} --env {ENV} --activation relu --output rescale -o out",
        lambda: distill.import_agent(agent, ENV, "out", options=options),
    )
    yield f"eval {policy}", lambda: distill.evaluate(policy)
    for target in ("numpy", "c"):
        yield f"emit {policy} --target {target}", lambda t=target: distill.emit(policy, target=t)
    yield f"play {policy} -o out.gif", lambda: distill.play(policy, "out.gif")
    yield (
        f"quantize {policy} --bits 8 --method feedback -o out",
        lambda: distill.quantize(policy, "out", bits=8, method="feedback"),
    )
    yield f"compare {policy} -o out", lambda: distill.compare(policy, "out")
    yield (
        f"train {teacher_arguments} -o out",
        lambda: distill.train(ENV, "out", teacher=policy, learning=learning),
    )
    yield (
        f"run {teacher_arguments} -o out",
        lambda: distill.run(ENV, "out", teacher=policy, learning=learning),
    )
    yield (
        f"shrink {policy} --max-bytes 48 --steps {STEPS} -o out",
        lambda: distill.shrink(policy, "out", max_bytes=48, steps=STEPS),
    )
    yield f"archive add {policy} --archive out", lambda: archive.add(policy, "out")


def list_workload_cases(multiplier):
    root, entry_count = f"archive{multiplier}", 30 * multiplier
    for index in range(entry_count):
        shutil.copytree(TINY.parent, Path(root, ENV, f"copy-{index}"))
    shutil.copy(TINY.parent.with_name("play.gif"), Path(root, ENV))
    yield (
        f"eval tiny.json --episodes {100 * multiplier}",
        lambda: distill.evaluate("tiny.json", episodes=100 * multiplier),
    )
    yield (
        f"compare tiny.json --episodes {60 * multiplier} -o out",
        lambda: distill.compare("tiny.json", "out", episodes=60 * multiplier),
    )
    yield f"archive list --archive {root}", lambda: archive.entries(root)
    yield (
        f"archive show {ENV}/copy-0 --archive {root}",
        lambda: distill.emit(Path(root, ENV, "copy-0")),
    )
    yield f"archive verify --archive {root}", lambda: archive.verify(root=root)
    yield (
        f"archive add tiny.json --episodes {1000 * multiplier} --archive {root} --force",
        lambda: archive.add("tiny.json", root, episodes=1000 * multiplier, force=True),
    )


def remove_outputs():
    for path in Path().glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def measure_case(command_line, call):
    remove_outputs()
    result = run_command(*command_line.split())
    remove_outputs()
    start_time = time.perf_counter()
    call()
    return (
        f"{result['seconds']:.1f}",
        f"{time.perf_counter() - start_time:.2f}",
        f"{result['mb']:.0f}",
    )


def print_table(sizes, small_cases, large_cases):
    print_header(
        "Command",
        *(f"{size}{suffix}" for size in sizes for suffix in (", s", ", in Python", ", MB")),
    )
    for small_case, large_case in zip(small_cases, large_cases, strict=True):
        tokens = small_case[0].split()
        label = " ".join(tokens[:2]) if tokens[0] == "archive" else tokens[0]
        label += f" {tokens[-1]}" if "--target" in tokens else ""
        if not sys.argv[1:] or set(sys.argv[1:]) & set(tokens):
            print_row(label, *measure_case(*small_case), *measure_case(*large_case))
    print()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        save_agent("tiny.pt", (5,))
        save_agent("large.pt", (256, 256))
        shutil.copy(TINY, "tiny.json")
        options = distill.AgentOptions(activation="relu", output="rescale")
        large = distill.import_agent("large.pt", ENV, "large.json", options=options)
        print(f"The large policy scores {large.report.score}.\n")
        print_table(("Tiny", "256x256"), list_policy_cases("tiny"), list_policy_cases("large"))
        print_table(("Usual", "Ten times"), list_workload_cases(1), list_workload_cases(10))
