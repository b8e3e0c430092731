"""Runs a JavaScript policy module in Node, one line of JSON for each step."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import threading
import weakref
from collections.abc import Iterator
from operator import methodcaller
from pathlib import Path
from typing import Any

from distill import files
from distill.errors import DistillError
from distill.simulation.task import Task
from distill.verification.script import Actor, ActorFactory, Script

# Node never frees a module, so the process is replaced after this many episodes.
EPISODES_PER_PROCESS = 1000


def find_tool() -> str:
    if node := shutil.which("node"):
        return node
    raise DistillError("Running a JavaScript file needs Node.js. Install it and put node on PATH.")


class _NodeProcess:
    """Runs the episodes of any scripts, and stops when it is garbage-collected."""

    def __init__(self) -> None:
        driver_path = files.get_resource_directory("templates") / "js" / "driver.mjs"
        command, pipe = [find_tool(), str(driver_path)], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8")
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, _stop_process, self._process)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def send_request(self, script_name: str, /, **request: Any) -> Any:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        request_line, response_line = json.dumps(request, default=methodcaller("tolist")), ""
        with self._lock:
            try:
                if self.is_running:
                    with contextlib.suppress(BrokenPipeError):
                        print(request_line, file=stdin, flush=True)
                    response_line = stdout.readline()
            finally:
                if not response_line:  # a late response would be read as that of the next request
                    self._finalizer()
        response = json.loads(response_line or '{"error": "Node stopped"}')
        if "error" in response:
            raise DistillError(f"{script_name} failed: {response['error']}.")
        return response.get("action")


def _stop_process(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()


_processes = weakref.WeakValueDictionary[tuple[int, Path], _NodeProcess]()
_episode_ids = itertools.count()


@contextlib.contextmanager
def open_actor_factory(script: Script, task: Task) -> Iterator[ActorFactory]:
    source, name = script.source.decode(errors="replace"), script.path.name
    function = script.select_function(re.findall(r"export function (\w+)\(obs\)", source))
    url = script.path.resolve().as_uri()
    current_process: _NodeProcess | None = None  # keeps Node running between episodes

    def create_actor() -> Actor:
        nonlocal current_process
        episode = next(_episode_ids)
        key = episode // EPISODES_PER_PROCESS, Path.cwd()
        node = _processes.get(key)
        node = node if node and node.is_running else _NodeProcess()
        current_process = _processes[key] = node
        node.send_request(name, episode=episode, name=function, url=url, source=source)
        return lambda observation: node.send_request(name, episode=episode, obs=observation)

    try:
        yield create_actor
    finally:
        current_process = None
