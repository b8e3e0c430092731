"""`run`: from a task to a verified file."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distill import files
from distill.api import common
from distill.api.emit import to_style
from distill.api.import_agent import TeacherLike
from distill.api.multi_seed import MultiSeedRun
from distill.api.quantize import QUANTIZATION_METHODS, to_format
from distill.api.train import Learning, TrainingRequest
from distill.api.verifier import (
    Verifier,
    check_target_tools,
    list_result_files,
    parse_max_drop,
    write_result,
)
from distill.codegen.render import Style
from distill.policy.families import Model
from distill.progress import Listener, ignore_progress
from distill.quantization.methods import Method, Quantization
from distill.quantization.quantizer import Format
from distill.simulation.seeds import create_generator
from distill.simulation.task import EnvLike
from distill.storage.ownership import check_inputs_not_overwritten, check_ownership
from distill.storage.paths import check_file, choose_output_directory, lock_output_directory
from distill.storage.report import Result
from distill.training.context import RunContext
from distill.verification.criteria import AcceptanceCriteria, ScoreTolerance
from distill.verification.episodes import Scorable
from distill.verification.samples import Role

# Quantization may add this fraction of the training budget.
_QUANTIZATION_FRACTION = 0.5


@common.record_command
def run(
    env: EnvLike,
    out: files.AnyPath | None = None,
    *,
    model: str | Model = "auto",
    teacher: TeacherLike | None = None,
    bits: int | Format = 5,
    seed: int = 0,
    seeds: int = 1,
    min_score: float | None = None,
    max_drop: str | float | None = None,
    quantizer: Method = "auto",
    target: str | Style = "numpy",
    learning: Learning | None = None,
    env_args: Mapping[str, Any] | None = None,
    resume: bool = False,
    force: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Result:
    """Train, quantize, check the score and emit.

    A failed check is not an exception: the result has `passed` false, and its files are named
    `.unverified`. `train` and `quantize` describe the arguments that they share with this.

    Args:
        out: The directory for full.json, policy.json, the emitted file and report.json. Default: a
            new directory under runs/.
        seeds: Train this many seeds, from `seed` on, and continue with the best.
        min_score: The score to require. Default: the task's threshold.
        quantizer: The method of `quantize`.
    """
    weight_format, style = to_format(bits), check_target_tools(to_style(target))
    common.check_method(quantizer, QUANTIZATION_METHODS)
    learning, criteria = learning or Learning(), AcceptanceCriteria(parse_max_drop(max_drop))
    request = TrainingRequest.from_arguments(
        env, env_args, model, teacher, learning, seed, min_score
    )
    criteria = dataclasses.replace(criteria, threshold=request.threshold)
    references: dict[Role, Scorable] = {}
    if request.teacher:
        references["teacher"] = request.teacher.teacher
        max_gap = ScoreTolerance.parse(learning.max_gap)
        waiver: Role | None = "teacher" if min_score is None else None
        criteria = dataclasses.replace(criteria, max_gap=max_gap, threshold_waiver=waiver)
    if style.spec.is_fixed_point:
        request.check_fixed_point()
    pattern = f"{'seed-*' if seeds > 1 else 'full'}.checkpoint.json" if resume else None
    directory = Path(out or choose_output_directory(request.task.env.id, checkpoint_glob=pattern))
    seed_run, full_path = MultiSeedRun(request, seeds, directory), directory / "full.json"
    plot_paths = [directory / "learning.png"] if (request.start or request.model).has_basis else []
    wide_path = directory / "wide.json"
    curve_paths = [directory / f"learning-curve.{suffix}" for suffix in ("csv", "png")]
    result_paths = [*list_result_files(directory), *plot_paths, *curve_paths, wide_path]
    with lock_output_directory(directory):
        partial_paths = [checkpoint.policy_path for checkpoint in seed_run.checkpoints]
        outputs = [full_path, *result_paths, *seed_run.paths, *partial_paths]
        check_inputs_not_overwritten(outputs, learning.start, teacher)
        check_ownership(outputs)
        seed_run.load_states(resume=resume, force=force)
        check_file(full_path, force=force or resume)
        check_file(result_paths[0], force=force, other_paths=result_paths)
        with common.open_simulator(request.task, workers) as simulator:
            seed, trained = seed_run.train_seeds(simulator, listener)
            # The results of an earlier run must not be taken for this policy's.
            for path in result_paths:
                path.unlink(missing_ok=True)
            full, state = trained.policy, trained.state
            if not full.table:  # a table is emitted without loss, so it has no drop to measure
                references["reference"] = full
            full.save(full_path)
            if state.teacher:
                state.teacher.policy.save(wide_path)
            # From here on, the best seed's run is the one that it would have had alone.
            budget = simulator.budget.create_child(
                timeout_seconds=_QUANTIZATION_FRACTION * learning.seconds
            )
            context = RunContext(
                simulator, budget, create_generator(seed), trained.config, listener
            )
            verifier = Verifier(context, style, criteria, seed, references, learning.seconds / 2)
            # No rounding method compensates for training that ended far from its target.
            method = "feedback" if quantizer == "auto" and not trained.is_near_target else quantizer
            quantization = Quantization(
                full, full, weight_format, context, weight_format.scales == "none"
            )
            candidates = quantization.generate_candidates(
                method, _QUANTIZATION_FRACTION * (learning.steps or state.step_budget or math.inf)
            )
            try:
                policy, check = verifier.verify_candidates(candidates)
                wide_network = state.teacher and state.teacher.policy
                result = verifier.create_result(
                    policy,
                    check,
                    wide_network_score=wide_network and verifier.score_policy(wide_network, check),
                    wide_network_bytes=wide_network and wide_network.bytes,
                    training_steps=state.used_steps,
                    stop_reason=state.stop_reason or "the time limit has passed",
                    full_bytes=full.bytes,
                    teacher_bytes=request.teacher and request.teacher.bytes,
                    training=[(spec.algorithm, score) for spec, score in state.history],
                    spread=seed_run.seed_scores,
                    made_by=request.made_by,
                )
            except BaseException as error:
                error.add_note(f"The trained policy is in {full_path}. Add --resume to continue.")
                raise
        result = write_result(result, directory)
        result.files.extend(path for path in seed_run.paths if path != full_path)
        result.files.extend([wide_path] if state.teacher else [])
        from distill.storage.learning_curve import write_learning_curve
        from distill.storage.plots import plot_learning

        result.files.extend(write_learning_curve(state.learning_curve, result.report, *curve_paths))
        for path in plot_paths:
            if image := plot_learning(trained.learning_curves, full):
                files.write_atomically(path, image)
                result.files.append(path)
        seed_run.remove_checkpoints()
    return result
