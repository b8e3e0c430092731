"""Building an emitted header for microcontrollers, and running it in the AVR simulator."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

STRICT_FLAGS = ["-std=c99", "-Os", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
BOARDS = {
    "ATmega328P": ("avr-", ["-mmcu=atmega328p"]),
    "Cortex-M0": (
        "arm-none-eabi-",
        ["-mcpu=cortex-m0", "-mthumb", "--specs=nano.specs", "--specs=nosys.specs"],
    ),
}


class Header(NamedTuple):
    """An emitted C file whose function is called `policy`."""

    source: str

    @property
    def number_type(self):
        return "int16_t" if "int16_t *obs" in self.source else "float"

    @property
    def call_statement(self):
        is_discrete = "_ACTIONS " not in self.source
        return "action[0] = policy(obs)" if is_discrete else "policy(obs, action)"

    @property
    def action_count(self):
        match = re.search(r"_ACTIONS (\d+)", self.source)
        return int(match[1]) if match else 1

    def parse_scales(self, prefix):
        match = re.search(rf"_{prefix}_SHIFTS \{{([^}}]*)\}}", self.source)
        return 2.0 ** np.array(re.findall(r"-?\d+", match[1]), dtype=float) if match else 1

    def encode_observations(self, observations):
        if self.number_type == "float":
            return observations
        return np.rint(observations * self.parse_scales("OBS")).clip(-32767, 32767).astype(int)

    def format_observations(self, observations):
        rows = (
            ", ".join(map(repr, row)) for row in self.encode_observations(observations).tolist()
        )
        return "{" + ", ".join(f"{{{row}}}" for row in rows) + "}"


def _run_command(*run_command, directory):
    process = subprocess.run(
        run_command, cwd=directory, capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0, process.stderr
    return process.stdout + process.stderr


def _build_program(board, header, program, directory, options=STRICT_FLAGS):
    prefix, board_flags = BOARDS[board]
    Path(directory, "policy.h").write_text(header)
    Path(directory, "main.c").write_text(program)
    linker_flags = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    _run_command(
        f"{prefix}gcc",
        *board_flags,
        *options,
        *linker_flags,
        "main.c",
        "-o",
        "main",
        "-lm",
        directory=directory,
    )
    text, data = (
        _run_command(f"{prefix}size", "main", directory=directory).splitlines()[1].split()[:2]
    )
    return int(text) + int(data)


def measure_flash_bytes(board, header, options=STRICT_FLAGS):
    """Return the flash that the policy adds to an empty program, library routines included."""
    program = f"""#include "policy.h"
{header.number_type} obs[POLICY_INPUTS], action[{header.action_count}];
int main(void) {{ {header.call_statement}; return 0; }}
"""
    with tempfile.TemporaryDirectory() as directory:
        empty = _build_program(board, "", "int main(void) { return 0; }\n", directory)
        return _build_program(board, header.source, program, directory, options) - empty


def run_on_avr(header, observations):
    """Return the actions, the maximum cycles of a call, and the RAM of stack, obs and action."""
    program = f"""#include <avr/interrupt.h>
#include <avr/sleep.h>
#include "policy.h"
static const {header.number_type} observations[][POLICY_INPUTS] PROGMEM =
    {header.format_observations(observations)};
{header.number_type} obs[POLICY_INPUTS], action[{header.action_count}];
extern uint8_t __heap_start;

static void put_char(char c) {{ loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = c; }}
static void print_bytes(const void *value, int size) {{
    put_char('<');
    for (const uint8_t *byte = value; size--; byte++) {{
        put_char('a' + (*byte >> 4));
        put_char('a' + (*byte & 15));
    }}
    put_char('>');
    put_char('\\n');
}}
__attribute__((noinline)) static void call_policy(void) {{ {header.call_statement}; }}

int main(void) {{
    uint16_t maxima[2] = {{0, 0}};
    UCSR0B = 1 << TXEN0;
    TCCR1B = 3;  // one tick every 64 cycles
    for (int i = 0; i < {len(observations)}; i++) {{
        memcpy_P(obs, observations[i], sizeof obs);
        volatile uint8_t *low = &__heap_start;
        for (volatile uint8_t *byte = low; byte < (uint8_t *)SP; byte++) *byte = 0xA5;
        TCNT1 = 0;
        call_policy();
        const uint16_t ticks = TCNT1;
        while (*low == 0xA5) low++;
        const uint16_t ram = SP + 1 - (uint16_t)low + sizeof obs + sizeof action;
        if (ticks > maxima[0]) maxima[0] = ticks;
        if (ram > maxima[1]) maxima[1] = ram;
        print_bytes(action, sizeof action);
    }}
    print_bytes(maxima, sizeof maxima);
    cli();
    sleep_mode();
}}
"""
    with tempfile.TemporaryDirectory() as directory:
        _build_program("ATmega328P", header.source, program, directory)
        output = _run_command(
            "simavr", "-m", "atmega328p", "-f", "16000000", "main", directory=directory
        )
    to_hex = str.maketrans("abcdefghijklmnop", "0123456789abcdef")
    *actions, maxima = (
        bytes.fromhex(x.translate(to_hex)) for x in re.findall("<([a-p]+)>", output)
    )
    dtype = "<f4" if header.number_type == "float" else "<i2"
    actions = np.array([np.frombuffer(action, dtype) for action in actions])
    ticks, ram = np.frombuffer(maxima, "<u2").tolist()
    return actions / header.parse_scales("ACTION"), 64 * ticks, ram
