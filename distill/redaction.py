"""Removal of secrets and absolute paths from text that is written to publishable files."""

import ast
import contextlib
import re
import shlex
from pathlib import PureWindowsPath

WITHHELD = "<withheld>"

# These patterns match a name in snake_case.
_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|passcode|credential|authorization|webhook|secret(?!ion|ary)"
    r"|(api|access|auth|private|licen[cs]e)_?(key|token)|(^|_)(o?auth|pwd|cookie|creds)$"
)
# These names also have ordinary uses, so only a string or a long integer counts as a secret.
_AMBIGUOUS_NAME = re.compile(r"(token|(^|_)(key|pass|pw|pin|jwt|bearer|sig|signature))(_?\d+)?$")
_LOOKUP_KEY_NAME = re.compile(r"(obs|observation|state|action|reward|goal|info|image|sort)_key$")
_SECRET_TEXT = re.compile(
    r"(?<=://)[^\s/?#]+(?=@)|(?<=://)[^\s/:@]*:(?!\d+/)[^\s@]+(?=@)"  # a URL's user information
    r"|(?<=\bBearer )[\w.~+/=-]+|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*)"
    r"|\b(?:sk-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|AKIA|AIza|eyJ)[\w.-]{16,}"
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(?:["']?\s*=\s*|["']\s*:\s*|: )|--([\w-]+) +""")
_ASSIGNED_VALUE = re.compile(rf"""{WITHHELD}|"[^"]*"|'[^']*'|(?:Basic |Bearer )?[^\s&;]+""")
_PATH_ROOT = r"(?:file:/+|/(?=[\w.])|~\w*[/\\]|[A-Za-z]:(?:\\|/(?!/))|\\\\(?=\w))"
_STANDALONE_PATH = re.compile(rf"(?:{_PATH_ROOT}|//\w).*")
_EMBEDDED_PATH = re.compile(
    rf"""(?:(?<![^\s=:,;'"(\[@]){_PATH_ROOT}|(?<=://)/)"""
    r"""(?:[^\s'",;)\]]| (?=[^\s/'":=]+[/\\]))*"""
)
_STRING_OR_OBJECT_REPR = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|<+[^<>]*>+""")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)


def is_secret(name: str, value_source: str) -> bool:
    """Return whether `name` marks the value whose source text is `value_source` as a secret."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name).lower()
    if value_source.lower() in ("", "''", '""', "none", "null", "true", "false"):
        return False
    if _SECRET_NAME.search(name):
        return True
    if not _AMBIGUOUS_NAME.search(name) or _LOOKUP_KEY_NAME.search(name):
        return False
    is_numeric = re.fullmatch(r"[-\d\s.,()\[\]]+", value_source)
    return not is_numeric or bool(re.fullmatch(r"\d{4,}", value_source))


def _redact_secrets(text: str) -> str:
    position = 0
    while assignment := _ASSIGNMENT.search(text, position):
        position = assignment.end()
        value = _ASSIGNED_VALUE.match(text, position)
        if value and is_secret(assignment[1] or assignment[2], value[0]):
            text = text[:position] + WITHHELD + text[value.end() :]
    return _SECRET_TEXT.sub(WITHHELD, text)


def _remove_directories(match: re.Match[str]) -> str:
    path = PureWindowsPath(match[0])  # accepts both separators
    is_file = path.suffix and path.parent.name.lower() not in ("home", "users")
    return f".../{path.name}" if is_file else "..."


def redact_text(text: str, *, keep_paths: bool = False) -> str:
    """Replace secrets with `WITHHELD`, and absolute paths with `.../` and their file name."""
    text = _redact_secrets(text)
    if keep_paths:
        return text
    if path := _STANDALONE_PATH.fullmatch(text):
        return _remove_directories(path)
    return _EMBEDDED_PATH.sub(_remove_directories, text)


def _redact_expression(source: str, *, keep_paths: bool = False) -> str:
    """Redact the strings and named values of a Python expression, without evaluating it."""
    tree = ast.parse(source.strip(), mode="eval")
    original = ast.unparse(tree)

    def redact_named_value(name: object, value: ast.expr) -> ast.expr:
        is_withheld = isinstance(name, str) and is_secret(name, ast.unparse(value))
        return ast.Constant(WITHHELD) if is_withheld else value

    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg=name):
                node.value = redact_named_value(name, node.value)
            case ast.Dict(keys=keys):
                names = [getattr(key, "value", None) for key in keys]
                node.values = list(map(redact_named_value, names, node.values, strict=True))
            case (
                ast.Tuple(elts=[ast.Constant(name), value])
                | ast.List(elts=[ast.Constant(name), value])
            ) if _SECRET_NAME.search(str(name).lower().replace("-", "_")):
                node.elts[1] = redact_named_value(name, value)
            case ast.Constant(str(text)):
                is_command = text.startswith(("distill ", "distill.")) and not keep_paths
                redacted = redact_command(text) if is_command else text
                node.value = redact_text(redacted, keep_paths=keep_paths)
            case ast.Constant(bytes(content)):
                text = redact_text(content.decode("latin-1"), keep_paths=keep_paths)
                node.value = text.encode("latin-1")
    return source if (result := ast.unparse(tree)) == original else result


def redact_argument(name: str, value_source: str, *, keep_paths: bool = False) -> str:
    """Redact the value of `name=value_source`, which is a Python or JSON literal, or text."""
    if is_secret(name, value_source):
        return WITHHELD
    if re.match(r"""\s*(b?["']|[(\[{]|frozenset\()""", value_source):
        with contextlib.suppress(*_PARSE_ERRORS):
            return _redact_expression(value_source, keep_paths=keep_paths)
    return redact_text(value_source, keep_paths=keep_paths)


def _redact_token(previous_token: str, token: str) -> str:
    if re.fullmatch(r"--[\w-]+", previous_token) and is_secret(previous_token, token):
        return WITHHELD
    if token.startswith(("distill ", "distill.")) and re.search(r"[ (]", token):
        return redact_command(token)
    if option := re.fullmatch(r"(?s)(--[\w-]+)=(.*)", token):
        return f"{option[1]}={_redact_token(option[1], option[2])}"
    if option := re.fullmatch(r"(?s)(-[A-Za-z])(.+)", token):
        return option[1] + redact_text(option[2])
    if assignment := re.fullmatch(r"(?s)([\w.-]+)=(.*)", token):
        return f"{assignment[1]}={redact_argument(assignment[1], assignment[2])}"
    return redact_text(token)


def redact_command(text: str) -> str:
    """Redact a shell command line or a recorded Python call. Other text is returned unchanged."""
    if call := re.match(r"distill\.[\w.]+\(", text):
        source = _STRING_OR_OBJECT_REPR.sub(lambda match: match[1] or repr(match[0]), text)
        try:
            redacted = _redact_expression(source)
        except _PARSE_ERRORS:
            return f"{call[0]}{WITHHELD})"
        return text if redacted == source else redacted
    # shlex would read the backslashes of an unquoted Windows path as escapes.
    if re.search(r"(^|[ =])[A-Za-z]:\\", text):
        text = _EMBEDDED_PATH.sub(_remove_directories, text)
    try:
        tokens = shlex.split(text)
    except ValueError:
        return redact_text(text)
    redacted_tokens = list(map(_redact_token, ["", *tokens], tokens, strict=False))
    return text if redacted_tokens == tokens else shlex.join(redacted_tokens)
