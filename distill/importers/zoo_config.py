"""The RL Baselines3 Zoo's directory layouts, and the settings in its YAML files."""

import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from distill import files
from distill.errors import ensure, wrap_file_errors
from distill.importers.interface import ImportRequest

# Class names of wrappers that change neither the observation nor the effect of an action.
_TRANSPARENT_WRAPPERS = re.compile(
    r"(Vec)?Monitor|TimeLimit|Record(Video|EpisodeStatistics)|\w+OnSuccessWrapper|ClipAction|"
    r"FlattenObservation|\w*Reward(Shaping|Scaling)?(Wrapper)?"
)
_GENERIC_AGENT_NAME = re.compile(r"best_model|rl_model_\d+_steps")
_VERSION_SUFFIX = re.compile(r"-v\d+$")
_NULLS = ("", "~", "null", "none")


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and dicts, regardless of tags."""


# A class is dumped as an empty scalar whose tag contains its name.
_Loader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda loader, name, node: name)


def list_agent_directories(request: ImportRequest) -> list[Path]:
    """Return the subdirectories named after the agent or its task, then the agent's directory."""
    agent = request.path
    env_name = str(request.task.env.id).rpartition(":")[2].replace("/", "-").lower()
    directories = sorted(path for path in agent.parent.iterdir() if path.is_dir())
    versioned = [path for path in directories if _VERSION_SUFFIX.search(path.name)]
    base_name = _VERSION_SUFFIX.sub("", env_name)
    matches = (
        [path for path in directories if path.name.lower() == agent.stem.lower()]
        + [path for path in directories if path.name.lower() == env_name]
    ) or [path for path in versioned if _VERSION_SUFFIX.sub("", path.name.lower()) == base_name]
    if not matches and _GENERIC_AGENT_NAME.fullmatch(agent.stem):
        matches = versioned
    return [*dict.fromkeys(matches), agent.parent]


def _find_file(directory: Path, name: str) -> Path | None:
    return next((path for path in directory.iterdir() if path.name.lower() == name), None)


def find_config(request: ImportRequest) -> Path | None:
    *nested, adjacent = (_find_file(path, "config.yml") for path in list_agent_directories(request))
    paths = [path for path in nested if path]
    ensure(
        len(paths) <= 1 or paths[0].parent.name.lower() == request.path.stem.lower(),
        f"Several configurations could belong to {request.path}: {', '.join(map(str, paths))}. "
        "Move the agent and its own files to a separate directory.",
    )
    return paths[0] if paths else adjacent


def _read_mapping(path: Path) -> dict[str, Any]:
    with wrap_file_errors(path, "a YAML mapping"):
        return _to_mapping(yaml.load(files.read_bytes(path), _Loader))


def _to_mapping(value: Any) -> dict[str, Any]:
    """Convert a YAML mapping, a null, or an OrderedDict, which is dumped as [[[key, value]]]."""
    if not value or (isinstance(value, str) and value.lower() in _NULLS):
        return {}
    return dict(value[0] if isinstance(value, list) else value)


def check_config(request: ImportRequest) -> bool | None:
    """Reject an agent whose configuration specifies another environment than the task.

    Return whether the agent's observations were normalized, or None if that is not specified.
    """
    if not (path := find_config(request)):
        return None
    config = _read_mapping(path)
    _check_wrappers(config, request.path, path)
    _check_env_kwargs(config.get("env_kwargs"), path, request)
    if source := _find_file(path.parent, "args.yml"):
        _check_env_kwargs(_read_mapping(source).get("env_kwargs"), source, request)
    if source := _find_file(path.parent, "env_kwargs.yml"):
        _check_env_kwargs(_read_mapping(source), source, request)
    setting = config.get("normalize")
    if isinstance(setting, dict):
        setting = f"norm_obs={setting.get('norm_obs', 'true')}"
    if not isinstance(setting, str) or setting.lower() in (*_NULLS, "false", "no", "off"):
        return None
    return not re.search(r"norm_obs\W+(false|no|off)", setting.lower())


def _check_wrappers(config: dict[str, Any], agent: Path, path: Path) -> None:
    ensure(
        str(config.get("frame_stack", "1")).lower() in ("1", *_NULLS),
        f"{agent} was trained on stacked frames (frame_stack in {path}), and a distill policy "
        "takes one observation.",
    )
    for key in ("env_wrapper", "vec_env_wrapper"):
        entries = config.get(key, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            for wrapper in entry if isinstance(entry, dict) else [entry]:
                class_name = str(wrapper).rpartition(".")[2]
                ensure(
                    str(wrapper).lower() in _NULLS or _TRANSPARENT_WRAPPERS.fullmatch(class_name),
                    f"{agent} was trained with {class_name} ({key} in {path}), "
                    "which may change the observation or the action.",
                )


def _check_env_kwargs(kwargs: Any, source: Path, request: ImportRequest) -> None:
    """Require each training argument to be the task's default, or to be set by the user."""
    agent, task = request.path, request.task
    if task.env.id is None:  # a factory sets its own arguments
        return
    if isinstance(kwargs, str) and kwargs.lower() not in _NULLS:  # a Python expression
        kwargs = dict(re.findall(r"(\w+)['\"]?\s*[=:]\s*([^,)}]*)", kwargs))
    with wrap_file_errors(source, "a YAML mapping with a mapping as its env_kwargs"):
        kwargs = _to_mapping(kwargs)
    defaults = getattr(task.source, "kwargs", {})
    missing = [
        f"--env-arg {shlex.quote(f'{key}={_format_value(value)}')}"
        for key, value in kwargs.items()
        if key not in (*task.env.args, "render_mode")
        and str(defaults.get(key)).lower() != _format_value(value).lower()
    ]
    ensure(
        not missing,
        f"{agent} was trained with environment arguments (env_kwargs in {source}) that "
        f"{task.env} was not given. Pass {' '.join(missing):.500}.",
    )


def _format_value(value: Any, depth: int = 0) -> str:
    """Write a BaseLoader value in flow style. `depth` bounds the expansion of YAML aliases."""
    if isinstance(value, str):
        return value
    if depth > 2:
        return "..."
    if isinstance(value, list):
        return f"[{','.join(_format_value(item, depth + 1) for item in value[:50])}]"
    items = list(value.items())[:50]
    return f"{{{','.join(f'"{key}":{_format_value(item, depth + 1)}' for key, item in items)}}}"
