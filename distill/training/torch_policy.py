"""A policy's trainable layers in torch, with a straight-through gradient for the maximum."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from distill.errors import DistillError
from distill.policy.layers.base import Backend
from distill.policy.policy import ParameterKey, Parameters, Policy
from distill.training.whitening import WhiteningTransform


def to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32)


@contextlib.contextmanager
def use_one_thread() -> Iterator[None]:
    """Small networks gain nothing from threads, whose busy-waiting slows the simulator."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Adam:
    """torch's fused Adam, without the Optimizer class, whose first use imports for over 1 s."""

    def __init__(self, *groups: Iterable[torch.Tensor], eps: float = 1e-8) -> None:
        self._groups, self._eps = [list(group) for group in groups], eps
        # For each group: the first moments, second moments, unused maxima and step counts.
        self._states = [
            (
                list(map(torch.zeros_like, group)),
                list(map(torch.zeros_like, group)),
                list[torch.Tensor](),
                [torch.zeros(()) for _ in group],
            )
            for group in self._groups
        ]

    def step(self, loss: torch.Tensor, *learning_rates: float) -> None:
        """Descend the gradient of `loss`, with one learning rate for each group."""
        all_gradients = iter(torch.autograd.grad(loss, list(chain(*self._groups))))
        for group, state, rate in zip(self._groups, self._states, learning_rates, strict=True):
            # The fused kernel needs contiguous memory, and a gradient may be a transposed view.
            gradients = [next(all_gradients).contiguous() for _ in group]
            with torch.no_grad():
                adam(
                    group,
                    gradients,
                    *state,
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.999,
                    lr=rate,
                    weight_decay=0,
                    eps=self._eps,
                    maximize=False,
                )


class _StraightThroughMax(torch.autograd.Function):
    """The hard maximum forward, and softmax weights backward, so all inputs get a gradient."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, temperature: float) -> torch.Tensor:
        maximum = x.amax(dim=-1, keepdim=True)
        context.save_for_backward(x, maximum)
        context.temperature = temperature
        return maximum.squeeze(-1)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        x, maximum = context.saved_tensors
        weights = ((x - maximum) / context.temperature).clamp(min=-30).exp()
        return weights * (gradient.unsqueeze(-1) / weights.sum(dim=-1, keepdim=True)), None


def create_torch_backend(temperature: float = 1.0) -> Backend:
    return Backend(
        torch, torch.matmul, lambda x: _StraightThroughMax.apply(x, temperature), torch.erf
    )


def compute_range_penalty(
    parameters: Parameters, ranges: Mapping[ParameterKey, torch.Tensor]
) -> torch.Tensor | int:
    """Return a penalty on the weights that lie outside their (low, high) range."""
    violations = (
        (parameters[key] - parameters[key].clamp(low, high)) / (high - low).clamp(min=1e-9)
        for key, (low, high) in ranges.items()
    )
    return sum(violation.square().sum() for violation in violations)


class TorchPolicy:
    """A policy whose `offsets` from its initial parameters require gradients."""

    def __init__(self, policy: Policy, whitening: WhiteningTransform) -> None:
        self._initial_policy = policy
        self.offsets = {
            key: torch.zeros(array.shape, requires_grad=True)
            for key, array in policy.parameters.items()
        }
        self.set_whitening(whitening)

    def set_whitening(self, whitening: WhiteningTransform) -> None:
        """Continue from the origin of `whitening`, keeping the optimizer's tensors."""
        self._whitening, self._torch_whitening = whitening, whitening.convert_arrays(to_tensor)
        for offset in self.offsets.values():
            offset.data.zero_()

    @property
    def tensors(self) -> Parameters:
        """The parameters, with their gradients."""
        return self._torch_whitening.compute_parameters(self.offsets)

    def __call__(
        self, features: torch.Tensor, temperature: float = 1.0, tensors: Parameters | None = None
    ) -> torch.Tensor:
        return self._initial_policy.compute_body_outputs(
            features, tensors or self.tensors, create_torch_backend(temperature)
        )

    @property
    def parameters(self) -> Parameters:
        offsets = {key: offset.detach().numpy() for key, offset in self.offsets.items()}
        if not all(np.isfinite(offset).all() for offset in offsets.values()):
            raise DistillError(
                "Training diverged: the weights became NaN. Look for huge rewards or "
                "observations in the environment, or use --method evolve."
            )
        return self._whitening.compute_parameters(offsets)

    @property
    def policy(self) -> Policy:
        return self._initial_policy.with_parameters(self.parameters)
