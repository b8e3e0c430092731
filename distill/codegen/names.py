"""The names that an emitted function cannot have, for each language."""

import ast
import builtins
import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# A module that exports `then` cannot be imported with `await import(...)`.
_JAVASCRIPT_NAMES = """arguments await break case catch class const continue debugger default delete
    do else enum eval export extends false finally for function if implements import in instanceof
    interface let new null package private protected public return static super switch this throw
    true try typeof undefined var void while with yield Array BigInt Infinity Math NaN Number
    TypeError then"""
# Every board defines its own upper-case macros, and C reserves the other patterns.
_C_PATTERN = r"[^a-z]*|_.*|.*_t|(PRI|SCN)[a-zX].*|pgm_.*|.*_vect(_num)?"


@dataclass(frozen=True)
class NameRules:
    """`count_definitions(source, name)` exceeds 1 if the file also uses `name` for another symbol.

    The default suits templates that prefix their other symbols with the name.
    """

    is_reserved: Callable[[str], bool]
    description: str = "keywords and built-in names"
    count_definitions: Callable[[str, str], int] = lambda source, name: 1


@cache
def _load_c_names() -> frozenset[str]:
    text = Path(__file__).with_name("reserved_c_names.txt").read_text("utf-8")
    return frozenset(re.sub("#.*", "", text).split())


def _is_reserved_in_c(name: str) -> bool:
    # Each math function has a variant for each floating-point type.
    generic_name = re.sub(r"(f|l|f\d+x?)(_r)?$", r"\2", name)
    entries = {name, f"{name}*", f"{generic_name}*"}
    return bool(re.fullmatch(_C_PATTERN, name) or entries & _load_c_names())


def _is_reserved_in_python(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name) or name.startswith("__")


def _count_bindings(scope: ast.AST, name: str) -> int:
    """Count the bindings of `name` in a Python scope, and in functions that also call it."""
    count = 0
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.Name(id=bound, ctx=ast.Store()) | ast.arg(arg=bound):
                count += bound == name
            case ast.alias():
                count += (node.asname or node.name.partition(".")[0]) == name
            case ast.FunctionDef():
                calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
                is_caller = any(getattr(function, "id", None) == name for function in calls)
                count += (node.name == name) + (_count_bindings(node, name) if is_caller else 0)
            case ast.comprehension():
                pass  # its variables have their own scope
            case _:
                count += _count_bindings(node, name)
    return count


def _count_python_definitions(source: str, name: str) -> int:
    try:
        return 1 if name == "policy" else _count_bindings(ast.parse(source), name)
    except SyntaxError:  # from a user's template; running the file reports it
        return 1


def _count_javascript_definitions(source: str, name: str) -> int:
    return len(re.findall(rf"^(?:export )?(?:function|const|let) {name}\b", source, re.MULTILINE))


C = NameRules(_is_reserved_in_c, "keywords, library names, and upper-case names for macros")
PYTHON = NameRules(_is_reserved_in_python, count_definitions=_count_python_definitions)
JAVASCRIPT = NameRules(
    lambda name: name in _JAVASCRIPT_NAMES.split(), count_definitions=_count_javascript_definitions
)
