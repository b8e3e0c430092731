"""The policies that a search starts from: students of many shapes, pruned and quantized to fit."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from distill.policy.arrays import BIT_WIDTHS, count_packed_bytes
from distill.policy.families import Model
from distill.policy.layers.preprocessing import Angles, Normalize
from distill.policy.policy import Policy
from distill.progress import Status
from distill.quantization.aware_training import finetune_quantized
from distill.quantization.pruning import Pruning, prune, select_features
from distill.quantization.quantizer import Format, Quantizer, compute_action_error
from distill.simulation.budget import check_deadline
from distill.simulation.selection import screen_policies
from distill.training.context import RunContext, create_policy
from distill.training.dagger import DAgger, ImitationDataset, fit_student
from distill.training.loop import train_learner
from distill.training.state import StageState

MODELS = (
    Model("linear", bias=False),
    Model("linear"),
    *(Model("eigen", eigenvalues=2, k=False, form=form) for form in ("convex", "concave")),
    *(Model("eigen", eigenvalues=count, k=k) for count in (3, 4, 6) for k in (False, True)),
    *(
        Model("mlp", hidden=(units,), bias=bias, activation=activation)
        for units in (2, 3, 4, 5, 6, 7)
        for bias in (False, True)
        for activation in ("relu", "tanh")
    ),
    *(Model("mlp", hidden=(units,)) for units in (8, 10, 12, 14, 16, 20, 24, 32)),
    *(Model("mlp", hidden=(units, units * 2 // 3)) for units in (12, 18, 24, 32, 48, 64)),
)


@dataclass(frozen=True)
class CandidateConfig:
    """A parent's architecture with `input_count` of its inputs, at a bit width."""

    parent: Policy
    input_count: int
    bits: int


def generate_architectures(context: RunContext, observations: np.ndarray) -> Iterator[Policy]:
    """Yield an untrained policy for each model, with and without its normalization's bytes."""
    for model in MODELS:
        check_deadline()
        policy = create_policy(model, context.task, observations, context.rng)
        first, *rest = policy.layers
        if isinstance(first, Normalize):
            yield policy.with_layers(rest)
            if model.bias:
                # The bias can absorb the means.
                policy = policy.with_layers([Normalize(first.scale), *rest])
        yield policy


def count_bytes(parent: Policy, input_count: int, bits: int) -> int:
    """Return an upper bound on the bytes of a configuration."""
    preprocessing = parent.preprocessing_layers
    rows, columns = parent.weighted_layers[len(preprocessing)].matrix.shape
    saved = count_packed_bytes((rows, columns), bits)
    saved -= count_packed_bytes((input_count, columns), bits)
    if parent.has_basis:
        saved += preprocessing[-1].bytes * (rows - input_count) // rows // 8 * 8
    elif input_count < rows:
        saved += sum(layer.bytes for layer in preprocessing)
        saved -= sum(layer.bytes for layer in select_features(parent, list(range(input_count))))
    return parent.count_quantized_bytes(bits) - saved


