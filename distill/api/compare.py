"""`compare`: one row for each width and method."""

import contextlib
import dataclasses
import hashlib
import itertools
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from distill import files
from distill.api import common
from distill.api.emit import attach_score, generate_script, generate_source
from distill.api.quantize import QUANTIZATION_METHODS, to_format
from distill.api.verifier import parse_max_drop
from distill.codegen.render import Style
from distill.errors import check_range, ensure
from distill.policy.layers.dense import Eigen
from distill.policy.policy import Policy
from distill.policy.provenance import Score
from distill.progress import Listener, Status, ignore_progress
from distill.quantization.methods import Method, Quantization
from distill.quantization.pruning import Pruning, prune
from distill.quantization.quantizer import Format, compute_action_error
from distill.simulation import seeds
from distill.simulation.simulator import EpisodeBatch
from distill.simulation.task import EnvLike, Task
from distill.storage import paths
from distill.storage.checkpoint import Checkpoint, compute_resume_key
from distill.storage.comparison import Comparison, Outcome, Row
from distill.storage.ownership import check_inputs_not_overwritten, check_ownership
from distill.storage.report import current_command, get_library_versions
from distill.training.config_file import load_config
from distill.training.context import RunContext
from distill.verification import sequential_test
from distill.verification.criteria import AcceptanceCriteria, CheckResult
from distill.verification.episodes import Scorable
from distill.verification.sampler import EpisodeSampler
from distill.verification.samples import EPISODE_DTYPE, Role
from distill.verification.sequential_test import SCREENING_EPISODES, SampleSchedule

# The step limit for checking a row that cannot be selected, as a smaller one has passed.
_LARGER_ROW_STEPS = 150_000
# Each row's candidate selection is shorter than `quantize`'s, as there are many rows.
_SELECTION_STEPS = 80_000


@dataclass(frozen=True)
class _RowSpec:
    """How one row's policy is made. Without a `weight_format`, it stays at full precision."""

    label: str
    weight_format: Format | None = None
    method: Method = "feedback"
    pruning: Pruning = Pruning()  # noqa: RUF009
    ablation: str | None = None

    @property
    def name(self) -> str:
        method = f"{self.weight_format.bits}bit-{self.method}" if self.weight_format else "full"
        return paths.to_directory_name(" ".join(filter(None, (self.label, method, self.ablation))))


