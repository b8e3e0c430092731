"""An executor on a Dask cluster, which fails with a message when the cluster cannot run jobs."""

import contextlib
import functools
import pickle
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from typing import Any

import cloudpickle

from distill.errors import DistillError, format_exception, import_extra
from distill.redaction import redact_text
from distill.simulation.module_state import PROCESS_ID, unload_environment_modules

CONNECT_TIMEOUT_SECONDS = 10.0
# Long enough for Dask to restart a worker that died.
WORKER_TIMEOUT_SECONDS = 30.0
_POLL_SECONDS = 1.0


def _run_job(payload: bytes) -> Any:
    try:
        job = pickle.loads(payload)
    except Exception as error:
        raise DistillError(
            f"A Dask worker cannot load its job: {format_exception(error)}. Each worker needs "
            "the same distill and the environment's module."
        ) from error
    return job()


class ClusterExecutor(Executor):
    def __init__(self, address: str) -> None:
        self._distributed = import_extra("distributed", "cluster", "--cluster")
        self._address = redact_text(address)
        try:
            self._client = self._distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise DistillError(f"Cannot connect to a Dask scheduler at {self._address}.") from error
        self._executor = self._client.get_executor(pure=False)

    def prepare_workers(self) -> int:
        """Unload the modules that earlier commands left in the workers. Return the thread count."""
        thread_count = self._wait_for_workers()
        with self._wrap_errors():
            self._client.run(unload_environment_modules, PROCESS_ID)
        return thread_count

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        # As bytes, the job needs no copy of the user's module on the scheduler.
        try:
            payload = cloudpickle.dumps(functools.partial(function, *args, **kwargs))
        except (pickle.PicklingError, TypeError) as error:
            raise DistillError(
                "The environment or teacher cannot be sent to the cluster: "
                f"{format_exception(error)}. Create its unpicklable objects inside the factory."
            ) from error
        with self._wrap_errors():
            return self._executor.submit(_run_job, payload)

    def wait_for_any(self, futures: Collection[Future]) -> None:
        """Return when one of `futures` is done. Raise if the cluster failed instead of the job."""
        while not (done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done):
            self._wait_for_workers()
        with self._wrap_errors():
            for future in done:
                if isinstance(error := future.exception(), self._distributed.KilledWorker):
                    raise DistillError(
                        f"A job killed each worker of {self._address} that ran it, from a crash in "
                        "the environment or a lack of memory."
                    ) from error

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._client.close()

    def _wait_for_workers(self) -> int:
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        with self._wrap_errors():
            while not (thread_count := sum(self._client.nthreads().values())):
                if time.monotonic() > deadline:
                    raise DistillError(
                        f"The Dask scheduler at {self._address} has had no workers for "
                        f"{WORKER_TIMEOUT_SECONDS:g} s. Start one with: dask worker {self._address}"
                    )
                time.sleep(0.1)
        return thread_count

    @contextlib.contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except DistillError:
            raise
        except Exception as error:
            problem = f"failed: {format_exception(error)}"
            if self._client.status != "running" or isinstance(error, OSError | CancelledError):
                problem = "is disconnected"
            raise DistillError(f"The Dask cluster at {self._address} {problem}.") from error
