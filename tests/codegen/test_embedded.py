"""The C targets on real cross-compilers and in the AVR simulator, and the examples."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import boards
import numpy as np
import pytest
from helpers import DATA, FAMILIES, ROOT, create_random_policy, create_simulator, quantize_nearest
from languages import require_tools, run_command

import distill
from distill import Model, Style
from distill.codegen.render import render
from distill.simulation.task import Task

CASES = json.loads((DATA / "bipedalwalker.json").read_text())["cases"]


@pytest.fixture
def require_cross_compilers():
    require_tools("avr-gcc", "simavr", "arm-none-eabi-gcc")


@pytest.mark.parametrize(("target", "tolerance"), [("c", 1e-4), ("c-integer", 0.01)])
def test_the_walker_runs_on_an_atmega328p(require_cross_compilers, target, tolerance):
    header = boards.Header(distill.emit("BipedalWalker-v3/post", target=target))
    actions, cycles, ram = boards.run_on_avr(header, np.array([case["obs"] for case in CASES]))
    np.testing.assert_allclose(actions, [case["action"] for case in CASES], atol=tolerance)
    if target == "c-integer":
        assert boards.measure_flash_bytes("ATmega328P", header) <= 2048
        assert ram <= 256 and cycles < 80_000


@pytest.mark.parametrize(
    ("model", "target"),
    [
        *((family, "c") for family in FAMILIES),
        *((Model("mlp", activation=f), "c") for f in ("tanh", "gelu", "mish")),
        *((family, "c-integer") for family in ("eigen", "linear", "mlp")),
    ],
    ids=str,
)
def test_every_family_runs_on_avr_and_builds_for_a_cortex_m0(
    require_cross_compilers, model, target
):
    for env, bits, scales in (("Heater-v0", 7, "output"), ("MountainCar-v0", 3, "input")):
        task = Task.open(env)
        observations = create_simulator(task).random_baseline.observations
        policy = quantize_nearest(create_random_policy(task, model), bits, scales=scales)
        header = boards.Header(render(policy, Style(target), observations))
        observations = observations[:: len(observations) // 12]
        expected = policy.select_actions(policy.compute_outputs(observations))
        tolerance = (0.01 if target == "c-integer" else 1e-4) * expected.max()
        actions, _, ram = boards.run_on_avr(header, observations)
        np.testing.assert_allclose(actions, expected, atol=tolerance)
        assert ram <= int(re.search(r"needs (\d+) bytes of RAM", header.source)[1])
        assert boards.measure_flash_bytes("Cortex-M0", header) > policy.bytes


def test_the_examples_match_the_emitted_files():
    entry, examples = "CartPole-v1/eigen-5bit", ROOT / "docs/examples"
    assert (examples / "balance/policy.h").read_text() == distill.emit(entry, target="c-integer")
    assert distill.emit(entry, target="js") in (examples / "balance.html").read_text()


def test_arduino_builds_the_example_with_pasted_code_and_a_tab():
    require_tools("arduino-builder", "avr-g++")
    sketch = Path(shutil.copytree(ROOT / "docs/examples/balance", "balance"))
    distill.emit("MountainCar-v0/wavelet-5bit", sketch / "tab.ino", target=Style("c", "in_tab"))
    pasted = distill.emit("CartPole-v1/eigen-5bit", target=Style("c-integer", "pasted"))
    with (sketch / "balance.ino").open("a") as file:
        file.write(f"{pasted}int call(int16_t *a, float *b) {{ return pasted(a) + in_tab(b); }}\n")
    Path("build").mkdir()
    options = ["-hardware", "/usr/share/arduino/hardware"]
    options += ["-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"]
    options += ["-fqbn", "arduino:avr:uno", "-build-path", Path.cwd() / "build"]
    # Debian's avr-gcc lacks a macro that the core's WString.cpp uses.
    options += ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]
    run_command("arduino-builder", "-compile", *options, sketch.resolve() / "balance.ino")
    assert Path("build/balance.ino.hex").stat().st_size


@pytest.mark.parametrize(
    ("target", "hidden", "board", "message"),
    [
        ("c", (500,), "atmega328p", "bytes of RAM"),
        ("c-integer", (500,), "atmega328p", "bytes of RAM"),
        ("c", (500,), "atmega2560", None),
        ("c", (80,) * 4, "atmega2560", "an AVR can address"),
        ("c", (70,) * 3, "atmega328p", "more than this board's flash"),
        ("c", (70,) * 3, "atmega2560", None),
    ],
)
def test_a_policy_that_exceeds_the_board_memory_does_not_compile(target, hidden, board, message):
    require_tools("avr-gcc")
    task = Task.open("MountainCar-v0")
    observations = np.random.default_rng(0).normal(size=(50, 2))
    policy = create_random_policy(task, Model("mlp", hidden=hidden), observations=observations)
    Path("policy.h").write_text(render(policy, Style(target), observations))
    Path("main.c").write_text('#include "policy.h"\n')
    command = ["avr-gcc", f"-mmcu={board}", *boards.STRICT_FLAGS, "-fsyntax-only", "main.c"]
    with pytest.raises(AssertionError, match=message) if message else contextlib.nullcontext():
        assert not run_command(*command)


def test_the_web_page_balances_the_pole():
    require_tools("chromium")
    flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--user-data-dir=profile"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    page = (ROOT / "docs/examples/balance.html").as_uri()
    dom = run_command(
        shutil.which("chromium"),
        "--headless",
        *flags,
        "--virtual-time-budget=6000",
        "--dump-dom",
        page,
    )
    assert int(re.search(r"Balanced for (\d+) steps", dom)[1]) > 200
