"""The Jinja filters that format values as source code."""

import json
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from distill.codegen.footprint import count_flash_bytes, count_stack_bytes
from distill.policy.arguments import decode_value, format_literal, get_variable_name, is_withheld
from distill.policy.provenance import OBS_KEY, Environment

_LINE_WIDTH = 100


def format_number(value: Any) -> str:
    """Return the shortest literal that reads back as the same number. A string is unchanged."""
    return value if isinstance(value, str) else repr(getattr(value, "item", lambda: value)())


def format_c_float(value: Any) -> str:
    if isinstance(value, str):
        return value
    rounded = np.float32(np.clip(value, -3.4e38, 3.4e38))
    return f"{rounded if abs(rounded) >= np.finfo(np.float32).tiny else 0.0!s}f"


def format_list(items: Iterable[Any], before: str, after: str, indent: int = 4) -> str:
    """Return `items` between `before` and `after`, on one line if they fit."""
    text = ", ".join(map(format_number, items))
    if len(before + text + after) > _LINE_WIDTH:
        width = _LINE_WIDTH - indent
        lines = textwrap.wrap(f"{text},", width, break_long_words=False, break_on_hyphens=False)
        text = "".join(f"\n{' ' * indent}{line}" for line in lines) + "\n"
    return before + text + after


def format_python_literal(value: Any) -> str:
    """Return a template's value as source code, with tuples as lists, which JavaScript also has."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_python_literal, value))}]"
    return format_literal(value)


def format_demo_arguments(env: Environment) -> str:
    """Return the source of `env`'s keyword arguments. Withheld ones come from `read_argument`."""

    def format_value(name: str, stored: Any) -> str:
        if not is_withheld(stored):
            return format_literal(decode_value(name, stored))
        source = f'read_argument("{get_variable_name(name)}")'
        return source if stored.get("type") == "str" else f"ast.literal_eval({source})"

    args = {name: stored for name, stored in env.args.items() if name != OBS_KEY}
    pairs = (f"{format_literal(name)}: {format_value(name, item)}" for name, item in args.items())
    return f"{{{', '.join(pairs)}}}"


def format_demo_observation(env: Environment) -> str:
    """Return the source of the part of the environment's `obs` that the policy takes."""
    key = decode_value(OBS_KEY, env.args.get(OBS_KEY))
    return "obs" if key is None else f"obs[{format_literal(key)}]"


FILTERS: dict[str, Callable[..., Any]] = {
    "number": format_number,
    "c_float": format_c_float,
    "listing": format_list,
    "py": format_python_literal,
    "demo_arguments": format_demo_arguments,
    "demo_observation": format_demo_observation,
    "has_withheld": lambda env: any(map(is_withheld, env.args.values())),
    "json": json.dumps,
    "bounds": lambda side, infinity: [infinity if bound is None else bound for bound in side],
    "plus": lambda term: f" {'-' if term < 0 else '+'} {abs(term)}" if term else "",
    "wrapped": lambda text, pattern: pattern % text,
    "count_flash_bytes": count_flash_bytes,
    "count_stack_bytes": count_stack_bytes,
}
