"""Runs emitted files on calibration observations, each language in a fresh process."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from boards import Header
from gymnasium import spaces
from helpers import create_simulator

from distill import Style
from distill.codegen.render import render
from distill.codegen.targets import TARGETS
from distill.simulation.task import Task

STRICT_FLAGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
ARDUINO_MACROS = "".join(
    [f"#define {name} 14\n" for name in ("A0", "B0", "B1", "E", "LOW", "HIGH", "PI")]
    + [f"#define {name}(...) @\n" for name in ("min", "max", "abs", "round", "word")]
)
FLOAT_TARGETS = [name for name, target in TARGETS.items() if not target.is_fixed_point]


def require_tools(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")


def run_command(*command):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr + process.stdout
    return process.stdout


def to_json(observations):
    return json.dumps(observations, default=lambda array: array.tolist())


def flatten_observations(policy, observations):
    space = policy.observation_space.to_gymnasium()
    return np.array([spaces.flatten(space, raw) for raw in observations], dtype=np.float64)


def _run_python(target, cases, **_):
    calls = []
    for i, (policy, observations) in enumerate(cases):
        Path(f"p{i}.py").write_text(render(policy, Style(target)))
        calls.append(
            (f"p{i}", observations if target == "numpy" else json.loads(to_json(observations)))
        )
    Path("calls").write_bytes(pickle.dumps(calls, 4))
    program = (
        "import json, pickle, sys; sys.path.insert(0, '.')\n"
        "calls = pickle.load(open('calls', 'rb'))\n"
        "actions = [[__import__(name).policy(raw) for raw in inputs] for name, inputs in calls]\n"
        "assert 'gymnasium' not in sys.modules and 'distill' not in sys.modules\n"
        "print(json.dumps(actions, default=lambda array: array.tolist()))"
    )
    # -S leaves only the standard library.
    isolation = ["-B", "-S"] if target == "python" else ["-B"]
    return json.loads(run_command(sys.executable, *isolation, "-c", program))


def _run_javascript(target, cases, **_):
    require_tools("node")
    lines = []
    for i, (policy, observations) in enumerate(cases):
        Path(f"p{i}.mjs").write_text(render(policy, Style(target)))
        lines.append(f"{to_json(observations)}.map((await import('./p{i}.mjs')).policy)")
    Path("main.mjs").write_text(f"console.log(JSON.stringify([{', '.join(lines)}]));")
    return json.loads(run_command("node", "main.mjs"))


def _format_c_calls(name, header, observations):
    """Return C statements that call a header on each observation and print the actions."""
    if header.number_type == "float":
        rows = [json.dumps(row)[1:-1] for row in observations.tolist()]
        rows = [row.replace("NaN", "NAN").replace("Infinity", "INFINITY") for row in rows]
    else:
        inputs = np.where(
            np.isfinite(observations),
            header.encode_observations(np.nan_to_num(observations, posinf=0, neginf=0)),
            -32768,
        )
        rows = [json.dumps(row)[1:-1] for row in inputs.tolist()]
    table = ", ".join(f"{{{row}}}" for row in rows)
    return f"""{{
        static const {header.number_type} inputs[][{observations.shape[1]}] = {{{table}}};
        for (int i = 0; i < {len(observations)}; i++) {{
            const {header.number_type} *obs = inputs[i];
            {header.number_type} action[{header.action_count}];
            {header.call_statement.replace("policy", name)};
            for (int j = 0; j < {header.action_count}; j++) print_value(action[j]);
        }}
    }}"""


def _run_c(target, cases, unpacked=False, calibration=None):
    require_tools("gcc", "g++")
    includes, calls, scales = "", "", []
    for i, (policy, observations) in enumerate(cases):
        rows = flatten_observations(policy, observations)
        style = Style(target, f"p{i}", unpacked)
        source = render(policy, style, rows if calibration is None else calibration)
        Path(f"p{i}.h").write_text(source)
        code = _format_c_calls(f"p{i}", Header(source), rows)
        includes, calls = f'{includes}#include "p{i}.h"\n', f'{calls}{code} puts("");\n'
        scales.append(Header(source).parse_scales("ACTION"))
    Path("headers.c").write_text(f"#include <math.h>\n{ARDUINO_MACROS}{includes}")
    run_command("g++", "-x", "c++", "-std=c++11", *STRICT_FLAGS, "-fsyntax-only", "headers.c")
    print_value = 'static void print_value(double value) { printf("%.9g ", value); }'
    includes += "#include <math.h>\n#include <stdio.h>\n"
    Path("main.c").write_text(f"{includes}{print_value}\nint main(void) {{{calls}}}\n")
    run_command("gcc", "-std=c99", *STRICT_FLAGS, *SANITIZER_FLAGS, "main.c", "-o", "main", "-lm")
    lines = run_command("./main").splitlines()
    return [
        np.array(line.split(), dtype=float).reshape(len(observations), -1) / scale
        for line, scale, (_, observations) in zip(lines, scales, cases, strict=True)
    ]


# By `Target.runner`.
_RUN_FUNCTIONS = {"python": _run_python, "javascript": _run_javascript, "c": _run_c}


def compute_actions(target, cases, **options):
    """For each (policy, observations), return the actions of its emitted file."""
    return _RUN_FUNCTIONS[TARGETS[target].runner](target, cases, **options)


def assert_conformance(target, cases, **options):
    """Assert that each emitted file returns the actions of `Policy.act`."""
    spec, results = TARGETS[target], compute_actions(target, cases, **options)
    tolerance = 0.01 if spec.is_fixed_point else 1e-4 if spec.uses_float32 else 1e-6
    for (policy, observations), actions in zip(cases, results, strict=True):
        expected = np.array([policy.act(raw) for raw in observations], dtype=float)
        actual = np.array(actions, dtype=float)
        actual = actual.reshape(expected.shape) if spec.runner == "c" else actual
        assert actual.shape == expected.shape
        if policy.action_space.kind == "box" and not policy.action_space.whole:
            atol = tolerance * max(1, abs(expected).max())
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)
        else:
            assert (actual == expected).mean() >= (0.97 if spec.is_fixed_point else 1)
    if spec.runner == "python":
        run_command(sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", ".")


def record_observations(env):
    """Return the task and about 60 observations of a random policy."""
    task = Task.open(env)
    observations = create_simulator(task).random_baseline.observations
    return task, list(observations[:: len(observations) // 60].astype(np.float32))


def sample_space(space, count=40):
    space.seed(0)
    return [space.sample() for _ in range(count)]
