"""A function name is either rejected or gives a file that works."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import create_random_policy, quantize_nearest
from languages import require_tools, run_command

from distill import DistillError, Style
from distill.codegen.render import render
from distill.simulation.task import Task


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("numpy", "a-b class unpack SHIFT FREQUENCY DIMENSION np gym env seed __getattr__"),
        ("python", "run math mul spline obs ATOMS"),
        ("js", "new multiply argmax ATOMS TypeError then"),
        ("c", "int main tanhf A0 SHIFT PORTB linux typeof decltype thread_local Serial size_t"),
    ],
)
def test_reserved_names_are_rejected(target, names):
    policy = quantize_nearest(create_random_policy(Task.open("MountainCar-v0"), "wavelet"))
    for name in names.split():
        with pytest.raises(DistillError, match=name):
            render(policy, Style(target, name))


@pytest.mark.parametrize("name", ["step", "x", "act", "bits", "PID"])
def test_a_local_variable_does_not_reserve_its_name(name):
    policy, module = quantize_nearest(create_random_policy(Task.open("MountainCar-v0"))), {}
    exec(render(policy, Style("numpy", name)), module)
    assert module[name](np.ones(2)) == policy.act(np.ones(2))


@pytest.mark.parametrize(
    "compiler", ["gcc -xc", "g++ -xc++", "avr-gcc -xc -mmcu=atmega2560 -include avr/pgmspace.h"]
)
def test_every_identifier_of_the_included_headers_is_rejected_or_compiles(compiler):
    command = compiler.split()
    require_tools(command[0])
    includes = "#include <math.h>\n#include <stdint.h>\n"
    Path("names.c").write_text(includes)
    identifiers = set(re.findall(r"\b[A-Za-z]\w*", run_command(*command, "-E", "-dD", "names.c")))
    definitions = []
    for name in sorted(identifiers):
        with contextlib.suppress(DistillError):
            Style("c", name)
            definitions.append(f"static inline int {name}(const float *obs) {{ return *obs; }}\n")
    assert 10 < len(definitions) < len(identifiers)
    Path("names.c").write_text(includes + "".join(definitions))
    run_command(*command, "-Wall", "-Werror", "-fsyntax-only", "names.c")
