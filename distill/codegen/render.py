"""Rendering a target's templates. docs/targets.md lists their variables."""

import dataclasses
import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jinja2
import numpy as np
from msgspec.structs import replace

from distill import files
from distill.codegen.filters import FILTERS
from distill.codegen.fixed_point import FixedPointPlan
from distill.codegen.header import format_header, format_layout
from distill.codegen.precision import choose_plan
from distill.codegen.targets import TARGETS, Target
from distill.codegen.task_line import format_task_line
from distill.errors import DistillError, ensure, format_exception
from distill.policy.layers.base import Layer
from distill.policy.layers.basis import compute_spline_terms
from distill.policy.layers.dense import Activation
from distill.policy.layers.heads import compute_neutral_action
from distill.policy.layers.preprocessing import UNIT_INTERVAL_MAX
from distill.policy.policy import Policy
from distill.policy.provenance import Origin, Score
from distill.policy.spaces import Group, Space

# Compiling a template takes far longer than rendering it, so a dict caches the bytecode.
_bytecode: dict[str, bytes] = {}
_cache_client: Any = SimpleNamespace(get=_bytecode.get, set=_bytecode.__setitem__)


@dataclass(frozen=True)
class Step:
    """A layer as templates see it. docs/targets.md defines these public field names."""

    layer: Layer
    place: int
    n: str
    inputs: int
    outputs: int
    x: str
    y: str


@dataclass(frozen=True)
class Style:
    """The options for a policy's source file.

    Attributes:
        target: `numpy`, `python`, `c`, `c-integer` or `js`.
        name: The function's name, which also prefixes C's other symbols.
        unpacked: Store C's weights as plain arrays, which is faster and larger.
        templates: A directory whose files override the built-in templates.
    """

    target: str = "numpy"
    name: str = "policy"
    unpacked: bool = False
    templates: files.AnyPath | None = None

    def __post_init__(self) -> None:
        target, name = self.target, self.name
        ensure(target in TARGETS, f"There is no target {target!r}: choose {', '.join(TARGETS)}.")
        ensure(
            re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,39}", name),
            f"The name {name!r} is not an identifier of up to 40 letters, digits and underscores.",
        )
        ensure(
            not self.spec.name_rules.is_reserved(name),
            f"The name {name!r} is reserved in the {target} target, "
            f"which reserves {self.spec.name_rules.description}.",
        )
        if self.unpacked:
            ensure(self.spec.supports_unpacked, f"The {target} target does not support --unpacked.")
        if self.templates:
            ensure(Path(self.templates).is_dir(), f"templates {self.templates} is not a directory.")

    @property
    def spec(self) -> Target:
        return TARGETS[self.target]


def _create_steps(policy: Policy) -> list[Step]:
    totals, counts = Counter(layer.kind for layer in policy.layers), Counter[str]()
    steps, input_name = [], "obs"
    # A table's macro returns the action itself, so its head needs no code.
    for index, layer in enumerate(policy.layers[: 1 if policy.table else None]):
        counts[layer.kind] += 1
        suffix = str(counts[layer.kind]) if totals[layer.kind] > 1 else ""
        output_name = layer.result_name + suffix if layer.result_name else input_name
        input_size, output_size = policy.widths[index : index + 2]
        steps.append(Step(layer, index, suffix, input_size, output_size, input_name, output_name))
        input_name = output_name
    return steps


def _collect_kinds(space: Space) -> set[str]:
    return {space.kind}.union(*map(_collect_kinds, space.parts if isinstance(space, Group) else ()))


def render(policy: Policy, style: Style, observations: np.ndarray | None = None) -> str:
    """Return a policy's source code. A fixed-point target takes its scales from `observations`."""
    if style.spec.is_fixed_point and observations is not None:
        return render_source(policy, style, choose_plan(policy, observations)[0])
    return render_source(policy, style, None)


def render_source(policy: Policy, style: Style, plan: FixedPointPlan | None) -> str:
    """Return source code whose header quotes a score only if it was measured on this code."""
    for layer in policy.layers:
        ensure(
            style.spec.supports_layer(layer), f"Target {style.target} has no {layer.kind} layer."
        )
    score = get_verified_score(policy, style, plan)
    source = _render_templates(policy, style, plan, format_header(policy, score))
    definition_count = style.spec.name_rules.count_definitions(source, style.name)
    ensure(definition_count <= 1, f"The name {style.name!r} is already used inside the file.")
    return source


def get_verified_score(policy: Policy, style: Style, plan: FixedPointPlan | None) -> Score | None:
    score, digest = policy.scores.get(style.target), policy.score_digests.get(style.target)
    if score and digest and digest == compute_score_digest(policy, score, style, plan):
        return score
    return None


def compute_score_digest(
    policy: Policy, score: Score, style: Style, plan: FixedPointPlan | None
) -> str:
    """Hash a score with its task and the code, apart from the header, demo and function name."""
    unscored = replace(policy, origin=Origin(), scores={}, score_digests={}, unverified=None)
    code = _render_templates(unscored, dataclasses.replace(style, name="policy"), plan, None)
    values = [float(score.mean), *map(float, score.ci), int(score.episodes), int(score.failures)]
    content = json.dumps([values, format_task_line(policy.env), code])
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def _render_templates(
    policy: Policy, style: Style, plan: FixedPointPlan | None, header_lines: list[str] | None
) -> str:
    """With `header_lines` None, the source has neither a header nor a demo."""
    directories = filter(None, (style.templates, files.get_resource_directory("templates")))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(list(directories), encoding="utf-8-sig"),
        bytecode_cache=jinja2.MemcachedBytecodeCache(_cache_client),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(FILTERS)
    steps, actions = _create_steps(policy), policy.action_space
    neutral = compute_neutral_action(actions)
    neutral = np.array([int(v) for v in neutral]) if getattr(actions, "whole", False) else neutral
    environment.globals.update(
        policy=policy,
        name=style.name,
        unpacked=style.unpacked,
        header=header_lines or [],
        has_demo=header_lines is not None,
        layout=list(format_layout(policy.observation_space)),
        steps=steps,
        first_step=next(step for step in steps if step.layer.kind != "select"),
        neutral=neutral.tolist(),
        neutral_action=neutral.reshape(getattr(actions, "shape", ())).tolist(),
        kinds={layer.kind for layer in policy.layers},
        functions={layer.function for layer in policy.layers if isinstance(layer, Activation)},
        space_kinds=_collect_kinds(policy.observation_space),
        packed=max(layer.packed_bits for layer in policy.layers),
        plan=plan,
        spline_terms=compute_spline_terms,
        UNIT_TOP=UNIT_INTERVAL_MAX,
    )
    try:
        return environment.get_template(f"{style.target}/skeleton.j2").render()
    except Exception as error:
        if not style.templates:
            raise
        location = ""
        if isinstance(error, jinja2.TemplateSyntaxError):
            location = f" ({error.name}, line {error.lineno})"
        raise DistillError(f"A template failed{location}: {format_exception(error)}.") from error
