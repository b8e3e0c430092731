"""Quantization-aware training: rows are rounded and frozen in turns while the others retrain."""

import dataclasses
from contextlib import AbstractContextManager

import numpy as np

from distill.policy.policy import Policy
from distill.quantization.quantizer import Format, Quantizer
from distill.training.context import RunContext
from distill.training.dagger import ImitationDataset, fit_student
from distill.training.loop import Learner
from distill.training.ppo import PPO

_MAX_ROUNDS = 24
_ROUNDS_PER_ROLLOUT = 4
# The progress at which PPO has frozen the first and the last rows.
_FREEZE_PROGRESS = (0.3, 0.9)


class FreezeSchedule:
    """Between rounds, a learner leaves the `frozen` rows alone and the others within `ranges`."""

    def __init__(self, quantizer: Quantizer) -> None:
        self.quantizer = quantizer
        self.frozen = {i: np.zeros(len(f.order), bool) for i, f in quantizer.rounders.items()}
        self.ranges = {
            (index, layer.matrix_name): quantizer.codebooks[index].compute_ranges(
                layer.matrix.shape
            )
            for index, layer in quantizer.policy.weighted_layers.items()
        }
        self.round_count = min(max(map(len, self.frozen.values())), _MAX_ROUNDS)

    def freeze_rows(self, round_count: int, policy: Policy) -> Policy:
        """Return `policy` with the rows of the first `round_count` rounds rounded and frozen."""
        parameters = dict(policy.parameters)
        for index, layer in policy.weighted_layers.items():
            key, bias = (index, layer.matrix_name), (index, layer.bias_name)
            rounder, codebook = self.quantizer.rounders[index], self.quantizer.codebooks[index]
            row_count = round(round_count / self.round_count * len(rounder.order))
            matrix = rounder.round_first_rows(parameters[key], codebook, row_count)
            if bias in parameters:
                parameters[bias] = parameters[bias] + rounder.mean @ (parameters[key] - matrix)
            parameters[key] = matrix
            self.frozen[index][rounder.order[:row_count]] = True
        return policy.with_parameters(parameters)


def finetune_quantized(
    quantizer: Quantizer, dataset: ImitationDataset, context: RunContext
) -> Policy:
    """Return the quantizer's policy, quantized while it imitates the dataset's teacher."""
    schedule, student = FreezeSchedule(quantizer.narrow_ranges()), quantizer.policy
    update_count = int(np.clip(student.parameter_count // 8, 250, 600))
    for index in range(schedule.round_count + 1):
        student = schedule.freeze_rows(index, student)
        if index and (schedule.round_count - index) % _ROUNDS_PER_ROLLOUT == 0:
            dataset.collect_rollouts(student, context, 4000)
        student = fit_student(
            student,
            dataset,
            context.rng,
            update_count=update_count * (1 if 0 < index < schedule.round_count else 3),
            learning_rate=0.05,
            frozen=schedule.frozen,
            ranges=schedule.ranges,
        )
    return schedule.quantizer.build_policy(student.parameters)


class QuantizedPPO(Learner):
    """The rows that are not yet frozen learn from rewards, so it can exceed its original."""

    name = "PPO with rounding"
    has_comparable_scores = False

    def __init__(
        self, policy: Policy, weight_format: Format, context: RunContext, step_count: float
    ) -> None:
        observations = context.sample_episodes(policy, 16_000).observations
        quantizer = Quantizer.calibrate(policy, observations, weight_format).narrow_ranges()
        # New codebooks would only add rounding error to a policy that already has the format.
        if dataclasses.replace(weight_format, decimals=None).matches_policy(policy):
            quantizer = quantizer.reuse_codebooks(policy)
        self._ppo = PPO(
            policy, observations, context, context.config.get_finetuning_ppo(max(step_count, 1))
        )
        self._start_schedule(quantizer)

    def _start_schedule(self, quantizer: Quantizer) -> None:
        self._schedule, self._round_count = FreezeSchedule(quantizer), 0
        self._ppo.constrain_policy(quantizer.policy, self._schedule.frozen, self._schedule.ranges)

    @property
    def policy(self) -> Policy:
        """At full precision until the last row is frozen, as rounding the others loses learning."""
        is_frozen = self._round_count == self._schedule.round_count
        return self.get_candidates()[0] if is_frozen else self._ppo.policy

    def get_candidates(self) -> list[Policy]:
        return [self._schedule.quantizer.build_policy(self._ppo.policy.parameters)]

    def open_resources(self) -> AbstractContextManager[None]:
        return self._ppo.open_resources()

    def train_step(self, progress: float) -> float | None:
        schedule = self._schedule
        round_count = int(np.interp(progress, _FREEZE_PROGRESS, (0, schedule.round_count)))
        if round_count > self._round_count:
            self._round_count = round_count
            policy = schedule.freeze_rows(round_count, self._ppo.policy)
            self._ppo.constrain_policy(policy, schedule.frozen, schedule.ranges)
        return self._ppo.train_step(progress)

    def state_dict(self) -> dict[str, np.ndarray]:
        codebooks = self._schedule.quantizer.codebooks.items()
        ends = {f"ends{index}": codebook.ends.array for index, codebook in codebooks}
        return self._ppo.state_dict() | ends

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        quantizer = self._schedule.quantizer
        codebooks = {i: c.with_ends(*state[f"ends{i}"]) for i, c in quantizer.codebooks.items()}
        self._start_schedule(dataclasses.replace(quantizer, codebooks=codebooks))
        self._ppo.load_state_dict(state)
