"""Time the published walker in every target, in other runtimes, and on microcontrollers.

python benchmarks/targets.py     (needs emlearn, scikit-learn, Node and the cross-compilers)
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import boards
import emlearn
import numpy as np
import onnxruntime
from measuring import ROOT, print_header, print_row
from onnx import TensorProto, helper, numpy_helper
from sklearn.neural_network import MLPRegressor

import distill
from distill import Style
from distill.api.common import load_policy
from distill.codegen.render import render
from distill.importers import mlp
from distill.policy.layers.dense import Activation
from distill.quantization.quantizer import Quantizer
from distill.simulation.task import Task

WALKER = load_policy("BipedalWalker-v3/post")
PUBLISHED = json.loads((ROOT / "tests/data/bipedalwalker.json").read_text())
OBSERVATIONS = np.array([case["obs"] for case in PUBLISHED["cases"]], dtype=np.float32)
ACTIONS = np.array([case["action"] for case in PUBLISHED["cases"]])


def create_published_policy():
    """The words are decoded on every call, and max and min are separate passes."""
    A, K = np.array(PUBLISHED["A"]), np.array(PUBLISHED["K"])
    codebook = np.append(
        np.linspace(PUBLISHED["codebook"]["low"], PUBLISHED["codebook"]["high"], 30), 0
    )
    words = np.array([int(word, 16) for word in PUBLISHED["words"]], dtype=np.int64)

    def policy(observation):
        B = codebook[((words[:, None] >> np.arange(0, 60, 5)) & 31).reshape(24, 24)]
        L = observation @ B
        E = (A + L + K * L**2).reshape(4, 6)
        return np.clip(np.max(E, axis=1) + np.min(E, axis=1), -1, 1)

    return policy


def create_onnx_policy():
    arrays = {name: np.float32(array) for (_, name), array in WALKER.parameters.items()}
    arrays |= {"shape": np.array([4, 6]), "low": np.float32(-1), "high": np.float32(1)}
    operations = """MatMul x,B L; Mul L,L LL; Mul K,LL quadratic; Add A,L linear;
        Add linear,quadratic values; Reshape values,shape E; ReduceMax E max; ReduceMin E min;
        Add max,min sum; Clip sum,low,high y"""
    nodes = []
    for kind, inputs, output in map(str.split, operations.split(";")):
        attributes = {"axes": [1], "keepdims": 0} if kind.startswith("Reduce") else {}
        nodes.append(helper.make_node(kind, inputs.split(","), [output], **attributes))
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [s]) for n, s in (("x", 24), ("y", 4))
    )
    constants = [numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items()]
    graph = helper.make_graph(nodes, "walker", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda observation: session.run(["y"], {"x": observation})[0]


def load_emitted_policy(target):
    namespace = {}
    exec(distill.emit(WALKER, target=target), namespace)
    return namespace["policy"]


def time_python(policy):
    np.testing.assert_allclose(
        [policy(observation) for observation in OBSERVATIONS], ACTIONS, atol=1e-5
    )
    observations = list(OBSERVATIONS)
    seconds = timeit.repeat(lambda: [policy(obs) for obs in observations], number=100, repeat=15)
    return min(seconds) / 2e-3


def time_c(c_header, observations):
    program = f"""#include <stdio.h>
#include <time.h>
#include "policy.h"
{c_header.number_type} observations[][POLICY_INPUTS] = {c_header.format_observations(observations)};
{c_header.number_type} action[{c_header.action_count}];
__attribute__((noinline))
void call_policy(const {c_header.number_type} *obs) {{ {c_header.call_statement}; }}
int main(void) {{
    const clock_t start = clock();
    for (int i = 0; i < 200000; i++) call_policy(observations[i % {len(observations)}]);
    printf("%f", (double)(clock() - start) / CLOCKS_PER_SEC * 5);
}}
"""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.h").write_text(c_header.source)
        Path(directory, "main.c").write_text(program)
        subprocess.run(
            ["gcc", "-O2", f"-I{emlearn.includedir}", "main.c", "-o", "main", "-lm"],
            cwd=directory,
            check=True,
        )
        return min(float(subprocess.check_output(f"{directory}/main")) for _ in range(3))


def time_node():
    program = f"""{distill.emit(WALKER, target="js")}
