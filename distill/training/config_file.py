"""Configuration files in TOML: a user's own, or the preset that ships for a known task."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from distill import files
from distill.errors import DistillError, ensure
from distill.policy.spaces import Box
from distill.simulation.task import Task
from distill.training.config import PPOConfig, TrainingConfig

# A TOML file, its contents, "none" for the defaults, or None for the task's preset if it has one.
ConfigLike = files.AnyPath | Mapping[str, Any] | None
PRESET_DIRECTORY = Path(__file__).with_name("presets")
_MAX_CONFIG_BYTES = 2**20
_DERIVED_KEYS = ("description", "given_wide_keys")
# These tables override some keys of another, so they have no defaults of their own.
_OVERRIDE_TABLES = {"ppo_finetuning": PPOConfig()}


def _list_task_defaults(task: Task) -> list[tuple[str, dict[str, Any]]]:
    """Return the defaults, by table, that depend on the actions and on the kind of simulator."""
    defaults: list[tuple[str, dict[str, Any]]] = []
    if isinstance(task.action_space, Box):
        ppo = {"ent_coef": 0.0, "max_gamma": 0.99, "gae_lambda": 0.95, "learning_rate": 0.004}
        defaults.append(("wide_ppo", ppo))
    if task.env.envpool_id:
        # Creating an environment takes as long as several episodes, and evolution creates many.
        strategy = {"probe_fraction": 0.0, "min_evolution_episodes_per_parameter": 10**6}
        defaults.append(("strategy", strategy))
    elif task.vector_traits:
        # Steps cost far less than updates.
        batches = {"num_envs": 256, "num_steps": 32, "minibatch_size": 2048, "update_epochs": 2}
        rates = {"learning_rate": 0.008, "log_std_learning_rate": 0.004}
        defaults += [("wide_ppo", batches | rates), ("strategy", {"prefers_sac": False})]
    return defaults


def _list_keys(table: Mapping[str, Any], prefix: str = "") -> list[str]:
    return [
        name
        for key, value in table.items()
        for name in (_list_keys(value, f"{key}.") if isinstance(value, dict) else [prefix + key])
    ]


def _explain_unknown_key(name: str) -> str:
    known_names, key = _list_keys(msgspec.to_builtins(TrainingConfig())), name.rpartition(".")[2]
    matches = [known for known in known_names if known.rpartition(".")[2] == key]
    matches = matches or difflib.get_close_matches(name, known_names, n=1)
    hint = f"Did you mean {' or '.join(matches)}?" if matches else "docs/configuration.md has all."
    return f"there is no setting {name!r}. {hint}"


def _normalize_table(table: Any, defaults: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `table` with lower-case keys, and with a list where it has one value for a list."""
    ensure(isinstance(table, Mapping), f"{prefix[:-1]} must be a table, such as [{prefix[:-1]}].")
    result: dict[str, Any] = {}
    for raw_key, value in table.items():
        key = str(raw_key).lower().replace("-", "_")
        ensure(key in defaults and key not in _DERIVED_KEYS, _explain_unknown_key(prefix + key))
        ensure(key not in result, f"{prefix + key} is given twice.")
        default = msgspec.to_builtins(_OVERRIDE_TABLES.get(key, defaults[key]))
        if isinstance(default, dict):
            value = _normalize_table(value, default, f"{prefix}{key}.")
        elif isinstance(default, list | tuple) and not isinstance(value, list | tuple):
            value = [value]
        result[key] = value
    return result


def _create_config(
    task: Task, document: Mapping[str, Any], description: str | None
) -> TrainingConfig:
    merged = msgspec.to_builtins(TrainingConfig(description=description))
    settings = _normalize_table(document, merged)
    settings["wide_ppo"] = settings.get("ppo", {}) | settings.get("wide_ppo", {})
    settings["given_wide_keys"] = list(settings["wide_ppo"])
    for key, value in (*_list_task_defaults(task), *settings.items()):
        merged[key] = merged[key] | value if isinstance(value, dict) else value
    # A whole number may be written as a float, as in 1e6.
    return msgspec.convert(merged, TrainingConfig, strict=False)


def _read_toml(path: files.AnyPath) -> dict[str, Any]:
    content = files.read_bytes(path)
    ensure(len(content) <= _MAX_CONFIG_BYTES, f"{path} is larger than the limit of 1 MB.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise DistillError(f"{path} is not TOML in UTF-8: {error}.") from error


def _explain_preset_mismatch(task: Task, name: str) -> str | None:
    is_builtin = str(getattr(task.source, "entry_point", "")).startswith("gymnasium.envs.")
    if task.env.id != name or not is_builtin:
        return f"{task.env.id} is defined by EnvPool or your own module, or imported by one"
    changes = ", ".join(task.changed_args)
    return f"the task differs from the registered one in {changes}" if changes else None


def _find_preset(task: Task) -> tuple[Mapping[str, Any], str | None]:
    """Return the settings of the preset that applies, and what the output says of it."""
    name = (task.env.id or "").rpartition(":")[2]
    path = next((path for path in PRESET_DIRECTORY.iterdir() if path.stem == name), None)
    if path is None:
        return {}, None
    if reason := _explain_preset_mismatch(task, name):
        return (
            {},
            f"The {name} preset does not apply, because {reason}. Using the default settings.",
        )
    return _read_toml(path), f"Using the {name} preset."


def load_config(task: Task, source: ConfigLike = None) -> TrainingConfig:
    """Return the defaults with the settings of `source`, which replaces the task's preset."""
    if source is None:
        return _create_config(task, *_find_preset(task))
    if isinstance(source, str) and source.lower() == "none":
        return _create_config(task, {}, None)
    name = "config" if isinstance(source, Mapping) else Path(source).name
    document = source if isinstance(source, Mapping) else _read_toml(source)
    try:
        return _create_config(task, document, f"Using the settings in {name}.")
    except (msgspec.ValidationError, DistillError) as error:
        cause = str(error).replace("`$.", "`")
        raise DistillError(f"In {name}: {cause}{'' if cause[-1] in '.?' else '.'}") from error
