"""The header line that names an emitted file's task: writing it, and parsing it back."""

import json
import re
from urllib.parse import quote, unquote

from distill import files
from distill.policy.provenance import Environment

# Percent-encoding leaves nothing that could end a comment or a docstring, or continue a line.
_SAFE_CHARACTERS = " !#$&'()+,-./:;<=>@[]^_`{|}~"
_TASK_LINE = re.compile(rb"^(?://|#)? ?Task: (\S+)(?: with (\{.*\}))?\r?$", re.MULTILINE)


def format_task_line(env: Environment) -> str:
    args_json = quote(json.dumps(env.args), _SAFE_CHARACTERS + '"')
    task = quote(str(env.id), ":/", errors="replace")
    return f"Task: {task} with {args_json}" if env.args else f"Task: {task}"


def parse_task_line(source: bytes, name: object) -> Environment:
    """Return the task that a file's header names, with no id if it names none."""
    match = _TASK_LINE.search(source[:40_000])
    if not match:
        return Environment(None)
    task, args_json = (unquote(part or b"{}") for part in match.groups())
    document = {"id": task, "args": files.parse_json(args_json.encode(), f"The header of {name}")}
    return files.validate(document, Environment, f"The header of {name}")
