"""Every worker simulates the environment that the caller named."""

import json
import os
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from helpers import DISTILL_COMMAND, SUBPROCESS_ENV, run_process

from distill import DistillError
from distill.simulation import cluster
from distill.simulation.workers import Workers

PATCHING_MODULE = """\
import os
import gymnasium as gym
from gymnasium.envs.classic_control import pendulum

PROCESS_ID = os.getpid()
pendulum.DEFAULT_X = {start_angle}
gym.register("Upright-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=20)
"""
COUNTING_MODULE = """\
import gymnasium as gym
import environments

SCALE = 1.0

class Scaled(environments.MatchingEnv):
    step_count = 0

    def step(self, action):
        Scaled.step_count += 1
        observation, reward, *rest = super().step(action)
        return observation, SCALE * reward, *rest

gym.register("Scaled-v0", Scaled, max_episode_steps=10)
"""
LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 1,
}


def evaluate_in_subprocess(env_id, *options):
    command = ("eval", "Pendulum-v1/eigen-5bit", "--env", env_id, "--episodes", 4, "--json")
    process = run_process(*DISTILL_COMMAND, *command, *options)
    assert process.returncode == 0 and "one process" not in process.stderr, process.stderr
    return json.loads(process.stdout)["returns"]


def test_workers_import_the_module_of_the_id():
    Path("upright.py").write_text(PATCHING_MODULE.format(start_angle=0.01))
    returns = evaluate_in_subprocess("upright:Upright-v0", "--workers", 2)
    assert returns == evaluate_in_subprocess("upright:Upright-v0", "--workers", 1)
    assert min(returns) > -5


def test_a_callers_changes_hold_with_any_number_of_workers():
    Path("scaled.py").write_text(COUNTING_MODULE)
    program = """
        import warnings, gymnasium as gym, scaled
        from distill import evaluate
        from gymnasium.envs.classic_control import pendulum
        from helpers import create_matching_policy

        def compare_worker_counts(policy, env):
            with warnings.catch_warnings(record=True) as caught:
                reports = [evaluate(policy, env=env, episodes=4, workers=n) for n in (1, 2)]
            is_equal = reports[0].returns == reports[1].returns
            print(is_equal, *(str(w.message).split()[4] for w in caught))

        gym.register("Short-v0", scaled.Scaled, max_episode_steps=3)
        compare_worker_counts(create_matching_policy(), lambda: gym.make("Short-v0"))
        scaled.SCALE = 5.0
        compare_worker_counts(create_matching_policy(), "Scaled-v0")
        pendulum.DEFAULT_X = 0.01
        compare_worker_counts("Pendulum-v1/eigen-5bit", "Pendulum-v1")
    """
    process = run_process(sys.executable, "-c", textwrap.dedent(program))
    assert process.stdout.splitlines() == [
        "True",
        "True scaled.SCALE",
        "True gymnasium.envs.classic_control.pendulum.DEFAULT_X",
    ], process.stderr


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_exit_kills_the_workers_and_discards_queued_jobs(caplog):
    with Workers(2) as workers:
        (worker_pid,) = workers.map(os.getpid, [()])
        pending = workers.iterate_results(time.sleep, [(600,)] * 50)
    assert not psutil.pid_exists(worker_pid) and not caplog.records
    with pytest.raises(RuntimeError, match="shutdown"):
        next(pending)


@pytest.mark.parametrize("job_count", [1, 2])
def test_each_stateful_worker_keeps_its_own_object(job_count):
    class Accumulator:
        def __init__(self, total):
            self.total = total

        def __call__(self, increment):
            self.total += increment
            return self.total

        def close(self):
            Path("closed").touch()

    jobs = [(10,), (20,)][:job_count]
    with Workers(1).start_stateful_workers(Accumulator, jobs) as submitters:
        totals = [[submit(1).result() for _ in range(2)] for submit in submitters]
    assert totals == [[11, 12], [21, 22]][:job_count]
    assert Path("closed").exists() == (job_count == 1)


def test_a_cluster_uses_the_current_module(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", SUBPROCESS_ENV["PYTHONPATH"])
    Path("remote").mkdir()
    with distributed.LocalCluster(n_workers=1, **LOOPBACK_OPTIONS) as local_cluster:
        with distributed.Client(local_cluster, set_as_default=False) as client:
            client.run(os.chdir, str(Path("remote").resolve()))
            client.run(exec, "import sys; sys.path.insert(0, '.')")
        address = ("--cluster", local_cluster.scheduler_address)
        for start_angle, is_upright in ((0.01, True), (3.125, False)):
            for path in ("upright.py", "remote/upright.py"):
                Path(path).write_text(PATCHING_MODULE.format(start_angle=start_angle))
            assert (min(evaluate_in_subprocess("upright:Upright-v0", *address)) > -5) == is_upright
        Path("upright.py").write_text(PATCHING_MODULE.format(start_angle=1))
        command = ("eval", "Pendulum-v1/eigen-5bit", "--env", "upright:Upright-v0")
        process = run_process(*DISTILL_COMMAND, *command, *address)
        assert process.returncode == 2 and "upright.py differs" in process.stderr


def test_a_cluster_that_cannot_run_jobs_gives_a_message(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 3)
    with distributed.LocalCluster(
        n_workers=0, processes=False, protocol="tcp", **LOOPBACK_OPTIONS
    ) as local_cluster:
        with (
            pytest.raises(DistillError, match="no workers"),
            Workers(cluster=local_cluster.scheduler_address),
        ):
            pass
        local_cluster.scale(1)
        local_cluster.wait_for_workers(1)
        with Workers(cluster=local_cluster.scheduler_address) as workers:
            assert workers.map(abs, [(-1,)]) == [1]
            local_cluster.scale(0)
            local_cluster.sync(lambda: local_cluster)
            with pytest.raises(DistillError, match="no workers"):
                workers.map(abs, [(-1,)])
            pending = workers.iterate_results(abs, [(-1,)])
            local_cluster.close()
            for results in (lambda: pending, lambda: workers.map_unordered(abs, [(-1,)])):
                with pytest.raises(DistillError, match="is disconnected"):
                    list(results())
