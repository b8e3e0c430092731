"""`shrink`: the fewest bytes that hold a score, or the best score within some bytes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from distill import files
from distill.api import common
from distill.api.emit import generate_source, to_style
from distill.api.verifier import Verifier, check_target_tools, list_result_files, write_result
from distill.codegen.fixed_point import supports_policy
from distill.codegen.render import Style
from distill.errors import ensure
from distill.policy.families import Family
from distill.policy.policy import Policy
from distill.progress import Listener, ignore_progress
from distill.simulation import seeds
from distill.simulation.task import EnvLike
from distill.storage import paths
from distill.storage.checkpoint import TrainingCheckpoint, compute_resume_key, save_periodically
from distill.storage.ownership import check_inputs_not_overwritten, check_ownership
from distill.storage.report import Result, read_source_commands
from distill.training.config_file import ConfigLike, load_config
from distill.training.context import RunContext
from distill.verification.criteria import AcceptanceCriteria, ScoreTolerance, UnmetCriterion
from distill.verification.episodes import Scorable
from distill.verification.samples import Role

# The part of the time budget that is reserved for the check.
_CHECK_FRACTION, _MAX_CHECK_SECONDS = 0.2, 120


@common.record_command
def shrink(
    policy: common.PolicyLike,
    out: files.AnyPath | None = None,
    *,
    min_score: float | None = None,
    max_bytes: int | None = None,
    max_drop: str | float | None = None,
    families: Sequence[Family] = (),
    method: str = "auto",
    seconds: float | None = None,
    steps: int | None = None,
    config: ConfigLike = None,
    target: str | Style = "numpy",
    seed: int = 0,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    resume: bool = False,
    force: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Result:
    """Search over family, size, inputs and width, with the given policy as teacher.

    The best policy so far is always in `out`, marked `.unverified` until it is certified.

    Args:
        min_score: Find the fewest bytes that hold this score. Default: the task's threshold.
        max_bytes: Find the best score within these bytes instead, and at least any `min_score`.
        max_drop: Hold the given policy's score, less this (`"5%"` or points), not the threshold.
        families: Search only among these: `linear`, `eigen`, `mlp` or the given policy's own.
        method: How candidates are improved: `evolve` several, or `ppo` on the best. `auto` takes
            PPO where the budget has too few episodes to evolve so many weights.
        seconds: The time budget, of which a fifth, or two minutes at most, is reserved for the
            check. Default: ten minutes, unless `steps` is given.
        steps: The total simulator steps. With it alone, the result does not depend on speed.
        config: A TOML file of hyperparameters, its contents, or `"none"` to ignore a preset.
        resume: Continue from the best policy of an interrupted search.
    """
    from distill.search.objectives import Search, maximize_score, minimize_bytes

    style = check_target_tools(to_style(target))
    seconds = common.get_timeout_seconds(seconds, steps)
    common.check_method(method, ("auto", "ppo", "evolve"))
    teacher, task = common.open_policy(policy, env, env_args)
    ensure(
        not teacher.table,
        "A table has no widths or sizes to search. To try another family, give the table to "
        "distill run as its --teacher.",
    )
    known_families = dict.fromkeys(("linear", "eigen", "mlp", teacher.family))
    for family in families:
        ensure(
            family in known_families,
            f"shrink has no {family!r} candidates: choose {', '.join(known_families)}.",
        )
    settings = load_config(task, config).scale_to_budget(steps)
    threshold = common.get_threshold(task, min_score)
    ensure(max_bytes is None or max_bytes > 0, f"max_bytes must be above zero, got {max_bytes}.")
    ensure(
        threshold is not None or max_bytes or max_drop is not None,
        f"{task.env} has no threshold. Give a goal with --min-score, --max-drop or --max-bytes.",
    )
    tolerance = None if max_drop is None else ScoreTolerance.parse(max_drop)
    is_threshold_required = min_score is not None or not (max_bytes or tolerance)
    criteria = AcceptanceCriteria(tolerance, None, threshold, is_threshold_required)
    references: dict[Role, Scorable] = {"reference": teacher} if tolerance else {}
    pattern = "policy.unverified.json" if resume else None
    out = out or paths.choose_output_directory(task.env.id, "shrink", checkpoint_glob=pattern)
    directory = Path(out)
    policy_path, key = directory / "policy.json", compute_resume_key(teacher)
    checkpoint = TrainingCheckpoint(policy_path, key, paths.UNFINISHED_REASON, "unverified")
    source_path = checkpoint.policy_path.with_suffix(style.spec.suffix)

    def is_allowed(candidate: Policy) -> bool:
        fits_target = not style.spec.is_fixed_point or supports_policy(candidate)
        return fits_target and candidate.family in (families or known_families)

    with paths.lock_output_directory(directory):
        outputs = [directory / "full.json", *list_result_files(directory)]
        check_inputs_not_overwritten(outputs, policy)
        check_ownership(outputs)
        state = checkpoint.open_state(task, resume=resume, force=force)
        kept = (checkpoint.policy_path, source_path) if resume else ()
        results = [path for path in outputs if path not in kept]
        paths.check_file(outputs[0], force=force, other_paths=results)
        with (
            common.open_simulator(task, workers) as simulator,
            save_periodically(checkpoint, state),
        ):
            earlier_steps = state.used_steps
            max_steps = (steps or math.inf) - earlier_steps
            timeout = seconds - min(_CHECK_FRACTION * seconds, _MAX_CHECK_SECONDS)
            budget = simulator.budget.create_child(max_steps=max_steps, timeout_seconds=timeout)
            rng = seeds.create_generator(seed, earlier_steps)
            context = RunContext(simulator, budget, rng, settings, listener)
            verifier = Verifier(context, style, criteria, seed, references, state=state)

            def save_best(best: Policy) -> None:
                state.unscored, state.used_steps = best, earlier_steps + budget.used_steps
                checkpoint.save_state(state)
                marked = replace(best, scores={}, unverified=paths.UNFINISHED_REASON)
                files.write_atomically(source_path, generate_source(marked, style, task))

            resumed = state.unscored and common.bind_to_task(state.unscored, task)
            search = Search(teacher, context, method, is_allowed, save_best, resumed)
            try:
                if max_bytes:
                    candidates = maximize_score(search, max_bytes)
                else:
                    candidates = minimize_bytes(search, partial(_evaluate_candidate, verifier))
            finally:
                state.used_steps = earlier_steps + budget.used_steps
            candidates = candidates or search.list_starting_points(is_calibrated=False)[:1]
            ensure(
                candidates,
                "No policy was found within the budget. Pass more --time, or --max-bytes.",
            )
            save_best(candidates[0])
            verifier.timeout_seconds = seconds - budget.elapsed_seconds
            best, check = verifier.verify_candidates(candidates)
        if max_bytes and best.bytes > max_bytes:
            message = f"nothing fits {max_bytes} bytes; the nearest takes {best.bytes}"
            oversize = UnmetCriterion(message, is_refuted=True)
            check = dataclasses.replace(check, unmet_criteria=(oversize, *check.unmet_criteria))
        full_bytes = teacher.bytes if tolerance else None
        made_by = read_source_commands(policy, teacher)
        result = verifier.create_result(best, check, full_bytes=full_bytes, made_by=made_by)
        best.with_parameters(best.parameters).save(outputs[0])
        result = write_result(result, directory)
        checkpoint.path.unlink()
    return result


def _evaluate_candidate(verifier: Verifier, policy: Policy) -> tuple[float, float, bool]:
    """Return a policy's mean on training seeds, the mean that it needs, and whether it passes."""
    check, criteria = verifier.screen_candidate(policy), verifier.criteria
    targets = [check.drop.other.mean - (check.drop.limit or 0)] if check.drop else []
    if criteria.is_threshold_required and criteria.threshold is not None:
        targets.append(criteria.threshold)
    return check.score.mean, max(targets), check.passed
