"""Each kind of head as an action distribution, for exploration and for imitation."""

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn import functional

from distill.policy.layers.heads import (
    Argmax,
    Threshold,
    compute_logit_margins,
    convert_to_output_units,
    get_output_limits,
)
from distill.policy.policy import Policy
from distill.training.torch_policy import to_tensor

# A teacher's logits or Q-values are rescaled to this median margin, in nats.
_TARGET_LOGIT_MARGIN = 4.0


class Gaussian:
    """Box actions. Noise of scale `scale` on the outputs, passed through the head, is a sample."""

    def __init__(self, policy: Policy) -> None:
        self._head = policy.head
        low, high = map(to_tensor, get_output_limits(policy.head))
        # A teacher's tanh never quite reaches its bound.
        margin = (0.005 * (high - low)).nan_to_num(posinf=0)
        self._low, self._high = low + margin, high - margin

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(size=shape)

    def compute_log_prob(self, outputs: Tensor, noisy: Tensor, scale: Tensor) -> Tensor:
        """Return the log probability of the actions that `noisy` gave, up to a constant."""
        return ((noisy - outputs) / scale).square().sum(-1) * -0.5 - scale.log().sum()

    def compute_entropy(self, outputs: Tensor, scale: Tensor) -> Tensor:
        """Return the mean entropy, up to a constant."""
        return scale.log().sum()

    def create_targets(self, labels: np.ndarray, has_logits: bool) -> np.ndarray:
        return convert_to_output_units(self._head, labels)

    def compute_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Overshooting a bound at which the teacher saturates gives the same action.
        is_above = (targets >= self._high) & (outputs > targets)
        is_below = (targets <= self._low) & (outputs < targets)
        outputs = torch.where(is_above | is_below, targets, outputs)
        return functional.smooth_l1_loss(outputs, targets, beta=0.2)


class Categorical:
    def __init__(self, head: Argmax) -> None:
        self._head = head

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=shape)

    def compute_log_prob(self, outputs: Tensor, noisy: Tensor, scale: Tensor) -> Tensor:
        logits = outputs / scale
        log_probs = [
            logits[:, group].log_softmax(-1).gather(1, noisy[:, group].argmax(-1, True))
            for group in self._head.groups
        ]
        return torch.cat(log_probs, dim=1).sum(-1)

    def compute_entropy(self, outputs: Tensor, scale: Tensor) -> Tensor:
        logits = outputs / scale
        log_probs = torch.cat([logits[:, group].log_softmax(-1) for group in self._head.groups], 1)
        return -(log_probs.exp() * log_probs).sum(-1).mean()

    def create_targets(self, labels: np.ndarray, has_logits: bool) -> np.ndarray:
        head = self._head
        if has_logits:
            groups = zip(head.groups, compute_logit_margins(head, labels), strict=True)
            return np.hstack([softmax(_rescale_logits(labels[:, g], m), 1) for g, m in groups])
        choices = (labels - head.starts).astype(int).T
        return np.hstack([np.eye(n)[c] for n, c in zip(head.sizes, choices, strict=True)])

    def compute_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = [functional.cross_entropy(outputs[:, g], targets[:, g]) for g in self._head.groups]
        return torch.stack(losses).mean()


class Bernoulli:
    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.logistic(size=shape)

    def compute_log_prob(self, outputs: Tensor, noisy: Tensor, scale: Tensor) -> Tensor:
        return functional.logsigmoid(outputs * noisy.sign() / scale).sum(-1)

    def compute_entropy(self, outputs: Tensor, scale: Tensor) -> Tensor:
        logits = outputs / scale
        return (functional.softplus(logits) - logits * logits.sigmoid()).sum(-1).mean()

    def create_targets(self, labels: np.ndarray, has_logits: bool) -> np.ndarray:
        return expit(_rescale_logits(labels, abs(labels))) if has_logits else labels

    def compute_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs, targets)


def _rescale_logits(logits: np.ndarray, margins: np.ndarray) -> np.ndarray:
    return logits * _TARGET_LOGIT_MARGIN / (np.median(margins) or margins.mean() or 1.0)


def create_distribution(policy: Policy) -> Gaussian | Categorical | Bernoulli:
    head = policy.head[0]
    if isinstance(head, Argmax):
        return Categorical(head)
    return Bernoulli() if isinstance(head, Threshold) else Gaussian(policy)
