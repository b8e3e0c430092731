"""Loading an ONNX model, and reducing it to the nodes that compute its action."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from distill.errors import DistillError, ensure, format_exception, import_extra
from distill.importers.interface import ImportRequest
from distill.importers.onnx_runtime import OnnxRunner, get_action_length
from distill.policy.spaces import Box, MultiBinary

_MAX_NODES = 10_000
# Operators that keep the values of their first input, in row-major order.
RESHAPES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_AUXILIARY_NAME = re.compile(
    r"(?<!q)(?<!q_)(?<!action_)value|critic|log_?p(?!i)|entropy|std|sigma|var|state|hidden|"
    r"memory|recurrent|^vf?$",
    re.IGNORECASE,
)
_ACTION_NAME = re.compile(r"action|^acts?$", re.IGNORECASE)
_RANDOM_OPERATOR = re.compile(r"Random\w+|Multinomial|Bernoulli")
_TRANSPARENT = RESHAPES | {"Cast", "Expand"}
_UNIT_INTERVAL = {"Sigmoid", "HardSigmoid", "Round", "Greater", "GreaterOrEqual", "Less"}
_INTEGER_TYPES = {2, 3, 4, 5, 6, 7, 9, 12, 13}  # onnx.TensorProto.DataType, with bool


def load_model(request: ImportRequest) -> Any:
    """Return the model with external weights loaded and local functions inlined."""
    onnx, path = import_extra("onnx", "onnx", "An ONNX model"), request.path
    model = onnx.load_model_from_string(request.content)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except onnx.checker.ValidationError as error:
        raise DistillError(
            f"The external weights of {path} must be a regular file in its directory: "
            f"{format_exception(error)}"
        ) from error
    if model.functions:
        model = import_extra("onnx.inliner", "onnx", "An ONNX model").inline_local_functions(model)
    ensure(len(model.graph.node) <= _MAX_NODES, f"{path} has more than {_MAX_NODES:,} nodes.")
    return model


def walk_nodes(nodes: Any) -> Iterator[Any]:
    """Yield `nodes`, and the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk_nodes(attribute.g.node)


def get_node_inputs(node: Any) -> set[str]:
    """Return the values that `node` reads, including those that its subgraphs capture."""
    return {name for inner in walk_nodes([node]) for name in inner.input if name}


def get_producers(model: Any) -> dict[str, Any]:
    return {output: node for node in model.graph.node for output in node.output if output}


def get_graph_inputs(model: Any) -> list[Any]:
    initializers = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in initializers]


def find_variables(model: Any) -> set[str]:
    """Return the values that depend on the inputs' elements, and not only on their shapes."""
    variables = {entry.name for entry in get_graph_inputs(model)}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and variables & get_node_inputs(node):
            variables.update(filter(None, node.output))
    return variables


def extract_output(model: Any, output_name: str) -> Any:
    """Return a copy of `model` with only that output, and the nodes and inputs that it needs."""
    required, nodes = {output_name}, []
    for node in reversed(model.graph.node):
        if required.intersection(node.output):
            required |= get_node_inputs(node)
            nodes.append(node)
    extracted = type(model)()
    extracted.CopyFrom(model)
    for field, entries in (
        ("node", nodes[::-1]),
        ("input", [entry for entry in model.graph.input if entry.name in required]),
        ("initializer", [entry for entry in model.graph.initializer if entry.name in required]),
        ("output", [entry for entry in model.graph.output if entry.name == output_name][:1]),
        ("value_info", []),
    ):
        extracted.graph.ClearField(field)
        getattr(extracted.graph, field).extend(entries)
    return extracted


def get_attribute(node: Any, name: str, default: Any) -> Any:
    import onnx

    values = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(values, default)


def _get_last_node(model: Any) -> Any:
    """Return the node that computes the output's elements, before any reshapes and casts."""
    producers = get_producers(model)
    node = producers.get(model.graph.output[0].name)
    while node and node.op_type in _TRANSPARENT:
        node = producers.pop(node.input[0], None)  # pop ends the loop in a cyclic graph
    return node


def _is_integer(model: Any) -> bool:
    return model.graph.output[0].type.tensor_type.elem_type in _INTEGER_TYPES


