"""Tasks on an existing Dask cluster."""

import io
import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from segeval.errors import CohortError, UsageError
from segeval.notes import LOGGER
from segeval.pipeline.workers import Outcome, Task
from segeval.results.fingerprint import code_digest

_POLL_INTERVAL_S = 2.0
_ANSWER_TIME_S = 300.0  # a scheduler that is silent for longer is lost


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler", "Dask is not installed", "Install segeval with its [dask] extra") from None
    log = logging.getLogger("distributed.client")
    log.addFilter(_is_no_error)
    try:
        try:
            client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            cause = f"no Dask scheduler answers at {address} ({error})"
            raise UsageError("--scheduler", cause, "Give the address that `dask scheduler` prints") from None
        try:
            yield client
        finally:
            with suppress(OSError):  # the scheduler is lost
                client.close()
    finally:
        log.removeFilter(_is_no_error)


def _is_no_error(record: logging.LogRecord) -> bool:
    """Dask logs an error for each attempt to reach a lost scheduler. Our own error says it once."""
    return not record.exc_info and record.levelno < logging.ERROR


def run_on_cluster(
    work: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    client: Any,
    on_death: Callable[[Task, str], Outcome],
) -> Iterator[tuple[int, Outcome]]:
    """Like `run_in_pool`. Dask itself retries a task whose worker was lost."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    digest, indices = code_digest(), {}
    finished: SimpleQueue[Any] = SimpleQueue()
    try:
        for index, task in enumerate(tasks):
            future = client.submit(_run, _packed((work, task)), digest, pure=False, priority=-index)
            indices[future] = index
            future.add_done_callback(finished.put)
        while indices:
            future = _next_finished(finished, client)
            index = indices.pop(future)
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = on_death(tasks[index], "on every Dask worker that tried it")
            future.release()
            yield index, outcome
    except ImportError as error:
        remedy = "Install the same segeval on every worker"
        raise UsageError("--scheduler", f"a worker cannot import segeval ({error})", remedy) from None
    except (CancelledError, ClosedClientError, OSError) as error:
        cause = f"the connection to the Dask cluster was lost ({type(error).__name__})"
        remedy = "Check the scheduler, then run again. Finished cases are reused"
        raise CohortError("--scheduler", cause, remedy) from None


def _next_finished(finished: SimpleQueue[Any], client: Any) -> Any:
    """Workers may wait in a batch queue for hours, so a cluster without any is no error."""
    has_told = False
    while True:
        with suppress(Empty):
            return finished.get(timeout=_POLL_INTERVAL_S)
        if client.status != "running":
            raise ConnectionError
        if not client.nthreads(callback_timeout=_ANSWER_TIME_S) and not has_told:
            address, has_told = client.scheduler.address, True
            LOGGER.warning(
                "note: %s", f"the Dask cluster has no workers. Waiting for one: `dask worker {address}`"
            )  # also when quiet


class _AbsolutePaths(pickle.Pickler):
    """A worker has a working folder of its own, which its threads and other clients share."""

    def reducer_override(self, value: object) -> Any:
        return (Path, (str(value.absolute()),)) if isinstance(value, Path) else NotImplemented


def _packed(call: object) -> bytes:
    _AbsolutePaths(packed := io.BytesIO()).dump(call)
    return packed.getvalue()


def _run(packed: bytes, digest: str) -> Any:
    if digest != code_digest():
        raise UsageError("--scheduler", "a worker has another version of segeval", "Install the same one everywhere")
    work, task = pickle.loads(packed)
    return work(task)
