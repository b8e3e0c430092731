"""The comment at the start of every emitted file."""

import re
import textwrap
from collections.abc import Iterator

from distill.codegen.task_line import format_task_line
from distill.policy.policy import Policy
from distill.policy.provenance import Score
from distill.policy.spaces import Dict, Discrete, Space, Tuple


def sanitize_comment(text: str) -> str:
    """Return users' text as one line that cannot end or extend a comment in any target."""
    line = "".join(c if c.isprintable() else " " for c in text)
    line = re.sub(r"\*+(?=/)|(?<=/)\*+|\?(?=\?)", "", line.replace("\\", "/").replace('"', "'"))
    return " ".join(line.split())


def format_header(policy: Policy, score: Score | None) -> list[str]:
    """Return the lines with the task, the size and the score that was measured on this source."""
    weights = f"{policy.bits}-bit" if policy.bits else "full-precision"
    family = {"mlp": "MLP", "fourier": "Fourier"}.get(policy.family, policy.family)
    article = "An" if family == "MLP" or family[0] in "aeiou" else "A"
    lines = [f"{article} {family} policy with {weights} weights, in {policy.bytes:,} bytes.", ""]
    if policy.table:
        entries = f"{policy.table.state_count:,} {policy.bits}-bit actions"
        lines[0] = f"A table policy with {entries}, in {policy.bytes:,} bytes."
    if policy.env.id:
        lines.append(format_task_line(policy.env))
    notes = [f"Score: {score or 'not measured for this file; distill eval measures it'}"]
    if policy.origin.credit:
        notes.append(f"Credit: {policy.origin.credit}")
    if policy.unverified:
        lines[0] = f"UNVERIFIED. {lines[0]}"
        notes.append(f"It failed its score check: {policy.unverified}")
    for note in notes:
        lines += textwrap.wrap(sanitize_comment(note), 96, subsequent_indent="  ")
    return lines


def format_layout(space: Space, offset: int = 0, path: str = "observation") -> Iterator[str]:
    """Yield a line for each part of a flattened observation, with its indices."""
    if isinstance(space, Dict | Tuple):
        for key, part in zip(space.keys, space.parts, strict=True):
            yield from format_layout(part, offset, f"{path}[{key!r}]")
            offset += part.size
        return
    indices = f"{offset}..{offset + space.size - 1}" if space.size > 1 else offset
    encoding = f", one-hot from {space.start}" if isinstance(space, Discrete) else ""
    if space.kind in ("multidiscrete", "text", "oneof"):
        encoding = ", as Gymnasium flattens it"
    yield sanitize_comment(f"obs[{indices}] is {path}{encoding}.")