const observations = {OBSERVATIONS.tolist()}, start = performance.now();
let total = 0;
for (let i = 0; i < 200000; i++) total += policy(observations[i % 20])[0];
console.log(total && (performance.now() - start) / 200);"""
    return float(subprocess.check_output(["node", "--input-type=module"], input=program.encode()))


def measure_boards(c_header, observations):
    _, cycles, ram = boards.run_on_avr(c_header, observations)
    avr, arm = (boards.measure_flash_bytes(board, c_header) for board in boards.BOARDS)
    return f"{avr:,}", ram, f"{cycles / 16e3:.1f}", f"{arm:,}"


def render_c_headers(policy, observations):
    for target in ("c", "c-integer"):
        for unpacked in (False, True):
            name = target.replace("-", " --") + (" --unpacked" if unpacked else "")
            yield (
                name,
                boards.Header(render(policy, Style(target, unpacked=unpacked), observations)),
            )


def compare_with_emlearn():
    """One 8-16-2 ReLU network: at full precision in emlearn, and at 5 bits in distill."""
    observations = np.random.default_rng(0).normal(size=(200, 8))
    peer = MLPRegressor(hidden_layer_sizes=(16,), solver="lbfgs", max_iter=2000, random_state=0)
    peer.fit(observations, np.tanh(observations[:, :2]))
    body = mlp.interleave_activations(
        list(map(mlp.affine, peer.coefs_, peer.intercepts_, strict=True)), Activation("relu")
    )
    full_precision = mlp.assemble_policy(
        body, "clip", None, Task.open("LunarLanderContinuous-v3"), "The MLP"
    )
    quantized = Quantizer.calibrate(
        full_precision, observations, distill.Format()
    ).quantize_policy()
    include = ["-Os", f"-I{emlearn.includedir}"]
    print_header("8-16-2 MLP", "µs here", "Cortex-M0 flash")
    # emlearn compiles into the current directory.
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        source = emlearn.convert(peer, method="loadable", return_type="regressor").save(name="peer")
    source += "\n#define POLICY_INPUTS 8\n#define POLICY_ACTIONS 2\n"
    source += "#define policy(obs, action) peer_regress(obs, 8, action, 2)\n"
    c_header = boards.Header(source)
    cost = (
        f"{time_c(c_header, observations):.2f}",
        f"{boards.measure_flash_bytes('Cortex-M0', c_header, include):,}",
    )
    print_row(f"emlearn {emlearn.__version__}", *cost)
    for name, c_header in render_c_headers(quantized, observations):
        print_row(
            name,
            f"{time_c(c_header, observations):.2f}",
            f"{boards.measure_flash_bytes('Cortex-M0', c_header):,}",
        )


if __name__ == "__main__":
    print_header("The walker", "µs here", "AVR flash", "AVR RAM", "AVR ms", "Cortex-M0 flash")
    baselines = {"The post's way": create_published_policy(), "ONNX Runtime": create_onnx_policy()}
    for name, policy in (
        baselines | {t: load_emitted_policy(t) for t in ("numpy", "python")}
    ).items():
        print_row(name, f"{time_python(policy):.1f}", *[""] * 4)
    print_row("js", f"{time_node():.1f}", *[""] * 4)
    for name, c_header in render_c_headers(WALKER, OBSERVATIONS):
        print_row(
            name, f"{time_c(c_header, OBSERVATIONS):.2f}", *measure_boards(c_header, OBSERVATIONS)
        )
    print()
    compare_with_emlearn()
    print()
    for arguments in ("--help", "emit BipedalWalker-v3/post"):
        durations = []
        for _ in range(7):
            start_time = time.perf_counter()
            subprocess.check_output([sys.executable, "-m", "distill", *arguments.split()])
            durations.append(time.perf_counter() - start_time)
        print(f"distill {arguments}: {statistics.median(durations):.2f} s")
