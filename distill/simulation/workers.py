"""Worker processes, on loky's process pool or on a Dask cluster."""

import contextlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from functools import partial
from pickle import PicklingError
from typing import Any, Self

import loky
from threadpoolctl import threadpool_limits

from distill.errors import DistillError, ensure, format_exception
from distill.simulation.cluster import ClusterExecutor
from distill.simulation.module_state import WorkerMismatchError

_SINGLE_THREAD_VARIABLES = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR")
}
# The object that a stateful worker process holds between calls.
_worker_state: Any = None


class _InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*args, **kwargs))
        return future


def _prepare_worker(parent_pid: int) -> None:
    # The parent handles SIGINT, and its stdout may be a JSON document.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)

    def exit_when_parent_exits() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=exit_when_parent_exits, daemon=True).start()


class Workers:
    """Runs jobs on `count` cores (default: all that this process may use), or on a cluster.

    Processes live only inside the `with` block, so they never hold an outdated copy of a user's
    environment module.
    """

    def __init__(self, count: int | None = None, cluster: str | None = None) -> None:
        ensure(count is None or count >= 1, f"workers must be at least 1, got {count}.")
        self.count = count or loky.cpu_count()
        self._cluster = cluster
        self._cleanup = contextlib.ExitStack()
        self._executor: Executor = _InlineExecutor()

    def __enter__(self) -> Self:
        if self._cluster:
            with contextlib.ExitStack() as stack:
                self._executor = cluster = stack.enter_context(ClusterExecutor(self._cluster))
                self.count = max(2, cluster.prepare_workers())
                self._cleanup = stack.pop_all()
        elif self.count > 1:
            self._executor = self._cleanup.enter_context(_open_process_pool(self.count))
        self._cleanup.enter_context(threadpool_limits(1))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def start_processes(self, function: Callable[..., object], *arguments: Any) -> None:
        """Start the local processes by submitting `function` once for each, without waiting."""
        if not (self.is_remote or isinstance(self._executor, _InlineExecutor)):
            for _ in range(self.count):
                self._executor.submit(function, *arguments)

    def map[Result](self, function: Callable[..., Result], jobs: Iterable[tuple]) -> list[Result]:
        """Return `function(*job)` for each job, in order."""
        return list(self.iterate_results(function, jobs))

    def iterate_results[Result](
        self, function: Callable[..., Result], jobs: Iterable[tuple]
    ) -> Iterator[Result]:
        """Yield `function(*job)` for each job, in order, as soon as it is available."""
        if isinstance(self._executor, _InlineExecutor):
            return (function(*job) for job in jobs)
        submitted = [(self._executor.submit(function, *job), job) for job in jobs]
        return (self._get_result(future, function, job) for future, job in submitted)

    def map_unordered[Result](
        self, function: Callable[..., Result], jobs: Sequence[tuple]
    ) -> Iterator[tuple[int, Result]]:
        """Yield each job's index and result, in the order in which they finish."""
        if isinstance(self._executor, _InlineExecutor):
            yield from enumerate(self.iterate_results(function, jobs))
            return
        indices = {self._executor.submit(function, *job): index for index, job in enumerate(jobs)}
        while indices:
            if isinstance(self._executor, ClusterExecutor):
                self._executor.wait_for_any(indices)
            index = indices.pop(future := next(as_completed(indices)))
            yield index, self._get_result(future, function, jobs[index])

    def _get_result(self, future: Future, function: Callable[..., Any], job: tuple) -> Any:
        """Return a job's result. If local workers have other module state, run jobs inline."""
        if isinstance(self._executor, ClusterExecutor):
            self._executor.wait_for_any([future])
            return get_future_result(future)
        try:
            return get_future_result(future)
        except WorkerMismatchError as error:
            if self.count > 1:
                warnings.warn(f"Simulating in one process. {error}", stacklevel=2)
            self._executor, self.count = _InlineExecutor(), 1
        return function(*job)

    @property
    def is_remote(self) -> bool:
        return bool(self._cluster)

    @property
    def local_count(self) -> int:
        return min(self.count, loky.cpu_count())

    @contextlib.contextmanager
    def start_stateful_workers(
        self, factory: Callable[..., Any], jobs: Sequence[tuple]
    ) -> Iterator[list[Callable[..., Future]]]:
        """Create each `factory(*job)` in its own local process, or inline if it is the only job.

        Yield a function for each object, which submits a call of it.
        """
        if len(jobs) == 1:
            with contextlib.closing(factory(*jobs[0])) as state:
                yield [partial(_InlineExecutor().submit, state)]
            return
        with contextlib.ExitStack() as stack:
            pools = {stack.enter_context(_open_process_pool(1)): job for job in jobs}
            for future in [pool.submit(_create_state, factory, job) for pool, job in pools.items()]:
                get_future_result(future)
            yield [partial(pool.submit, _call_state) for pool in pools]


def _create_state(factory: Callable[..., Any], job: tuple) -> None:
    global _worker_state
    _worker_state = factory(*job)


def _call_state(*arguments: Any) -> Any:
    return _worker_state(*arguments)


@contextlib.contextmanager
def _open_process_pool(count: int) -> Iterator[Executor]:
    initializer = partial(_prepare_worker, os.getpid())
    pool = loky.ProcessPoolExecutor(count, initializer=initializer, env=_SINGLE_THREAD_VARIABLES)
    try:
        yield pool
    finally:
        # This also fails the pending futures. Cancelling one first would crash loky's thread.
        pool.shutdown(kill_workers=True)


def get_future_result(future: Future) -> Any:
    try:
        return future.result()
    except PicklingError as error:
        raise DistillError(
            "The environment or teacher cannot be sent to a worker process. Create its unpicklable "
            "objects inside the factory, or use one worker."
        ) from error
    except BrokenExecutor as error:
        raise DistillError(
            "A worker process died, from a crash in the environment or a lack of memory "
            f"({format_exception(error)[:120]})."
        ) from error
