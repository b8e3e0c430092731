"""The click parameter types that parse option values."""

import math
import pkgutil
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, get_args

import click

from distill.codegen.targets import TARGETS

_MAX_RANGE_LENGTH = 4096


def create_choice(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


class LiteralChoice(click.Choice[str]):
    """The values of the `Literal` or tuple at `module:name`, which is imported on first use."""

    def __init__(self, reference: str, *, excluded: str | None = None) -> None:
        self._reference, self._excluded, self.case_sensitive = reference, excluded, False

    @cached_property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        definition = pkgutil.resolve_name(self._reference)
        values = get_args(definition) or definition
        return tuple(value for value in values if value != self._excluded)


class ParsedType(click.ParamType):
    """A value read by `parse`. If that raises ValueError, the message shows `example`."""

    def __init__(self, name: str, parse: Callable[[str], Any], example: str) -> None:
        self.name, self._parse, self._example = name, parse, example

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"expected a value such as {self._example}, got {value!r}.", param, ctx)


def _parse_integers(text: str) -> tuple[int, ...]:
    integers: list[int] = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        values = range(int(first), int(last or first) + 1)
        if not 0 < len(values) <= _MAX_RANGE_LENGTH:
            raise ValueError
        integers += values
    return tuple(integers)


def _parse_pairs(text: str, number_type: type) -> tuple[tuple[Any, Any], ...]:
    pairs = (part.split(":") for part in text.split(","))
    return tuple((number_type(first), number_type(second)) for first, second in pairs)


def _parse_quantity(text: str, **unit_factors: float) -> float:
    unit = text[-1:].lower()
    quantity = float(text[:-1]) * unit_factors[unit] if unit in unit_factors else float(text)
    if not math.isfinite(quantity):
        raise ValueError
    return quantity


def _parse_env_arg(text: str) -> tuple[str, Any]:
    from distill.policy.arguments import parse_argument

    name, value = text.split("=", 1)
    return name, parse_argument(value)


ACTIVATION = LiteralChoice("distill.policy.layers.dense:Function")
EIGEN_FORM = LiteralChoice("distill.policy.layers.dense:Form")
FAMILY = LiteralChoice("distill.policy.families:Family")
MODEL = LiteralChoice("distill.policy.families:MODEL_NAMES")
QUANTIZATION_METHOD = LiteralChoice("distill.quantization.methods:Method")
TRAINING_METHOD = LiteralChoice("distill.training.registry:METHODS")
# `--model fourier` selects the Fourier basis, and `--integer` the fixed-point target.
BASIS = LiteralChoice("distill.training.wavelets.config:Kind", excluded="fourier")
TARGET = create_choice(name for name, target in TARGETS.items() if not target.is_fixed_point)
INTEGERS = ParsedType("list", _parse_integers, "2-8 or 3,5,8")
DURATION = ParsedType("time", lambda text: _parse_quantity(text, s=1, m=60, h=3600), "90s or 1h")
COUNT = ParsedType("count", lambda text: int(_parse_quantity(text, k=1e3, m=1e6)), "500k or 2M")
INDEX_PAIRS = ParsedType("pairs", lambda text: _parse_pairs(text, int), "0:1,2:3")
BOUNDS = ParsedType(
    "pairs", lambda text: text if text == "observed" else _parse_pairs(text, float), "-1:1,0:5"
)
ENV_ARG = ParsedType("key=value", _parse_env_arg, "gravity=-5.0")
