"""`emit`: a policy as one file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from distill import files
from distill.api.common import PolicyLike, load_policy, open_policy
from distill.codegen import fixed_point, precision
from distill.codegen.render import Style, compute_score_digest, get_verified_score, render_source
from distill.codegen.targets import check_suffix, infer_target
from distill.errors import DistillError, ensure
from distill.policy.layers.base import Layer
from distill.policy.policy import Policy
from distill.policy.provenance import Score
from distill.simulation import seeds
from distill.simulation.simulator import Simulator
from distill.simulation.task import EnvLike, Task
from distill.simulation.workers import Workers
from distill.storage.paths import lock_path
from distill.verification.script import Script

# Each open task's fixed-point plans with their action errors, by the policy's layers.
_calibrations = WeakKeyDictionary[
    Task, dict[tuple[Layer, ...], tuple[fixed_point.FixedPointPlan, float]]
]()


def to_style(target: str | Style) -> Style:
    return target if isinstance(target, Style) else Style(target)


def _sample_observations(policy: Policy, task: Task) -> np.ndarray:
    # Fixed seeds in Gymnasium, so that a policy gives the same file with or without EnvPool.
    simulator = Simulator(task, Workers(1), use_envpool=False)
    return simulator.sample_observations(policy, seeds.create_generator(0), 4000).observations


def _calibrate_plan(policy: Policy, task: Task) -> tuple[fixed_point.FixedPointPlan, float]:
    """Calibrate once, so that the checked file is the written one even if episodes vary."""
    fixed_point.check_supported(policy.layers)
    plans = _calibrations.setdefault(task, {})
    if policy.layers not in plans:
        plans[policy.layers] = precision.choose_plan(policy, _sample_observations(policy, task))
    return plans[policy.layers]


def _get_plan(policy: Policy, style: Style, task: Task | None) -> fixed_point.FixedPointPlan | None:
    if not style.spec.is_fixed_point:
        return None
    return _calibrate_plan(policy, task or open_policy(policy, None, None)[1])[0]


def check_precision(policy: Policy, style: Style, task: Task) -> None:
    """Reject a target whose precision changes the actions, unless its file has its own score."""
    if style.spec.is_fixed_point:
        plan, error = _calibrate_plan(policy, task)
    elif style.spec.uses_float32:
        plan, observations = None, _sample_observations(policy, task)
        actions = precision.simulate_float32(policy, observations)
        error = precision.compute_max_action_error(policy, observations, actions)
    else:
        return
    unit = "of their standard deviation" if policy.action_space.kind == "box" else "of the steps"
    ensure(
        error <= precision.MAX_ACTION_ERROR or get_verified_score(policy, style, plan),
        f"The {style.target} target cannot act as this policy does: "
        f"{'int16' if plan else 'float32'} precision changes the actions by {error:.1%} "
        f"{unit}, and the limit is {precision.MAX_ACTION_ERROR:.0%}. Centre and scale the "
        "observations in the environment, or choose another target.",
    )


def generate_source(policy: Policy, style: Style, task: Task | None = None) -> str:
    return render_source(policy, style, _get_plan(policy, style, task))


def generate_script(policy: Policy, style: Style, task: Task) -> Script:
    path = Path("policy").with_suffix(style.spec.suffix)
    return Script(generate_source(policy, style, task).encode(), path, style.name)


def attach_score(
    policy: Policy, score: Score, problems: Sequence[str], style: Style, task: Task
) -> Policy:
    """Return `policy` with a check's result, for the source that `generate_script` returns."""
    policy = replace(policy, unverified=f"{'; '.join(problems)}." if problems else None)
    digest = compute_score_digest(policy, score, style, _get_plan(policy, style, task))
    return replace(policy, scores={style.target: score}, score_digests={style.target: digest})


def emit(
    policy: PolicyLike,
    out: files.AnyPath | None = None,
    *,
    target: str | Style | None = None,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
) -> str:
    """Return a policy's standalone source code, and write it to `out` if that is given.

    Args:
        policy: A policy, its file, or its name in the archive.
        target: `numpy`, `python`, `c`, `c-integer` or `js`, or a `Style` with further choices.
            Default: inferred from the suffix of `out`, else `numpy`.
        env: The task, where it differs from the policy's own or that one cannot be opened alone.
        force: Replace an existing file.
    """
    style = to_style(target or infer_target(out))
    if out is not None:
        check_suffix(out, style.target)
    loaded, task = load_policy(policy), None
    if style.spec.is_fixed_point:
        fixed_point.check_supported(loaded.layers)
    may_lose_precision = style.spec.uses_float32 and precision.has_large_offsets(loaded)
    if env or env_args or style.spec.is_fixed_point or may_lose_precision:
        try:
            loaded, task = open_policy(loaded, env, env_args)
        except DistillError as error:
            if may_lose_precision:
                error.add_note("The policy has large offsets, so float32 is checked on its task.")
            raise
        check_precision(loaded, style, task)
    source = generate_source(loaded, style, task)
    if out is not None:
        with lock_path(out, force=force):
            files.write_atomically(out, source)
    return source
