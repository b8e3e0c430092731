"""The quantization methods, each a sequence of training stages in order of rising cost."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import numpy as np

from distill.policy.policy import Policy
from distill.quantization.quantizer import Format, Quantizer, compute_action_error
from distill.simulation.budget import BudgetStatus
from distill.simulation.simulator import EpisodeBatch
from distill.training.config import TrainingConfig
from distill.training.context import RunContext
from distill.training.loop import Learner
from distill.training.registry import Stage, TrainingProblem
from distill.training.state import ScoreTargets, StageSpec, Stop, TrainingState
from distill.training.strategies import BUDGET_EXHAUSTED, choose_evolution_stage
from distill.training.trainer import Trainer

Method = Literal["auto", "nearest", "feedback", "finetune", "evolve", "reinforce"]
_STAGES: dict[Method, tuple[str, ...]] = {
    "feedback": ("feedback",),
    "finetune": ("feedback", "scales", "finetune"),
    "evolve": ("feedback", "scales", "finetune", "evolve"),
    "auto": ("feedback", "scales", "finetune", "evolve", "evolve"),
    "reinforce": ("feedback", "scales", "reinforce"),
}
_DAMPINGS = (0.002, 0.02, 0.1)
_FINETUNING_ATTEMPTS = 3
_MAX_CANDIDATES = 6
_FREE_SCALE_BYTES = 16  # after a failed check, so few bytes are worth any lower error


def choose_quantization_stage(
    state: TrainingState,
    budget: BudgetStatus,
    config: TrainingConfig,
    method: Method,
    may_add_scales: bool,
) -> StageSpec | Stop:
    names = [name for name in _STAGES[method] if name != "scales" or may_add_scales]
    completed = [record for record in state.history if not record.spec.has_continuation]
    if state.best and budget.is_exhausted:
        return BUDGET_EXHAUSTED
    if len(completed) == len(names):
        return Stop(f"the {method} method is complete")
    name = names[len(completed)]
    if name == "evolve":
        return choose_evolution_stage(state, budget, config, config.quantization_steps, "refine")
    reason = f"it is stage {len(completed) + 1} of the {method} method"
    return StageSpec(
        name, reason, config.quantization_steps, counts_toward_budget=name == "reinforce"
    )


def create_constraint(weight_format: Format, policy: Policy, observations: np.ndarray) -> Quantizer:
    """Return the quantizer that evolution applies to every candidate near a quantized `policy`."""
    quantizer = Quantizer.calibrate(policy, observations, weight_format)
    # A fine codebook loses little by leaving its weights room to grow.
    if weight_format.bits > 5:
        return quantizer.scale_ranges(0.15)
    return quantizer.reuse_codebooks(policy)


class CandidateGenerator(Learner):
    """One step takes one of `count` quantized policies. Those with the least action error win."""

    has_comparable_scores = False

    def __init__(
        self, name: str, policies: Iterator[Policy], count: int, quantization: Quantization
    ) -> None:
        self.name, self._policies, self._count = name, policies, count
        self._quantization = quantization
        self._scored: list[tuple[float, Policy]] = []

    @property
    def policy(self) -> Policy:
        return self.get_candidates()[0]

    def train_step(self, progress: float) -> None:
        policy = next(self._policies)
        self._scored.append((self._quantization.compute_error(policy), policy))

    def get_progress(self, step_fraction: float) -> float:
        return len(self._scored) / self._count

    def get_candidates(self) -> list[Policy]:
        source, weight_format = self._quantization.policy, self._quantization.weight_format
        policies = [policy for _, policy in sorted(self._scored, key=lambda pair: pair[0])]
        # New codebooks are unlikely to improve on those that a policy was trained for.
        unchanged = [source] if weight_format.matches_policy(source) else []
        return unchanged + policies[:_MAX_CANDIDATES] or [self._quantization.round_to_nearest()]


@dataclass
class Quantization:
    """Quantizes `policy`, which may be pruned, to act as `reference` does.

    Attributes:
        may_add_scales: After error feedback, add scales to `weight_format` if they lower the error.
    """

    policy: Policy
    reference: Policy
    weight_format: Format
    context: RunContext
    may_add_scales: bool = False
    state: TrainingState = field(default_factory=TrainingState)

    @cached_property
    def episodes(self) -> EpisodeBatch:
        return self.context.sample_episodes(self.reference, 16_000, self.reference)

    def compute_error(self, policy: Policy) -> float:
        return compute_action_error(policy, self.reference, self.episodes.observations)

    def round_to_nearest(self) -> Policy:
        quantizer = Quantizer.from_min_max(self.policy, self.weight_format)
        return quantizer.quantize_policy().append_history("nearest")

    @cached_property
    def scaled_format(self) -> Format:
        """The format with scales that beat the same bytes spent on wider indices, if any do."""
        observations, errors, sizes = self.episodes.observations, {}, []
        layers = self.policy.weighted_layers.values()
        weight_count = sum(layer.matrix.array.size for layer in layers)
        for scales in ("none", "input", "output"):
            weight_format = dataclasses.replace(self.weight_format, scales=scales)
            policy = Quantizer.calibrate(self.policy, observations, weight_format).quantize_policy()
            # Each further bit for a weight halves the error.
            sizes.append(policy.bytes)
            bits_per_weight = 8 * max(sizes[-1] - sizes[0] - _FREE_SCALE_BYTES, 0) / weight_count
            errors[weight_format] = (
                math.log2(self.compute_error(policy) or 1e-300) + bits_per_weight
            )
        return min(errors, key=errors.__getitem__)

    def _should_try_scales(self, method: Method) -> bool:
        is_due = self.may_add_scales and self.state.best and "scales" in _STAGES[method]
        return bool(is_due and self.scaled_format != self.weight_format)

    def _get_format(self) -> Format:
        best = self.state.best if "scales" in self.state.algorithms else None
        has_scales = best and self.scaled_format.matches_policy(best.policy)
        return self.scaled_format if has_scales else self.weight_format

    def _create_feedback(self, stage: Stage) -> Learner:
        variation_count = 8 if self.policy.parameter_count < 5000 else 1

        def generate_policies() -> Iterator[Policy]:
            has_scales = stage.spec.algorithm == "scales"
            weight_format = self.scaled_format if has_scales else self.weight_format
            for damping in _DAMPINGS:
                observations = self.episodes.observations
                quantizer = Quantizer.calibrate(self.policy, observations, weight_format, damping)
                for index in range(1 + variation_count):
                    variant = quantizer.perturb_codebooks(self.context.rng) if index else quantizer
                    yield variant.quantize_policy().append_history("feedback")

        count = len(_DAMPINGS) * (1 + variation_count)
        return CandidateGenerator(
            "quantizing with error feedback", generate_policies(), count, self
        )

    def _create_finetuning(self, stage: Stage) -> Learner:
        from distill.quantization.aware_training import finetune_quantized
        from distill.training.dagger import ImitationDataset, fit_student

        def generate_policies() -> Iterator[Policy]:
            dataset, policy = ImitationDataset(self.reference, self.episodes), self.policy
            if policy is not self.reference:
                policy = fit_student(
                    policy, dataset, self.context.rng, update_count=250, learning_rate=0.02
                )
            quantizer = Quantizer.calibrate(policy, self.episodes.observations, self._get_format())
            for index in range(_FINETUNING_ATTEMPTS):
                variant = quantizer.perturb_codebooks(self.context.rng) if index else quantizer
                yield finetune_quantized(variant, dataset, self.context).append_history("finetune")

        return CandidateGenerator("fine-tuning", generate_policies(), _FINETUNING_ATTEMPTS, self)

    def _create_ppo(self, stage: Stage) -> Learner:
        from distill.quantization.aware_training import QuantizedPPO

        policy = stage.resumed or self.policy.append_history("reinforce")
        return QuantizedPPO(policy, self._get_format(), stage.context, stage.spec.max_steps)

    def generate_candidates(
        self,
        method: Method,
        max_steps: float = math.inf,
        save_checkpoint: Callable[[], None] = lambda: None,
    ) -> Iterator[Policy]:
        """Yield the best policy after the last stage, and for `auto` after each earlier one too."""
        if self.policy.table:  # it is packed without loss
            yield self.policy
            return
        if method == "nearest":
            yield self.round_to_nearest()
            return
        choose = partial(choose_quantization_stage, config=self.context.config, method=method)
        problem = TrainingProblem(
            lambda state, budget: choose(
                state, budget, may_add_scales=self._should_try_scales(method)
            ),
            ScoreTargets(-math.inf),
            create_constraint=lambda *arguments: create_constraint(self._get_format(), *arguments),
            extra_learners={
                "feedback": self._create_feedback,
                "scales": self._create_feedback,
                "finetune": self._create_finetuning,
                "reinforce": self._create_ppo,
            },
        )
        state = self.state
        trainer = Trainer(problem, self.context, state, max_steps, save_checkpoint)
        # A resumed command starts with the check that was interrupted, if there was one.
        while True:
            spec = state.history[-1].spec if state.history and not state.spec else None
            is_complete = spec and not spec.has_continuation and spec.algorithm != "scales"
            if state.best and method == "auto" and is_complete:
                yield state.best.policy
            if not trainer.run_next_stage():
                break
        yield state.best_policy or self.round_to_nearest()
