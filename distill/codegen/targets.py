"""The registry of targets. It imports no heavy library, so that the CLI can list them quickly."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from distill.codegen import names
from distill.errors import ensure

if TYPE_CHECKING:
    from distill.files import AnyPath
    from distill.policy.layers.base import Layer


@dataclass(frozen=True)
class Target:
    """An output language, whose templates are in the directory that has its key in `TARGETS`.

    Attributes:
        suffixes: The file suffixes that it accepts, with the default first.
        runner: The module in `distill.verification.runners` that executes its files.
        name_rules: The function names that it rejects.
        is_fixed_point: Whether it computes in int16, with the scales of a `FixedPointPlan`.
        uses_float32: Whether it computes in float32 instead of float64.
        supports_unpacked: Whether its templates read `Style.unpacked`.
    """

    suffixes: tuple[str, ...]
    runner: str
    name_rules: names.NameRules
    is_fixed_point: bool = False
    uses_float32: bool = False
    supports_unpacked: bool = False

    @property
    def suffix(self) -> str:
        return self.suffixes[0]

    def supports_layer(self, layer: Layer) -> bool:
        return layer.supports_fixed_point or not self.is_fixed_point


_C_SUFFIXES = (".h", ".c", ".hpp", ".cpp", ".cc", ".ino")
# A file suffix selects the first target that lists it.
TARGETS = {
    "numpy": Target((".py",), "python", names.PYTHON),
    "python": Target((".py",), "python", names.PYTHON),
    "c": Target(_C_SUFFIXES, "c", names.C, uses_float32=True, supports_unpacked=True),
    "c-integer": Target(_C_SUFFIXES, "c", names.C, is_fixed_point=True, supports_unpacked=True),
    "js": Target((".mjs", ".js"), "javascript", names.JAVASCRIPT),
}


def get_target_for_path(path: AnyPath | None) -> str | None:
    """Return the default target for the suffix of `path`, or None if no target has that suffix."""
    suffix = Path(path or "").suffix.lower()
    return next((name for name, target in TARGETS.items() if suffix in target.suffixes), None)


def infer_target(path: AnyPath | None) -> str:
    """Return the target for an output file when none was chosen. No suffix means numpy."""
    suffix = Path(path or "").suffix.lower()
    known_suffixes = dict.fromkeys(s for target in TARGETS.values() for s in target.suffixes)
    ensure(
        suffix in ("", ".json", *known_suffixes),  # `check_suffix` rejects .json for every target
        f"No target writes {suffix} files. End {path} in one of {', '.join(known_suffixes)}, "
        "or choose the language with --target.",
    )
    return get_target_for_path(path) or "numpy"


def check_suffix(path: AnyPath, target: str) -> None:
    """Reject the suffix of a policy file or of another language. Unknown suffixes are accepted."""
    suffix, spec = Path(path).suffix.lower(), TARGETS[target]
    ensure(
        suffix in spec.suffixes or (suffix != ".json" and not get_target_for_path(path)),
        f"{path} has the wrong suffix for the {target} target: expected {spec.suffix}.",
    )
