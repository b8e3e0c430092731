"""Timing of complete commands, and Markdown tables for the docs."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


def run_command(*arguments, **environment_variables):
    """Run distill. Return its JSON with `status`, wall `seconds` and the processes' peak `mb`."""
    command_line = [sys.executable, "-m", "distill", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as stdout:
        start_time, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen(command_line, stdout=stdout, env=os.environ | environment_variables)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.2)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        if process.wait() > 1:
            raise subprocess.CalledProcessError(process.wait(), command_line)
        return json.load(stdout) | {
            "status": process.wait(),
            "seconds": seconds,
            "mb": peak_bytes / 2**20,
        }


class ResultLog:
    """Measurements in a JSONL file, so that an interrupted benchmark can resume."""

    def __init__(self, path):
        self.path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.records = [json.loads(line) for line in lines]

    def get_or_measure(self, key, measure):
        """Return the result stored under the dict `key`, or append that of `measure()`."""
        for record in self.records:
            if record["key"] == key:
                return record["result"]
        record = {"key": key, "result": measure()}
        self.records.append(record)
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                print(json.dumps(record), file=file)
        return record["result"]


def format_score(report):
    return f"{report['mean']:.1f} ({report['ci'][0]:.1f} to {report['ci'][1]:.1f})"


def print_header(*columns):
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
