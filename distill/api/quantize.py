"""`quantize`: few bits, with the score checked."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from distill import files
from distill.api import common
from distill.api.emit import to_style
from distill.api.verifier import Verifier, check_target_tools, parse_max_drop
from distill.codegen.render import Style
from distill.errors import DistillError, ensure
from distill.progress import Listener, ignore_progress
from distill.quantization.methods import Method, Quantization
from distill.quantization.pruning import Pruning, prune
from distill.quantization.quantizer import Format
from distill.simulation.seeds import create_generator
from distill.simulation.task import EnvLike
from distill.storage.checkpoint import TrainingCheckpoint, compute_resume_key, save_periodically
from distill.storage.ownership import check_inputs_not_overwritten, check_ownership
from distill.storage.paths import UNFINISHED_REASON, add_name_suffix, check_policy_file, lock_path
from distill.storage.report import Result, read_source_commands
from distill.training.config_file import ConfigLike, load_config
from distill.training.context import RunContext
from distill.training.state import TrainingState
from distill.verification.criteria import AcceptanceCriteria

QUANTIZATION_METHODS = get_args(Method)


def to_format(bits: int | Format) -> Format:
    return bits if isinstance(bits, Format) else Format(bits)


def _check_output(path: Path, side_paths: list[Path], policy: common.PolicyLike) -> None:
    check_inputs_not_overwritten([check_policy_file(path, force=True), *side_paths], policy)
    check_ownership(side_paths)
    is_run_file = path.name in ("policy.json", "full.json", "report.json")
    ensure(
        not (is_run_file and path.with_name("report.json").exists()),
        f"{path} belongs with the emitted file and the report beside it. Choose another name.",
    )


@common.record_command
def quantize(
    policy: common.PolicyLike,
    out: files.AnyPath | None = None,
    *,
    bits: int | Format = 5,
    method: Method = "auto",
    keep: Pruning | None = None,
    max_drop: str | float | None = None,
    min_score: float | None = None,
    target: str | Style = "numpy",
    seed: int = 0,
    seconds: float | None = None,
    steps: int | None = None,
    config: ConfigLike = None,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
    resume: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Result:
    """Quantize a policy, and check on fresh episodes what that cost.

    Args:
        out: Where to write the policy. After a failed check, its name gets `.unverified`.
        bits: A width from 2 to 8, or a `Format` with decimals and scales.
        method: `nearest`, `feedback`, `finetune`, `evolve` or `reinforce`. `auto` starts with
            feedback and goes only as far as the check needs.
        keep: What to keep when pruning first.
        max_drop: A percentage of the original's absolute mean (`"2%"`), or points. Default: 2%.
        min_score: A score to require as well.
        seconds: The time budget. Default: ten minutes, unless `steps` is given.
        steps: The total simulator steps for learning from rewards. Default: two million for each
            method that does.
        config: A TOML file of hyperparameters, its contents, or `"none"` to ignore a preset.
        resume: Continue an interrupted call with the same `out`.
    """
    weight_format, style = to_format(bits), check_target_tools(to_style(target))
    common.check_method(method, QUANTIZATION_METHODS)
    tolerance, seconds = parse_max_drop(max_drop), common.get_timeout_seconds(seconds, steps)
    ensure(out is not None or not resume, "Resuming needs the same `out` as the interrupted run.")
    full, task = common.open_policy(policy, env, env_args, "full.json")
    ensure(not full.table, "A table is already packed without loss, so it cannot be quantized.")
    threshold = common.get_threshold(task, min_score)
    criteria = AcceptanceCriteria(tolerance, None, threshold, min_score is not None)
    settings = load_config(task, config).scale_to_budget(steps)
    state, checkpoint = TrainingState(), None
    with contextlib.ExitStack() as stack:
        if out is not None:
            path, unverified_path = Path(out), add_name_suffix(Path(out), "unverified")
            key = compute_resume_key(full, weight_format, method, keep, seed)
            checkpoint = TrainingCheckpoint(path, key, UNFINISHED_REASON)
            _check_output(path, [unverified_path, checkpoint.policy_path], policy)
            stack.enter_context(lock_path(path, force=force, other_paths=[unverified_path]))
            state = checkpoint.open_state(task, resume=resume, force=force)
        simulator = stack.enter_context(common.open_simulator(task, workers))
        # EnvPool's episodes cost far less than the check's, so they do more of the selecting.
        if has_screening := method == "auto" and simulator.use_envpool:
            settings = replace(settings, selection_steps=2 * settings.selection_steps)
        budget = simulator.budget.create_child(timeout_seconds=seconds)
        rng = create_generator(seed, state.used_steps)
        context = RunContext(simulator, budget, rng, settings, listener)
        verifier = Verifier(context, style, criteria, seed, {"reference": full}, seconds / 2, state)
        quantization = Quantization(full, full, weight_format, context, state=state)
        if state.unscored:
            # A recovered policy may not be fully rounded yet, so it is quantized again.
            quantization.policy, state.unscored = state.unscored, None
        elif keep and keep != Pruning():
            with budget.enforce_deadline():
                quantization.policy = prune(full, quantization.episodes.observations, keep)
            if quantization.policy is full:
                raise DistillError("Pruning did not finish in time. Pass more --time.")
        with save_periodically(checkpoint, state) as save:
            candidates = quantization.generate_candidates(method, steps or math.inf, save)
            candidates = verifier.skip_rejected(candidates) if has_screening else candidates
            checked = verifier.verify_candidates(candidates)
        made_by = read_source_commands(policy, full, "full.json")
        result = verifier.create_result(*checked, full_bytes=full.bytes, made_by=made_by)
        if checkpoint:
            result.files.append(path if result.passed else unverified_path)
            result.policy.save(result.files[0])
            checkpoint.remove_files()
            if result.passed:
                unverified_path.unlink(missing_ok=True)
    return result