def _has_log_probability(model: Any, others: Iterable[Any]) -> bool:
    """Return whether one of `others` is a sum computed from the last matrix product of `model`.

    That identifies the action among the unnamed (action, value, log_prob) of an actor-critic.
    """

    def is_sum(candidate: Any) -> bool:
        return getattr(_get_last_node(candidate), "op_type", None) == "ReduceSum"

    products = [node.output[0] for node in model.graph.node if node.op_type in ("Gemm", "MatMul")]
    if not products or is_sum(model):
        return False
    return any(is_sum(other) and products[-1] in get_producers(other) for other in others)


def _find_candidates(model: Any, request: ImportRequest) -> list[str]:
    variables, task = find_variables(model), request.task
    names = [entry.name for entry in model.graph.output if entry.name in variables]
    if len(model.graph.output) == 1:
        return names
    models = {key: extract_output(model, key) for key in names}
    names = [key for key in names if not _AUXILIARY_NAME.search(key)]
    if deterministic := [key for key in names if "deterministic" in key.lower()]:
        return deterministic

    def matches_action_size(key: str) -> bool:
        runner = OnnxRunner(models[key].SerializeToString(), task, request.path)
        size = runner.compute_outputs().size
        may_be_index = _is_integer(models[key]) or bool(_ACTION_NAME.search(key))
        return size == task.action_space.size or (may_be_index and size == get_action_length(task))

    names = [key for key in names if _ACTION_NAME.search(key)] or names
    names = list(filter(matches_action_size, names)) if len(names) > 1 else names
    if not isinstance(task.action_space, Box):
        names = [key for key in names if _is_integer(models[key])] or names
    return [key for key in names if _has_log_probability(models[key], models.values())] or names


def extract_action(model: Any, request: ImportRequest) -> Any:
    """Return `model` reduced to its deterministic action, or to the output `options.network`."""
    name, selected = request.path, request.options.network
    names = [entry.name for entry in model.graph.output]
    ensure(len(names) <= 100, f"{name} has {len(names)} outputs, and the limit is 100.")
    matches = [key for key in names if key == selected]
    candidates = matches if selected else _find_candidates(model, request)
    ensure(
        len(candidates) == 1,
        f"Cannot determine which output of {name} ({', '.join(names):.300}) is the action for "
        f"{request.task.action_space}. Give its name with --network.",
    )
    extracted = extract_output(model, candidates[0])
    for node in walk_nodes(extracted.graph.node):
        has_training_mode = node.op_type == "Dropout" and any(node.input[2:])
        ensure(
            not (_RANDOM_OPERATOR.fullmatch(node.op_type) or has_training_mode),
            f"{name} samples its output {candidates[0]} (operator {node.op_type}). Export the "
            "deterministic action, or select a deterministic output with --network.",
        )
    ensure(
        candidates[0] in find_variables(extracted),
        f"The output {candidates[0]} of {name} does not depend on the observation.",
    )
    return extracted


def find_threshold(model: Any, request: ImportRequest) -> float:
    """Return the output above which a MultiBinary action is 1: 0 for logits, else 0.5."""
    if not isinstance(request.task.action_space, MultiBinary):
        return 0.0
    node, producers = _get_last_node(model), get_producers(model)
    operator = node.op_type if node else "Identity"
    if operator in _UNIT_INTERVAL or _is_integer(model):
        return 0.5
    operands = [producers[key].op_type for key in node.input if key in producers] if node else []
    if operator in ("Gemm", "MatMul", "Tanh") or (operator == "Add" and "MatMul" in operands):
        return 0.0
    raise DistillError(
        f"{request.path} ends in {operator}, so its outputs could be logits or probabilities of "
        "MultiBinary actions. Export logits from a linear layer, a Sigmoid, or integer actions."
    )


def normalizes_inputs(model: Any) -> bool:
    """Return whether the graph shifts or scales an input by constants."""
    raw_values = {entry.name for entry in get_graph_inputs(model)}
    variables = find_variables(model)
    for node in model.graph.node:
        operands = [key for key in node.input if key in variables]
        if len(operands) == 1 and operands[0] in raw_values:
            if node.op_type in ("Add", "Sub", "Mul", "Div", "BatchNormalization"):
                return True
            if node.op_type in _TRANSPARENT | {"Concat", "Clip"}:
                raw_values.update(node.output)
    return False
