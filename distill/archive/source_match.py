"""Comparison of a stored policy.py with generated code, without executing it."""

import ast
import warnings
from pathlib import Path

from distill.api.emit import generate_source
from distill.codegen.render import Style
from distill.errors import DistillError
from distill.policy.policy import Policy

# Each subdirectory has the numpy templates of the releases up to the one that it is named for.
_RELEASE_TEMPLATES = Path(__file__).with_name("templates")
_MAX_COMMENT_BYTES = 2**16


def _dump_code(source: bytes) -> list[str] | None:
    """Return the syntax trees of the statements after the docstring, or None for invalid code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        statements = module.body if ast.get_docstring(module) is None else module.body[1:]
        return list(map(ast.dump, statements))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def regenerate_source(policy: Policy, stored_source: bytes) -> bytes | None:
    """Return the source that some release emits for `policy`, if `stored_source` has its code.

    Comments, formatting and the module's docstring may differ.
    """
    # A shebang line is a comment to Python, but names the program that executes the file.
    if stored_source.startswith(b"#!"):
        return None
    for templates in (None, *sorted(_RELEASE_TEMPLATES.glob("*/"), reverse=True)):
        try:
            source = generate_source(policy, Style(templates=templates)).encode()
        except DistillError:
            if templates is None:
                raise
            continue  # The policy has a layer or a space that this release did not support.
        # A syntax tree takes far more memory than its source, so bound the size before parsing.
        is_parsable = len(stored_source) <= 2 * len(source) + _MAX_COMMENT_BYTES
        if stored_source == source or (
            is_parsable and _dump_code(stored_source) == _dump_code(source) is not None
        ):
            return source
    return None
