"""Translating an ONNX graph into a sequence of steps, from its action back to its input.

Every operator on that path is either translated or reported as unsupported. None is skipped.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from distill.errors import DistillError
from distill.importers import mlp, onnx_model
from distill.importers.interface import ImportRequest
from distill.importers.onnx_model import RESHAPES, get_attribute
from distill.importers.onnx_runtime import OnnxRunner
from distill.policy.arrays import DenseArray
from distill.policy.layers.dense import Activation, Affine
from distill.policy.layers.heads import Argmax, create_head
from distill.policy.spaces import MultiBinary

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_FLOAT_TYPES = (np.float32, np.float64)


class NotAPerceptronError(DistillError):
    """The model may be valid, but only ONNX Runtime can run it."""

    def __init__(self, name: object, cause: str) -> None:
        super().__init__(f"{name} cannot be imported exactly: {cause}. Use distill run --teacher.")


class Linear(NamedTuple):
    """x @ matrix + bias."""

    matrix: np.ndarray
    bias: np.ndarray

    def to_affine(self) -> Affine:
        return mlp.create_affine(self.matrix, self.bias if self.bias.any() else None)


class Scale(NamedTuple):
    """x * gain + offset."""

    gain: Any = 1.0
    offset: Any = 0.0


class Clamp(NamedTuple):
    low: Any
    high: Any


Step = Linear | Scale | Clamp | Activation


class Graph:
    """`model` has one output. One run of it gives every value's shape, and the constants."""

    def __init__(self, model: Any, request: ImportRequest) -> None:
        import onnx

        task, name = request.task, request.path
        self._name, self._action_space = name, task.action_space
        self._output = model.graph.output[0].name
        self._producers = onnx_model.get_producers(model)
        self._variables = onnx_model.find_variables(model)
        inputs = onnx_model.get_graph_inputs(model)
        if len(inputs) > 1:
            raise NotAPerceptronError(name, f"it has {len(inputs)} inputs")
        traced = type(model)()
        traced.CopyFrom(model)
        names = [self._output, *({inputs[0].name, *self._producers} - {self._output})]
        traced.graph.output.extend(onnx.ValueInfoProto(name=key) for key in names[1:])
        runner = OnnxRunner(traced.SerializeToString(), task, name)
        (values,), self._batch_size = runner.run_session()
        self._values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        self._values |= zip(names, values, strict=True)
        self._input = inputs[0].name
        if self._get_size(self._input) != task.observation_space.size:
            raise NotAPerceptronError(name, "its input is not the flattened observation")

    def translate_steps(self) -> list[Step]:
        """Return the steps from the observation to the logits, or to the Box action."""
        head = create_head(self._action_space)[0]
        steps: list[Step] = []
        value = self._output
        if isinstance(head, Argmax):
            value = self._find_logits(value, head.sizes)
        elif isinstance(self._action_space, MultiBinary):
            value, steps = self._find_binary_logits(value)
        while True:
            if (dtype := getattr(self._values[value], "dtype", None)) not in _FLOAT_TYPES:
                raise NotAPerceptronError(self._name, f"it computes in {dtype}")
            if value == self._input:
                return steps
            node = self._producers[value]
            translated = self._translate_node(node) if node.domain in ("", "ai.onnx") else None
            if translated is None:
                raise NotAPerceptronError(self._name, f"its operator {node.op_type} is unsupported")
            value, steps = translated[0], translated[1] + steps

    def _get_size(self, value: str) -> int:
        return np.size(self._values[value]) // self._batch_size

    def _match_node(self, value: str, *operators: str) -> Any:
        """Return the node that produces `value`, if it is one of `operators`."""
        node = self._producers.get(value)
        return node if node and node.op_type in operators else None

    def _is_reshape(self, node: Any) -> bool:
        """Return whether `node` only changes the shape of its first input."""
        if self._variables.intersection(node.input[1:]) or not node.input:
            return False
        before, after = self._values[node.input[0]], self._values[node.output[0]]
        match node.op_type:
            case "Transpose":
                return sum(size > 1 for size in before.shape) <= 1
            case "Gather":
                return before.size == after.size and self._values[node.input[1]].size == 1
            case "Expand" | "Concat" | "Dropout":
                return before.size == after.size
            case "Cast" | "CastLike":
                return after.dtype in _FLOAT_TYPES
        return node.op_type in RESHAPES

    def _skip_reshapes(self, value: str) -> str:
        while (node := self._producers.get(value)) and self._is_reshape(node):
            value = node.input[0]
        return value

    def _broadcast_constant(self, constant: Any, result: str) -> np.ndarray | None:
        """Return `constant` as it applies to one observation, unless it varies by batch row."""
        rows = np.broadcast_to(constant, self._values[result].shape).reshape(self._batch_size, -1)
        return rows[0].astype(np.float64) if (rows == rows[0]).all() else None

    def _translate_node(self, node: Any) -> tuple[str, list[Step]] | None:
        """Return the value that `node` transforms and the equivalent steps, or None."""
        operands = [key for key in node.input if key in self._variables]
        if len(operands) > 1:
            return self._translate_composite(node)
        source, operator = operands[0], node.op_type
        if self._is_reshape(node):
            return source, []
        steps: list[Step] | None = None
        if operator in ("Gemm", "MatMul"):
            steps = self._translate_product(node) if source == node.input[0] else None
        elif self._get_size(source) != self._get_size(node.output[0]):
            return None
        elif operator in (*_ARITHMETIC, "Min", "Max") and len(node.input) == 2:
            steps = self._translate_binary(node, source)
        elif source == node.input[0]:
            steps = self._translate_unary(node)
        return None if steps is None else (source, steps)

    def _translate_product(self, node: Any) -> list[Step] | None:
        matrix = self._values[node.input[1]].astype(np.float64)
        matrix = matrix.T if get_attribute(node, "transB", 0) else matrix
        if matrix.shape != (self._get_size(node.input[0]), self._get_size(node.output[0])):
            return None
        addend = self._values[node.input[2]] if any(node.input[2:]) else 0.0
        bias = self._broadcast_constant(addend, node.output[0])
        alpha, beta = get_attribute(node, "alpha", 1.0), get_attribute(node, "beta", 1.0)
        return None if bias is None else [Linear(alpha * matrix, beta * bias)]

    def _translate_binary(self, node: Any, source: str) -> list[Step] | None:
        is_first = source == node.input[0]
        operand = node.input[1] if is_first else node.input[0]
        constant = self._broadcast_constant(self._values[operand], node.output[0])
        if constant is None:
            return None
        match node.op_type:
            case "Add":
                return [Scale(1.0, constant)]
            case "Sub":
                return [Scale(1.0, -constant) if is_first else Scale(-1.0, constant)]
            case "Mul":
                return [Scale(constant)]
            case "Max":
                return [Clamp(constant, np.inf)]
            case "Min":
                return [Clamp(-np.inf, constant)]
        return [Scale(1 / constant)] if is_first and constant.all() else None

    def _translate_unary(self, node: Any) -> list[Step] | None:
        def get_alpha(default: float) -> float:
            return DenseArray.from_array([get_attribute(node, "alpha", default)]).values[0]

        match node.op_type:
            case "Relu" | "Tanh" | "Sigmoid" | "Softplus" | "Mish":
                return [Activation(node.op_type.lower())]
            case "LeakyRelu" if get_alpha(0.01) >= 0:
                return [Activation("leaky_relu", get_alpha(0.01))]
            case "Elu" if get_alpha(1) >= 0:
                return [Activation("elu", get_alpha(1))]
            case "Selu" if get_alpha(1.6732632) >= 0:
                gamma = get_attribute(node, "gamma", 1.050701)
                return [Activation("elu", get_alpha(1.6732632)), Scale(gamma)]
            case "Swish" if get_alpha(1) == 1:
                return [Activation("silu")]
            case "Gelu" if get_attribute(node, "approximate", b"none") == b"none":
                return [Activation("gelu")]
            case "Neg":
                return [Scale(-1.0)]
            case "Clip":
                # The bounds are attributes before opset 11, and optional inputs from then on.
                bounds = [get_attribute(node, "min", -np.inf), get_attribute(node, "max", np.inf)]
                for index, key in enumerate(node.input[1:]):
                    bounds[index] = self._values[key].item() if key else bounds[index]
                return [Clamp(*bounds)] if bounds[0] < bounds[1] else None
        return None

    def _strip_scalars(self, value: str) -> tuple[str, float, float]:
        """Return (source, gain, offset) such that `value` is source * gain + offset."""
        gain, offset = 1.0, 0.0
        while node := self._match_node(value, *_ARITHMETIC):
            constants = [key for key in node.input if key not in self._variables]
            is_scalar = constants and self._values[constants[0]].size == 1
            translated = self._translate_node(node) if is_scalar else None
            if not translated or not isinstance(step := translated[1][0], Scale):
                break
            offset += gain * np.ravel(step.offset)[0]
            value, gain = translated[0], gain * np.ravel(step.gain)[0]
        return value, gain, offset

    def _find_softplus_input(self, value: str) -> str | None:
        """Match Softplus(x), and torch's Where(x > 20, x, Softplus(x))."""
        if softplus := self._match_node(value, "Softplus"):
            return softplus.input[0]
        where = self._match_node(value, "Where")
        if where and (greater := self._match_node(where.input[0], "Greater")):
            softplus, (source, limit) = self._match_node(where.input[2], "Softplus"), greater.input
            is_large = limit not in self._variables and (self._values[limit] >= 20).all()
            if softplus and is_large and source == where.input[1] == softplus.input[0]:
                return source
        return None

    def _translate_composite(self, node: Any) -> tuple[str, list[Step]] | None:
        """Match the activations that exporters write as several operators."""
        if softplus_input := self._find_softplus_input(node.output[0]):
            return softplus_input, [Activation("softplus")]
        if node.op_type != "Mul":
            return None
        for value, gate in (node.input, node.input[::-1]):
            if (sigmoid := self._match_node(gate, "Sigmoid")) and sigmoid.input[0] == value:
                return value, [Activation("silu")]
            tanh = self._match_node(gate, "Tanh")
            if tanh and self._find_softplus_input(tanh.input[0]) == value:
                return value, [Activation("mish")]
            # GELU is x * (1 + erf(x / sqrt(2))) / 2, with the division on either factor.
            source, gain, offset = self._strip_scalars(value)
            gate_source, gate_gain, gate_offset = self._strip_scalars(gate)
            if (erf := self._match_node(gate_source, "Erf")) and gate_gain == gate_offset:
                argument, *coefficients = self._strip_scalars(erf.input[0])
                expected = [math.sqrt(0.5), 0, 0]
                if argument == source and np.allclose([*coefficients, offset], expected, 1e-6, 0):
                    return source, [Activation("gelu"), Scale(2 * gain * gate_gain)]
        return None

    def _reduces_groups(self, node: Any, sizes: tuple[int, ...]) -> bool:
        """Return whether `node` acts on all logits of a row, or on each group of `sizes`."""
        shape = self._values[node.input[0]].shape
        axis = get_attribute(node, "axis", 0 if node.op_type == "ArgMax" else -1) % len(shape)
        is_contiguous = math.prod(shape[axis + 1 :]) == 1
        is_full_row = shape[axis] == sum(sizes) and node.op_type != "ArgMax"
        return is_contiguous and (is_full_row or set(sizes) == {shape[axis]})

    def _find_logits(self, value: str, sizes: tuple[int, ...]) -> str:
        """Skip the operators after the logits, if they keep the argmax of each group."""
        while node := self._producers.get(value := self._skip_reshapes(value)):
            is_index = self._get_size(value) == len(sizes) < sum(sizes)
            if node.op_type == "Concat" and len(node.input) == len(sizes) > 1:
                groups = zip(node.input, sizes, strict=True)
                parts = [self._find_logits(part, (size,)) for part, size in groups]
                split = self._match_node(parts[0], "Split")
                part_sizes = tuple(map(self._get_size, parts))
                if not (split and list(split.output) == parts and part_sizes == sizes):
                    break
                node = split
            elif node.op_type in ("ArgMax", "Softmax", "LogSoftmax"):
                prefers_last = get_attribute(node, "select_last_index", 0)
                if prefers_last or not self._reduces_groups(node, sizes):
                    break
            elif node.op_type == "Sub":
                total = self._match_node(node.input[1], "ReduceLogSumExp")
                is_normalizer = total and total.input[0] == node.input[0]
                if not is_normalizer or self._get_size(node.input[1]) != 1:
                    break
            elif not (
                (node.op_type == "Cast" and is_index and self._values[value].dtype != bool)
                or (node.op_type == "Log" and self._match_node(node.input[0], "Softmax"))
                or (node.op_type in ("Tanh", "Sigmoid") and not is_index)
            ):
                break
            value = node.input[0]
        return value

    def _find_binary_logits(self, value: str) -> tuple[str, list[Step]]:
        """Return a value, and the steps that make it positive exactly where the action is 1."""
        source = self._skip_reshapes(value)
        while cast := self._match_node(source, "Cast"):
            source = self._skip_reshapes(cast.input[0])
        threshold: Any = None
        greater = self._match_node(source, "Greater")
        if greater and greater.input[1] not in self._variables:
            threshold = self._broadcast_constant(self._values[greater.input[1]], source)
            value = greater.input[0] if threshold is not None else value
        elif rounding := self._match_node(source, "Round"):
            is_probability = self._match_node(self._skip_reshapes(rounding.input[0]), "Sigmoid")
            value = rounding.input[0] if is_probability else value
        sigmoid = self._match_node(self._skip_reshapes(value), "Sigmoid")
        if sigmoid and (threshold is None or (threshold == 0.5).all()):
            return sigmoid.input[0], []
        return value, [] if threshold is None else [Scale(1.0, -threshold)]
