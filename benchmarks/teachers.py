"""Students of RL Baselines3 Zoo agents, compared with each teacher in ONNX Runtime's int8.

python benchmarks/teachers.py DIRECTORY [NAME ...]

DIRECTORY contains agents from DLR-RM/rl-trained-agents and an index.json that maps each name to its
`file` and the current `env`.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measuring import format_score, print_header, print_row, run_command
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from distill import AgentOptions
from distill.importers.onnx_runtime import OnnxTeacher
from distill.importers.registry import read_agent
from distill.policy.layers.dense import Affine
from distill.policy.layers.preprocessing import Normalize
from distill.progress import ignore_progress
from distill.simulation.task import Task
from distill.simulation.workers import Workers
from distill.verification.criteria import AcceptanceCriteria
from distill.verification.sampler import EpisodeSampler
from distill.verification.sequential_test import SampleSchedule

# Students of up to 2 kB for the strongest teachers.
OPTIONS = {
    "tqc-HalfCheetah-v3": "--model mlp --hidden 42,26 --bits 7 --time 7m",
    "tqc-Walker2d-v3": "--model mlp --hidden 42,26 --bits 7 --time 7m",
    "tqc-Hopper-v3": "--model mlp --hidden 32,24 --bits 7 --time 7m",
}
INT8_EPISODES = 30


def quantize_to_int8(policy, task):
    """Return the teacher's trainable layers under ONNX Runtime's dynamic quantization."""
    nodes, constants, value = [], [], "x"

    def add_node(operator, *arrays):
        nonlocal value
        names = [f"constant{len(constants) + i}" for i in range(len(arrays))]
        constants.extend(map(numpy_helper.from_array, map(np.float32, arrays), names, strict=True))
        nodes.append(helper.make_node(operator, [value, *names], [value := f"value{len(nodes)}"]))

    for layer in policy.trainable_layers:
        if isinstance(layer, Affine):
            add_node("MatMul", layer.W.array)
            add_node(*(("Add", layer.b.array) if layer.b else ("Identity",)))
        elif layer.function == "hardtanh":
            add_node("Clip", np.array(-layer.parameter), np.array(layer.parameter))
        else:
            add_node(layer.function.title())
    sizes = (("x", policy.widths[0]), (value, policy.action_space.size))
    value_infos = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, n])] for name, n in sizes
    ]
    graph = helper.make_graph(nodes, "teacher", *value_infos, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(model, f"{directory}/full.onnx")
        quantize_dynamic(f"{directory}/full.onnx", f"{directory}/int8.onnx")
        content = Path(directory, "int8.onnx").read_bytes()
    normalize = next(
        (layer for layer in policy.preprocessing_layers if isinstance(layer, Normalize)), None
    )
    byte_count = sum(
        numpy_helper.to_array(t).nbytes for t in onnx.load_from_string(content).graph.initializer
    )
    output = "rescale" if len(policy.head) == 2 else "clip"
    byte_count += normalize.bytes if normalize else 0
    return OnnxTeacher(content, task, "int8", normalize, output), byte_count


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    directory = Path(sys.argv[1])
    index = json.loads((directory / "index.json").read_text())
    print_header(
        "Teacher",
        "Bytes",
        "Mean",
        "int8 bytes",
        "int8 mean",
        "Student bytes",
        "Student mean",
        "Gap",
        "Seconds",
    )
    for name in sys.argv[2:] or [name for name in index if name != "ppo-Swimmer-v3"]:
        env, file = index[name]["env"], directory / index[name]["file"]
        credit = f"the RL Baselines3 Zoo's {name} (DLR-RM/rl-trained-agents, MIT licence)"
        options = "--teacher", file, "--credit", credit, "--out", f"runs/{name}", "--force"
        run = run_command("run", env, *options, *OPTIONS.get(name, "").split())
        task, teacher = Task.open(env), run["gap"]["other"]
        int8, size = quantize_to_int8(read_agent(file, task, AgentOptions()), task)
        schedule = SampleSchedule(INT8_EPISODES, INT8_EPISODES, has_screening=False)
        with Workers() as workers:
            sampler = EpisodeSampler(
                task, {"file": int8}, teacher["first_seed"], workers, ignore_progress
            )
            int8_score = sampler.run_test(AcceptanceCriteria(), schedule).score
        int8_cells = f"{size:,}", format_score({"mean": int8_score.mean, "ci": int8_score.ci})
        gap = (
            f"{run['gap']['mean'] / abs(teacher['mean']):+.1%}{'' if run['passed'] else ', failed'}"
        )
        student_cells = f"{run['bytes']:,}", format_score(run), gap, f"{run['seconds']:.0f}"
        print_row(
            name, f"{run['teacher_bytes']:,}", format_score(teacher), *int8_cells, *student_cells
        )