def list_feasible_configs(parent: Policy, max_bytes: int) -> list[CandidateConfig]:
    """Return the parent's configurations within `max_bytes` that no other of them dominates."""
    row_count = parent.widths[len(parent.preprocessing_layers)]
    has_angles = any(isinstance(layer, Angles) for layer in parent.preprocessing_layers)
    configs: list[CandidateConfig] = []
    for bits in reversed(BIT_WIDTHS):
        input_count = row_count
        if count_bytes(parent, row_count, bits) > max_bytes:
            counts = range(1, 1 if has_angles and not parent.has_basis else row_count)
            input_count = bisect.bisect(
                counts, max_bytes, key=lambda n: count_bytes(parent, n, bits)
            )
        if input_count > max([row_count // 4, *(config.input_count for config in configs)]):
            configs.append(CandidateConfig(parent, input_count, bits))
    return configs


def _compute_priority(configs: list[CandidateConfig], max_bytes: int) -> float:
    """Favour architectures that fill the bytes at a medium width, with most of their inputs."""
    return max(
        count_bytes(config.parent, config.input_count, min(config.bits, 5)) / max_bytes
        + min(config.input_count / config.parent.observation_space.size, 0.6) * 2
        + min(config.bits, 4) / 4
        for config in configs
    )


def _distill_student(student: Policy, dataset: ImitationDataset, context: RunContext) -> Policy:
    learner = DAgger(student, dataset, context)
    max_rounds = 3 + min(student.parameter_count // 60, 9)
    callbacks = [lambda *_: learner.round_count >= max_rounds]
    train_learner(learner, StageState(math.inf), context, callbacks)
    return learner.policy.append_history(f"distilled into {student.family}")


def _create_quantizer(
    config: CandidateConfig, dataset: ImitationDataset, context: RunContext
) -> Quantizer:
    policy = config.parent
    if config.input_count < policy.widths[len(policy.preprocessing_layers)]:
        policy = prune(policy, dataset.observations, Pruning(inputs=config.input_count))
        policy = fit_student(policy, dataset, context.rng, update_count=150, learning_rate=0.03)
    return Quantizer.calibrate(policy, dataset.observations, Format(config.bits))


def _quantize_configs(
    configs: list[CandidateConfig], teacher: Policy, dataset: ImitationDataset, context: RunContext
) -> list[Policy]:
    """Return each configuration by error feedback, and the closest coarse ones fine-tuned too."""
    quantizers = [_create_quantizer(config, dataset, context) for config in configs]
    policies = [quantizer.quantize_policy() for quantizer in quantizers]
    errors = [compute_action_error(policy, teacher, dataset.observations) for policy in policies]
    order = np.argsort(errors, kind="stable")
    for index in order[: context.config.search.max_finetuned_candidates]:
        if (policies[index].bits or 0) <= 6 and not context.budget.is_exhausted:
            context.listener(Status("fine-tuning candidates"))
            policies.append(finetune_quantized(quantizers[index], dataset, context))
    return policies


def create_initial_candidates(
    teacher: Policy, max_bytes: int, context: RunContext, is_allowed: Callable[[Policy], bool]
) -> list[Policy]:
    """Return the best quantized policies within `max_bytes`: as many as the budget can evolve."""
    config = context.config.search
    episodes, episode_budget = context.estimate_episode_budget(teacher)
    count = int(np.clip(config.round_fraction * episode_budget / config.min_trial_episodes, 4, 32))
    dataset = ImitationDataset(teacher, episodes)
    architectures = filter(is_allowed, generate_architectures(context, dataset.observations))
    groups = list(filter(None, (list_feasible_configs(a, max_bytes) for a in architectures)))
    groups.sort(key=lambda group: context.rng.normal(0, 0.15) - _compute_priority(group, max_bytes))
    # The priority is only a heuristic, so the families are interleaved.
    families = [group[0].parent.family for group in groups]
    ranks = [families[:index].count(family) for index, family in enumerate(families)]
    students = list(filter(is_allowed, [teacher.with_parameters(teacher.parameters)]))
    fitting_context = context.create_child().create_child(fraction=2 * config.round_fraction)
    for index in np.argsort(ranks, kind="stable")[: max(6, count // 3)]:
        if fitting_context.budget.is_exhausted and len(students) > 1:
            break
        context.listener(Status(f"fitting candidates of up to {max_bytes} bytes"))
        student = replace(groups[index][0].parent, origin=teacher.origin)
        students.append(_distill_student(student, dataset, fitting_context))
    finetuning_context = context.create_child().create_child(fraction=config.round_fraction)
    configs = [c for student in students for c in list_feasible_configs(student, max_bytes)]
    policies = _quantize_configs(configs, teacher, dataset, finetuning_context)
    # A quantized teacher is a candidate as it is, since rounding it again only adds error.
    policies += filter(is_allowed, [teacher] if teacher.bits else [])
    policies = [policy for policy in policies if policy.bytes <= max_bytes]
    if not policies:
        return []
    context.listener(Status(f"screening {len(policies)} candidates"))
    ranking = screen_policies(policies, context.simulator, context.draw_seeds(3 * count))
    better_half = [policies[index] for index, _ in ranking[: max(4, math.ceil(len(policies) / 2))]]
    # Repeat the best candidates up to `count`, because CMA-ES results vary by seed.
    return list(itertools.islice(itertools.cycle(better_half), count))
