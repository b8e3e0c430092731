"""Small float32 networks with explicit gradients. At these sizes autograd's overhead dominates."""

import math
from itertools import pairwise

import numpy as np

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class MLPEnsemble:
    """`count` ReLU networks with the layer widths `sizes`, evaluated in batched products.

    `weights` (count, inputs, outputs) and `biases` (count, 1, outputs) are views of the flat
    vector `parameters`, and `gradient` has the same layout.
    """

    def __init__(self, count: int, sizes: tuple[int, ...]) -> None:
        self.count, self.sizes = count, sizes
        size = sum(count * (rows + 1) * columns for rows, columns in pairwise(sizes))
        self.parameters, self.gradient = np.zeros((2, size), np.float32)
        self.weights, self.biases = self._split_vector(self.parameters)
        self._weight_gradients, self._bias_gradients = self._split_vector(self.gradient)
        self._allocate_buffers(0)

    def _split_vector(self, vector: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        blocks, start = [], 0
        for inputs, outputs in pairwise(self.sizes):
            for rows in (inputs, 1):
                end = start + self.count * rows * outputs
                blocks.append(vector[start:end].reshape(self.count, rows, outputs))
                start = end
        return blocks[::2], blocks[1::2]

    def _allocate_buffers(self, batch_size: int) -> None:
        shapes = [(self.count, batch_size, width) for width in self.sizes[1:-1]]
        # `maximum` is three times as fast with an array of zeros as with a scalar.
        self._activations, self._deltas, self._zeros = (
            [np.zeros(shape, np.float32) for shape in shapes] for _ in range(3)
        )
        self._ones = np.ones((1, batch_size), np.float32)

    def initialize_parameters(self, rng: np.random.Generator, output_gain: float = 1.0) -> None:
        """Use the distribution of `torch.nn.Linear`, times `output_gain` in the last layer."""
        for weight, bias in zip(self.weights, self.biases, strict=True):
            limit = weight.shape[1] ** -0.5 * (output_gain if weight is self.weights[-1] else 1)
            weight[:] = rng.uniform(-limit, limit, weight.shape)
            bias[:] = rng.uniform(-limit, limit, bias.shape)

    def copy(self) -> MLPEnsemble:
        network = MLPEnsemble(self.count, self.sizes)
        network.parameters[:] = self.parameters
        return network

    def interpolate_parameters(self, source: MLPEnsemble, fraction: float) -> None:
        """Move `fraction` of the way to the parameters of `source` (Polyak averaging)."""
        self.parameters += fraction * (source.parameters - self.parameters)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Map (batch, inputs) to (count, batch, outputs), and keep the activations."""
        if len(inputs) != self._ones.size:
            self._allocate_buffers(len(inputs))
        x = self._inputs = inputs
        for index, activation in enumerate(self._activations):
            np.matmul(x, self.weights[index], out=activation)
            activation += self.biases[index]
            x = np.maximum(activation, self._zeros[index], out=activation)
        return x @ self.weights[-1] + self.biases[-1]

    def _backpropagate(self, output_gradient: np.ndarray) -> list[np.ndarray]:
        """Return the gradient with respect to each layer's outputs, before their ReLU."""
        deltas = [*self._deltas, output_gradient]
        for index in reversed(range(len(self._deltas))):
            weight = self.weights[index + 1]
            # An outer product is three times as fast by broadcasting.
            multiply = np.multiply if weight.shape[-1] == 1 else np.matmul
            multiply(deltas[index + 1], weight.mT, out=deltas[index])
            deltas[index] *= self._activations[index] > 0
        return deltas

    def backward(self, output_gradient: np.ndarray) -> None:
        """Set `gradient`, given the gradient with respect to the last `forward` result."""
        inputs = [self._inputs, *self._activations]
        for index, delta in enumerate(self._backpropagate(output_gradient)):
            np.matmul(inputs[index].mT, delta, out=self._weight_gradients[index])
            np.matmul(self._ones, delta, out=self._bias_gradients[index])

    def compute_input_gradient(self, output_gradient: np.ndarray, first_input: int) -> np.ndarray:
        """Return the gradient with respect to `inputs[:, first_input:]` of the last `forward`."""
        delta = self._backpropagate(output_gradient)[0]
        return (delta @ self.weights[0][:, first_input:].mT).sum(axis=0)


class FlatAdam:
    """Adam on one flat vector. It reads `gradient` and changes `parameters` in place."""

    def __init__(self, parameters: np.ndarray, gradient: np.ndarray) -> None:
        self._parameters, self._gradient, self._step_count = parameters, gradient, 0
        self._moments = np.zeros((2, len(parameters)), np.float32)
        self._buffer = np.empty_like(parameters)

    def step(self, learning_rate: float) -> None:
        self._step_count += 1
        # The moments omit their factors of 1 - beta, which the scalars below restore.
        (first, second), buffer = self._moments, self._buffer
        first *= _BETA1
        first += self._gradient
        second *= _BETA2
        second += np.square(self._gradient, out=buffer)
        first_scale = (1 - _BETA1) / (1 - _BETA1**self._step_count)
        second_scale = math.sqrt((1 - _BETA2) / (1 - _BETA2**self._step_count))
        np.sqrt(second, out=buffer)
        buffer += _EPSILON / second_scale
        np.divide(first, buffer, out=buffer)
        buffer *= learning_rate * first_scale / second_scale
        self._parameters -= buffer
        if self._step_count % 100 == 0:
            # The moments of inactive units would decay into subnormal numbers, which are slow.
            self._moments[abs(self._moments) < 1e-25] = 0