def _create_ablations(label: str, policy: Policy, weight_format: Format) -> list[_RowSpec]:
    prunings = []
    for layer in policy.weighted_layers.values():
        if isinstance(layer, Eigen):
            counts = sorted({layer.eigenvalues * 2 // 3, 3}, reverse=True)
            prunings += [Pruning(k=False)] * bool(layer.K)
            prunings += [Pruning(eigenvalues=n) for n in counts if 0 < n < layer.eigenvalues]
    formats = (None, weight_format)
    specs = [_RowSpec(label, f, pruning=p, ablation=str(p)) for p in prunings for f in formats]
    for decimals, text in ((2, "2 decimals"), (1, "1 decimal")):
        rounded_format = dataclasses.replace(weight_format, decimals=decimals)
        specs.append(_RowSpec(label, rounded_format, ablation=text))
    return specs


def _create_row_policy(
    task: Task, spec: _RowSpec, full: Policy, episodes: EpisodeBatch, seed: int
) -> Policy:
    policy = prune(full, episodes.observations, spec.pruning)
    if spec.weight_format is None:
        return policy
    config = load_config(task)
    config = replace(config, selection_steps=min(config.selection_steps, _SELECTION_STEPS))
    with common.open_simulator(task, 1) as simulator:
        rng = seeds.create_generator(seed, zlib.crc32(spec.name.encode()))
        context = RunContext(simulator, simulator.budget, rng, config)
        quantization = Quantization(policy, full, spec.weight_format, context)
        quantization.episodes = episodes
        return next(quantization.generate_candidates(spec.method))


class _Progress(msgspec.Struct):
    """The finished part of a comparison: each row's `EPISODE_DTYPE` records, by its name."""

    source_digest: str
    episodes: dict[str, list[tuple[float, int, bool, float | None, int]]] = {}


def _compute_source_digest(task: Task) -> str:
    """Hash the source files of the environment's classes and of the module that registers it."""
    with contextlib.closing(task.create_env()) as env:
        names = {cls.__module__ for cls in (*type(env).__mro__, *type(env.unwrapped).__mro__)}
    names.add((task.env.id or "").rpartition(":")[0])
    filenames = (getattr(sys.modules.get(name), "__file__", None) for name in sorted(names))
    sources = (files.read_bytes(name) for name in filenames if name and Path(name).is_file())
    return hashlib.sha256(b"".join(sources)).hexdigest()


class _Table:
    """Creates and checks the rows. Both are kept on disk as they finish, and never redone."""

    def __init__(
        self,
        context: RunContext,
        originals: dict[str, Policy],
        criteria: AcceptanceCriteria,
        seed: int,
        checkpoint: Checkpoint[_Progress],
    ) -> None:
        self._context, self._originals, self._criteria = context, originals, criteria
        self._seed, self._checkpoint, self._task = seed, checkpoint, context.task
        self.first_seed = seeds.get_check_seed(seed, 63)
        self._calibration = {
            label: context.sample_episodes(p, 16_000, p) for label, p in originals.items()
        }
        self._policies: dict[_RowSpec, Policy] = {}
        self._checks: dict[_RowSpec, CheckResult] = {}
        self._source_digest = _compute_source_digest(self._task)
        self._episodes: dict[str, np.ndarray] = {}
        if progress := checkpoint.load_state():
            self._restore_progress(progress)
        self._save_progress()

    def _restore_progress(self, progress: _Progress) -> None:
        """Reuse saved episodes only if the environment's source and behaviour are unchanged."""
        saved = {name: np.array(rows, EPISODE_DTYPE) for name, rows in progress.episodes.items()}
        label, original = next(iter(self._originals.items()))
        expected = saved.get(_RowSpec(label).name, np.empty(0, EPISODE_DTYPE))[:SCREENING_EPISODES]
        sampler = self._create_sampler({"file": original}, self.first_seed)
        replayed = sampler(["file"], len(expected))["file"]
        fields = ["return", "digest"]
        is_current = replayed[fields].tolist() == expected[fields].tolist()
        if is_current and progress.source_digest == self._source_digest:
            self._episodes = saved
        else:
            self._context.listener(Status("the environment has changed, so all rows are rescored"))
            self._episodes = {name: records[:0] for name, records in saved.items()}

    def _save_progress(self) -> None:
        episodes = {name: records.tolist() for name, records in self._episodes.items()}
        self._checkpoint.save_state(_Progress(self._source_digest, episodes))

    def _get_path(self, spec: _RowSpec) -> Path:
        return self._checkpoint.path.with_name(f"{spec.name}.json")

    def _create_sampler(self, policies: dict[Role, Policy], first_seed: int) -> EpisodeSampler:
        agents: dict[Role, Scorable] = {
            role: generate_script(policy, Style(), self._task) for role, policy in policies.items()
        }
        workers = self._context.simulator.workers
        return EpisodeSampler(self._task, agents, first_seed, workers, ignore_progress)

    def create_policies(self, specs: Sequence[_RowSpec]) -> None:
        for spec in specs:
            if spec.name in self._episodes and self._get_path(spec).exists():
                self._policies[spec] = Policy.load(self._get_path(spec))
        missing = [spec for spec in specs if spec not in self._policies]
        jobs = [
            (self._task, p, self._originals[p.label], self._calibration[p.label], self._seed)
            for p in missing
        ]
        policies = self._context.simulator.workers.iterate_results(_create_row_policy, jobs)
        for spec, policy in zip(missing, policies, strict=True):
            self._policies[spec], self._episodes[spec.name] = policy, np.empty(0, EPISODE_DTYPE)
            policy.save(self._get_path(spec))
            self._save_progress()
            self._context.listener(Status("quantizing", len(self._policies) / len(specs)))

    def _check_row(self, spec: _RowSpec, schedule: SampleSchedule) -> CheckResult:
        """Run the test on the seeds that all rows share, with the episodes known so far."""
        original = _RowSpec(spec.label)
        policies: dict[Role, Policy] = {"file": self._policies[spec]}
        names: dict[Role, str] = {"file": spec.name, "random": "random", "neutral": "neutral"}
        criteria = AcceptanceCriteria(None, None, self._criteria.threshold, False, None, False)
        if spec != original:
            policies["reference"], names["reference"] = self._policies[original], original.name
            criteria = self._criteria
        sampler = self._create_sampler(policies, self.first_seed)
        sampler.episodes = {r: self._episodes[n] for r, n in names.items() if n in self._episodes}
        try:
            return sampler.run_test(criteria, schedule)
        finally:
            self._episodes |= {names[role]: records for role, records in sampler.episodes.items()}
            self._save_progress()

    def _confirm_row(self, spec: _RowSpec, episodes: int, attempt: int) -> CheckResult:
        """Being selected biases a row's score, so its file is checked on new seeds too."""
        is_solved = bool(self._checks[spec].solved)
        criteria = AcceptanceCriteria(None, None, self._criteria.threshold, is_solved)
        first_seed = seeds.get_check_seed(self._seed, 62 - attempt)
        sampler = self._create_sampler({"file": self._policies[spec]}, first_seed)
        error_rate = sequential_test.get_attempt_error_rate(attempt)
        return sampler.run_test(criteria, SampleSchedule(2 * episodes, error_rate=error_rate))

    def check_rows(self, specs: Sequence[_RowSpec], episodes: int) -> tuple[_RowSpec, Score] | None:
        """Check the rows from the smallest up. Return the selected one and its new score."""
        originals = [_RowSpec(label) for label in self._originals]
        rows = sorted(set(specs) - set(originals), key=lambda p: (self._policies[p].bytes, p.name))
        # Every row is another chance of a false pass, so they share one test's error rate.
        error_rate = sequential_test.get_attempt_error_rate(0) / len(rows)
        schedule = SampleSchedule(episodes, error_rate=error_rate)
        selected, attempts = None, itertools.count()
        for _, same_size in itertools.groupby(rows, lambda spec: self._policies[spec].bytes):
            for spec in (group := list(same_size)):
                self._context.listener(Status("checking the rows", len(self._checks) / len(specs)))
                self._checks[spec] = self._check_row(spec, schedule)
                if self._checks[spec].passed:
                    schedule = dataclasses.replace(schedule, max_steps=_LARGER_ROW_STEPS)
            for spec in sorted(group, key=lambda spec: -self._checks[spec].score.mean):
                if selected is None and self._checks[spec].passed:
                    confirmation = self._confirm_row(spec, episodes, next(attempts))
                    selected = (spec, confirmation.score) if confirmation.passed else None
                    check, unmet_criteria = self._checks[spec], confirmation.unmet_criteria
                    self._checks[spec] = dataclasses.replace(check, unmet_criteria=unmet_criteria)
        for spec in originals:
            count = max(len(self._episodes[spec.name]), episodes)
            schedule = SampleSchedule(count, count, has_screening=False)
            self._checks[spec] = self._check_row(spec, schedule)
        return selected

    def compute_baseline_scores(self) -> tuple[Score, Score]:
        samples = self._checks[_RowSpec(next(iter(self._originals)))].samples
        return samples.compute_score("random"), samples.compute_score("neutral")

    def write_row(self, spec: _RowSpec, file_score: Score | None) -> Row:
        """Save a row's policy, with `file_score` in place of the row's own if that is given."""
        check = self._checks[spec]
        score, drop = check.score, check.drop
        policy, observations = self._policies[spec], self._calibration[spec.label].observations
        policy = attach_score(policy, file_score or score, check.problems, Style(), self._task)
        policy.save(self._get_path(spec))
        return Row(
            policy=spec.label,
            bits=policy.bits,
            method=spec.method if spec.weight_format else "original",
            ablation=spec.ablation,
            bytes=policy.bytes,
            file_bytes=len(generate_source(policy, Style()).encode()),
            mean=score.mean,
            ci=score.ci,
            episodes=score.episodes,
            failures=score.failures,
            drop=drop.mean if drop else 0.0,
            drop_ci=drop.ci if drop else (0.0, 0.0),
            action_error=compute_action_error(policy, self._originals[spec.label], observations),
            verdict=_get_outcome(check),
            file=self._get_path(spec).name,
            drop_conclusion=drop.conclusion if drop else None,
        )


def _get_outcome(check: CheckResult) -> Outcome:
    if check.drop is None:
        return "reference"
    if check.passed:
        return "passes"
    if not check.is_refuted:
        return "too close"
    return "hopeless" if check.score.episodes <= SCREENING_EPISODES else "fails"


def _label_policies(policies: Sequence[Policy], task: Task) -> dict[str, Policy]:
    """Name the policies by family, numbered where one family comes twice."""
    loaded = [common.bind_to_task(policy, task) for policy in policies]
    families = [policy.family for policy in loaded]
    return {
        policy.family if families.count(policy.family) == 1 else f"{policy.family}{number}": policy
        for number, policy in enumerate(loaded, 1)
    }


@common.record_command
def compare(
    policies: common.PolicyLike | Sequence[common.PolicyLike],
    out: files.AnyPath | None = None,
    *,
    bits: Sequence[int | Format] = range(2, 9),
    methods: Sequence[Method] = ("nearest", "feedback"),
    ablations: bool = False,
    episodes: int = 60,
    max_drop: str | float | None = None,
    min_score: float | None = None,
    seed: int = 0,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: common.WorkerSpec = None,
    listener: Listener = ignore_progress,
) -> Comparison:
    """Quantize one or more policies of a task in several ways, and score each on the same seeds.

    Calling it again after an interruption continues where it stopped.

    Args:
        out: The directory for compare.json, .csv and .png, and for each row's policy.
        ablations: Add rows without K, with fewer eigenvalues and with fewer decimals.
        episodes: The least for each row that is not hopeless. Undecided rows get more.
    """
    is_sequence = isinstance(policies, Sequence) and not isinstance(policies, str)
    sources: Any = policies if is_sequence else [policies]
    loaded = [common.load_policy(source, "full.json") for source in sources]
    formats = list(dict.fromkeys(map(to_format, bits)))
    ensure(loaded and formats and methods, "A comparison needs a policy, a width and a method.")
    widths = {weight_format.bits for weight_format in formats}
    ensure(len(widths) == len(formats), "Give each width once.")
    check_range("episodes", episodes, 2, seeds.CHECK_BLOCK // 2)
    for method in methods:
        common.check_method(method, QUANTIZATION_METHODS)
        ensure(method != "auto", "Name the methods to compare: `auto` is not one of them.")
    tolerance = parse_max_drop(max_drop)
    first, task = common.open_policy(loaded[0], env, env_args)
    ensure(
        env or all(other.env == loaded[0].env for other in loaded[1:]),
        f"The policies are not all for {first.env}. Give --env to score them on one task.",
    )
    originals, threshold = _label_policies(loaded, task), common.get_threshold(task, min_score)
    ensure(
        not any(policy.table for policy in loaded),
        "A table is packed without loss, so it has no widths to compare. Use distill eval.",
    )
    ablation_format = min(formats, key=lambda weight_format: abs(weight_format.bits - 5))
    specs = []
    for label, policy in originals.items():
        specs.append(_RowSpec(label))
        specs += [_RowSpec(label, f, method) for f in formats for method in dict.fromkeys(methods)]
        if ablations:
            specs += _create_ablations(label, policy, ablation_format)
    key = compute_resume_key(originals, specs, seed)
    filename = f".progress-{key[:12]}.json"
    out = out or paths.choose_output_directory(task.env.id, "compare", checkpoint_glob=filename)
    directory = Path(out)
    checkpoint = Checkpoint(directory / filename, key, _Progress)
    with paths.lock_output_directory(directory):
        names = [*(f"{spec.name}.json" for spec in specs), "compare.csv", "compare.png"]
        outputs = [directory / name for name in ("compare.json", *names)]
        check_inputs_not_overwritten(outputs, *sources)
        if not checkpoint.path.exists():
            check_ownership(outputs)
            paths.check_file(outputs[0], force=force, other_paths=outputs)
            for outdated in directory.glob(f".progress-{'[0-9a-f]' * 12}.json"):
                outdated.unlink()
        with common.open_simulator(task, workers) as simulator:
            rng = seeds.create_generator(seed)
            context = RunContext(simulator, simulator.budget, rng, listener=listener)
            waiver: Role | None = "reference" if min_score is None else None
            criteria = AcceptanceCriteria(tolerance, None, threshold, threshold_waiver=waiver)
            table = _Table(context, originals, criteria, seed, checkpoint)
            table.create_policies(specs)
            selected, selected_score = table.check_rows(specs, episodes) or (None, None)
            rows = [table.write_row(s, selected_score if s == selected else None) for s in specs]
        comparison = Comparison(
            task.env.id,
            threshold,
            table.first_seed,
            rows,
            f"{selected.name}.json" if selected else None,
            selected_score,
            str(directory),
            current_command.get(),
            get_library_versions(),
            *table.compute_baseline_scores(),
        )
        comparison.write_files()
        checkpoint.path.unlink()
    return comparison
