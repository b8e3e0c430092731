"""Environment arguments as JSON that keeps their types and omits secrets and absolute paths.

A value is stored in one of three forms:

    -5.0                                      JSON that reads back as the same value
    {"$python": "(2, 0)"}                     any other literal
    {"$withheld": "...", "type": "str"}       a redacted value, which the user must give again
"""

import ast
import json
import math
import re
import zlib
from typing import Any

from distill.errors import DistillError
from distill.redaction import redact_argument

_NAMED_CONSTANTS = {
    "inf": math.inf,
    "infinity": math.inf,
    "nan": math.nan,
    "true": True,
    "false": False,
    "null": None,
}


def format_literal(value: Any) -> str:
    """Return ASCII Python source for `value`. Raise TypeError if its exact type has no literal."""
    value_type = type(value)
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'
    if value_type is dict:
        pairs = (f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if value_type is list:
        return f"[{', '.join(map(format_literal, value))}]"
    if value_type is tuple:
        return f"({', '.join(map(format_literal, value))}{',' * (len(value) == 1)})"
    if value_type in (set, frozenset):
        source = f"{{{', '.join(sorted(map(format_literal, value)))}}}" if value else "set()"
        return source if value_type is set else f"frozenset({source})"
    if value_type is str and not {'"', "'"} & set(value):
        return ascii(value).replace("'", '"')
    if value is None or value_type in (str, bytes, int, bool, complex):
        return ascii(value)
    raise TypeError(f"{value_type.__name__} has no literal")


class _ConstantFolder(ast.NodeTransformer):
    """Replaces the names and calls that `ast.literal_eval` rejects with their constant values."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = node.id.lower()
        return ast.Constant(_NAMED_CONSTANTS[name]) if name in _NAMED_CONSTANTS else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("float" | "frozenset" as name), [argument], []):
                convert: Any = float if name == "float" else frozenset
                return ast.Constant(convert(ast.literal_eval(self.visit(argument))))
        return node


def parse_literal(source: str) -> Any:
    """Return the value of a Python literal without running code. Raise ValueError if invalid."""
    try:
        return ast.literal_eval(_ConstantFolder().visit(ast.parse(source.strip(), mode="eval")))
    except (SyntaxError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from error


def parse_argument(text: str) -> Any:
    """Return the value of an `--env-arg`: JSON, a Python literal, or else the text itself."""
    for parse in (json.loads, parse_literal):
        try:
            return parse(text)
        except ValueError, RecursionError:
            continue
    return text


def is_withheld(stored: Any) -> bool:
    return isinstance(stored, dict) and "$withheld" in stored


def _is_tagged(stored: Any) -> bool:
    return isinstance(stored, dict) and "$python" in stored


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_json, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str | int)


def encode_value(name: str, value: Any) -> Any:
    """Return `value` as JSON with its types, and nothing redacted."""
    try:
        source = format_literal(value)
        value = parse_literal(source)
    except (TypeError, ValueError, RecursionError) as error:
        raise DistillError(
            f"The environment argument {name!r} cannot be stored in a policy: {error}. Give a "
            "Python literal, or set the argument inside a factory."
        ) from error
    is_unambiguous = _is_json(value) and not is_withheld(value) and not _is_tagged(value)
    return value if is_unambiguous else {"$python": source}


def decode_value(name: str, stored: Any) -> Any:
    """Return the value of a stored argument that is not withheld."""
    if not _is_tagged(stored):
        return stored
    try:
        return parse_literal(str(stored["$python"]))
    except ValueError as error:
        raise DistillError(f"The environment argument {name!r} is not a literal.") from error


def encode_public_value(name: str, value: Any) -> Any:
    """As `encode_value`, but return a marker if `value` holds a secret or an absolute path."""
    stored = encode_value(name, value)
    source = format_literal(value)
    redacted = redact_argument(name, source)
    if redacted == source:
        return stored
    marker = {"$withheld": redacted.strip("'"), "type": type(value).__name__}
    without_secrets = redact_argument(name, source, keep_paths=True)
    if without_secrets != redacted:
        # Paths identify the task, and secrets do not. A 16-bit checksum cannot reveal a path.
        marker["checksum"] = f"{zlib.crc32(without_secrets.encode()) & 0xFFFF:04x}"
    return marker


def get_variable_name(name: str) -> str:
    """Return the environment variable that supplies the withheld argument `name`."""
    return f"DISTILL_ARG_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}"
