"""Signals, dying workers and a cluster, all with real processes."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import DISTILL_COMMAND, SUBPROCESS_ENV, create_matching_policy, run_process

import distill
from distill import Learning

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
# A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
AS_IN_A_TERMINAL = {
    "stderr": subprocess.PIPE,
    "text": True,
    "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(child):
    try:
        return child.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9), ("worker", 2)], ids=str
)
def test_a_stopped_run_leaves_whole_files_and_no_process(how, status):
    command = [
        *DISTILL_COMMAND,
        "run",
        "environments:Heater-v0",
        "--workers",
        "2",
        "--steps",
        "200k",
        "-o",
        "out",
    ]
    with subprocess.Popen(command, env=SUBPROCESS_ENV, **AS_IN_A_TERMINAL) as run:
        wait_for(Path("out/full.partial.json").exists)
        children = psutil.Process(run.pid).children(recursive=True)
        if how == "worker":
            next(child for child in children if "LokyProcess" in str(child.cmdline())).kill()
        else:
            run.send_signal(how)
        errors = run.stderr.read()
    assert run.returncode == status and "Traceback" not in errors
    assert how == signal.SIGKILL or "--resume" in errors
    wait_for(lambda: not any(map(alive, children)), 10)
    assert all(json.loads(path.read_text()) for path in Path("out").glob("*.json"))
    assert run_process(*command, "--resume").returncode == 0
    assert not [*Path("out").glob(".*"), *Path("out").glob("full.*.json")]


COMMANDS = {
    "run": "run environments:Matching-v0 --seeds 3 --steps 15k --min-score 0 --max-drop 9 -o out",
    "compare": "compare full.json --env environments:Matching-v0 --bits 3,5 --episodes 400 -o out",
    "shrink": "shrink full.json --env environments:Matching-v0 --max-bytes 12 --steps 9k -o out",
    "archive": "archive add full.json --env environments:Matching-v0 --episodes 3000 --archive out",
}
# More of these make a longer hunt.
MOMENTS = range(int(os.environ.get("DISTILL_TEST_KILLS", 1)))


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("name", COMMANDS)
def test_stopping_at_random_moments_loses_nothing(name, moment, policy_path, cli):
    rng, arguments = random.Random(f"{name} {moment}"), COMMANDS[name].split()

    def resuming():
        signs = ("*.checkpoint.json",)
        return ["--resume"] * any(any(Path("out").glob(sign)) for sign in signs)

    def finished():
        return any(path.name in ("report.json", "compare.json") for path in Path("out").rglob("*"))

    for how in rng.sample([signal.SIGINT, signal.SIGKILL], 2):
        command = [*DISTILL_COMMAND, *arguments, "--workers", "2", *resuming()]
        with subprocess.Popen(command, env=SUBPROCESS_ENV, **AS_IN_A_TERMINAL) as job:
            errors = job.stderr.readline()
            time.sleep(rng.uniform(0, 1.5))
            children = psutil.Process(job.pid).children(recursive=True)
            job.send_signal(how)
            errors += job.stderr.read()
        assert job.returncode in (0, 130, -how) and "Traceback" not in errors, errors
        wait_for(lambda children=children: not any(map(alive, children)), 10)
        assert all(json.loads(path.read_text()) is not None for path in Path("out").rglob("*.json"))
        if finished():
            return
    assert cli(*arguments, *resuming()).status == 0 and finished()
    assert not list(Path("out").rglob(".*"))


def test_a_full_disk_gets_one_message_and_keeps_the_old_file(policy_path):
    private_mounts = ["unshare", "--user", "--map-root-user", "--mount"]
    Path("disk").mkdir()
    mount = "mount -t tmpfs -o size=64k tmpfs disk"
    if not shutil.which("unshare") or run_process(*private_mounts, *mount.split()).returncode:
        pytest.skip("a small disk of its own needs user namespaces")
    script = f"""
        {mount}; echo old > disk/kept.py; cat /dev/zero > disk/ballast 2>/dev/null
        "$@" emit full.json -o disk/kept.py --force; echo $?
        "$@" run environments:Matching-v0 --steps 3000 -o disk/run; echo $?
        cat disk/kept.py; find disk -type f | wc -l
    """
    done = run_process(*private_mounts, "sh", "-c", script, "sh", *DISTILL_COMMAND)
    assert done.stdout.split() == ["2", "2", "old", "2"]
    assert done.stderr.count("No space left") == 2 and "Traceback" not in done.stderr


def test_a_cluster_gives_the_same_results_when_a_worker_dies(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", SUBPROCESS_ENV["PYTHONPATH"])
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        victims = [psutil.Process(cluster.workers[0].pid)]

        def kill_midway(status):
            if victims and status.done and status.done > 0.2:
                victims.pop().kill()

        address, policy = cluster.scheduler_address, create_matching_policy(noise=0.3)
        there = distill.evaluate(policy, episodes=3000, workers=address, listener=kill_midway)
        assert not victims and there.returns == distill.evaluate(policy, episodes=3000).returns
        learning = Learning(steps=8000)
        trained = distill.train("Heater-v0", learning=learning, workers=address)
        assert trained == distill.train("Heater-v0", learning=learning)
        options = {"seeds": 2, "learning": Learning(steps=2000), "min_score": 0, "max_drop": 9}
        there = distill.run("Matching-v0", workers=address, **options)
        assert there.policy == distill.run("Matching-v0", **options).policy
