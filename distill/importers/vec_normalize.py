"""Finding and reading VecNormalize statistics, and checking them against the agent's zip."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from distill import files
from distill.errors import DistillError, ensure, wrap_file_errors
from distill.importers import equivalence, mlp, zoo_config
from distill.importers.interface import ImportRequest
from distill.importers.safe_loading import restricted_pickle
from distill.importers.safe_loading.restricted_pickle import get_attributes, get_items, read_array
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import Policy, apply_layers
from distill.policy.spaces import Dict
from distill.simulation.task import Task

_UNCLIPPED = 1e29
# In standard deviations: the largest shift of an observation by later statistics of its run.
_MAX_DRIFT = 0.25


def _normalize_stem(path: Path) -> str:
    return re.sub(r"[^a-z0-9]", "", path.stem.lower())


def _find_statistics_file(request: ImportRequest) -> Path | None:
    labels = {
        path: re.sub("vecnorm(alize)?(stats)?", "", _normalize_stem(path))
        for directory in zoo_config.list_agent_directories(request)
        for path in sorted(directory.iterdir())
        if path.suffix.lower() == ".pkl" and "vecnorm" in _normalize_stem(path)
    }
    # CheckpointCallback writes model_100_steps.zip and model_vecnormalize_100_steps.pkl.
    matches = [path for path, label in labels.items() if label == _normalize_stem(request.path)]
    candidates = matches or list(labels)
    ensure(
        len(matches) == 1 or list(labels.values()) in ([], [""]),
        f"The statistics of {request.path} are ambiguous: {', '.join(map(str, candidates))}. "
        "Choose with --stats FILE, or pass --no-stats.",
    )
    return candidates[0] if candidates else None


def _describe_missing(agent: Path, evidence: str | None) -> str:
    return (
        f"{agent} was trained on normalized observations{f' ({evidence})' if evidence else ''}, "
        "and its statistics are missing. Give a vecnormalize.pkl with --stats FILE, or pass "
        "--no-stats if its observations were not normalized."
    )


def load_normalization(
    request: ImportRequest, is_expected: bool | None, evidence: str | None = None
) -> tuple[Normalize | None, Path | None]:
    """Return the agent's normalization and its file.

    `is_expected` is whether the agent's own files indicate statistics, and `evidence` is how.
    """
    option = request.options.stats
    if option is False or (option is None and is_expected is False):
        return None, None
    path = Path(option) if option else _find_statistics_file(request)
    ensure(path or not is_expected, _describe_missing(request.path, evidence))
    with wrap_file_errors(path):
        return (_read_normalization(path, request.task) if path else None), path


def _read_attributes(path: Path) -> dict:
    saved = get_attributes(restricted_pickle.load_pickle(io.BytesIO(files.read_bytes(path)), path))
    ensure("norm_obs" in saved and "clip_obs" in saved, f"{path} is not a VecNormalize file.")
    return saved


def _get_sample_count(saved: dict) -> float:
    """Return the number of observations from which the statistics were computed."""
    moments = saved["obs_rms"]
    if not get_attributes(moments):
        moments = next(iter(get_items(moments).values()))
    return float(read_array(moments, "count"))


def _read_normalization(path: Path, task: Task) -> Normalize | None:
    saved, space = _read_attributes(path), task.observation_space
    if not saved["norm_obs"]:
        return None
    epsilon, clip = (float(restricted_pickle.to_array(saved[k])) for k in ("epsilon", "clip_obs"))
    parts = [(saved["obs_rms"], space.size)]
    if isinstance(space, Dict) and not get_attributes(saved["obs_rms"]):
        by_key = get_items(saved["obs_rms"])
        ensure(set(by_key) <= set(space.keys), f"{path} has keys that {task.env} lacks.")
        parts = [(by_key.get(k), p.size) for k, p in zip(space.keys, space.parts, strict=True)]
    columns = []
    for moments, size in parts:
        if moments is None:
            columns += [(0.0, 1.0, _UNCLIPPED)] * size
            continue
        mean, variance = (read_array(moments, key).ravel() for key in ("mean", "var"))
        cause = f"it has statistics for {len(mean)} inputs, not {size}"
        mlp.check_task_match(len(mean) == size, cause, task, path)
        scale = 1 / np.sqrt(variance + epsilon)
        columns += zip(mean, scale, [min(clip, _UNCLIPPED)] * size, strict=True)
    means, scales, clips = np.array(columns).T
    ensure(np.isfinite(columns).all(), f"{path} contains statistics that are not finite.")
    return mlp.create_normalize(means, scales, (clips if np.ptp(clips) else clips[:1]).tolist())


def _flatten_observations(saved: Any, task: Task) -> np.ndarray | None:
    """Return pickled observations as (environments, inputs), unless they need one-hot encoding."""
    space = task.observation_space
    if saved is None:
        return None
    parts = [saved]
    if isinstance(saved, dict) or saved.name == "OrderedDict":
        by_key = get_items(saved)
        if not isinstance(space, Dict) or set(by_key) != set(space.keys):
            return None
        parts = [by_key[key] for key in space.keys]
    if any(getattr(part, "name", "") not in ("_reconstruct", "_frombuffer") for part in parts):
        return None
    arrays = map(restricted_pickle.to_array, parts)
    rows = np.hstack([array.reshape(len(array), -1) for array in arrays])
    return rows if rows.shape[1] == space.size else None


class TrainingRecord:
    """The state of training when the zip was saved.

    Attributes:
        last: `_last_obs`, the last input of the network.
        original: `_last_original_obs`. With VecNormalize, an off-policy algorithm stores the raw
            form of `last` here, and the others store their first observation. Without it, an
            off-policy algorithm stores the observation before `last`, and the others None.
        is_normalized: Whether observations were normalized, or None if the zip does not show it.
        is_finished: Whether `learn` had ended. A callback saves before `last` is updated.
    """

    def __init__(self, data: dict[str, Any], algorithm: str, request: ImportRequest) -> None:
        self.request, self.algorithm = request, algorithm
        self.is_off_policy = algorithm not in ("common", "ars")
        self.step_count = int(data.get("num_timesteps", 0))
        self.is_finished = data.get("_current_progress_remaining", 1) <= 0
        last, original = data.get("_last_obs"), data.get("_last_original_obs")
        self.last = _flatten_observations(last, request.task)
        self.original = _flatten_observations(original, request.task)
        is_untrained = last is None and original is None
        # The two are equal if only rewards were normalized.
        is_equal = self.last is not None and np.array_equal(self.last, self.original)  # type: ignore[arg-type]
        is_unknown = self.is_off_policy or is_untrained or is_equal
        self.is_normalized = None if is_unknown else original is not None

    def check_statistics(self, normalize: Normalize, path: Path, *, is_same_run: bool) -> None:
        """Reject statistics that contradict the zip. `is_same_run` allows for any later drift."""
        fields = _read_attributes(path)
        sample_count = _get_sample_count(fields)
        raw = self.original
        if not self.is_off_policy:
            raw = _flatten_observations(fields.get("old_obs"), self.request.task)
        error, env_count = None, 1
        if self.last is not None and raw is not None:
            error, env_count = np.inf, len(self.last)
            if raw.shape == self.last.shape:
                differences = abs(apply_layers([normalize], raw) - self.last)
                error = (differences / (1 + abs(self.last))).max()
        # The number of observations that updated the statistics after the zip's last step.
        extra_count = sample_count - self.step_count
        is_updating = fields.get("training", True)
        if error is not None and error <= 1e-3:
            return
        if self.is_off_policy and error is not None:
            drift = np.sqrt(max(extra_count + env_count, 0) / max(sample_count, 1))
            is_later = is_same_run and extra_count > env_count + 1
            is_consistent = is_later or error <= min(drift, _MAX_DRIFT)
        elif extra_count < -env_count:
            is_consistent = False
        else:
            is_simultaneous = self.is_finished and is_updating and extra_count <= env_count + 0.5
            is_consistent = error is None or self.algorithm == "ars" or not is_simultaneous
        ensure(
            is_consistent,
            f"The statistics in {path} ({sample_count:,.0f} observations) are from another run "
            f"than {self.request.path} ({self.step_count:,} steps): they do not match its saved "
            "state. Choose with --stats FILE, or pass --no-stats.",
        )

    def check_unnormalized(self, policy: Policy) -> None:
        """Reject an off-policy agent whose last input cannot be a raw observation of the task."""
        last, original, task = self.last, self.original, self.request.task
        is_image = len(getattr(task.observation_space, "shape", ())) > 2  # it may be transposed
        if not self.is_off_policy or last is None or original is None or is_image:
            return
        visited = np.vstack([equivalence.sample_observations(policy, task, 4), original])
        low, high = visited.min(axis=0), visited.max(axis=0)
        is_outlier = (np.maximum(low - last, last - high) > 2 * (high - low)) & (high > low)
        evidence = f"its last input is far outside the observations of {task.env}"
        # A rare event, such as a contact force, can put a few elements far outside their range.
        if is_outlier.mean() >= 0.25:
            raise DistillError(_describe_missing(self.request.path, evidence))
