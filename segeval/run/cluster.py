"""Tasks on an existing Dask cluster."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from segeval.errors import UsageError
from segeval.run.fingerprint import code_digest
from segeval.run.pool import Outcome, Task


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler", "Dask is not installed", "Install segeval with its [dask] extra") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"no Dask scheduler answers at {address} ({error})"
        raise UsageError("--scheduler", cause, "Give the address that `dask scheduler` prints") from None


def run_on_cluster(
    work: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    client: Any,
    on_death: Callable[[Task, str], Outcome],
) -> Iterator[tuple[int, Outcome]]:
    """Like `run_in_pool`. Dask itself retries a task whose worker was lost."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker, as_completed

    digest = code_digest()
    indices = {
        client.submit(_run, _packed((work, task)), digest, pure=False, priority=-n): n for n, task in enumerate(tasks)
    }
    for future in as_completed(indices, loop=client.loop):
        index = indices.pop(future)
        try:
            outcome = future.result()
        except KilledWorker:
            outcome = on_death(tasks[index], "on every Dask worker that tried it")
        except (CancelledError, OSError, ImportError) as error:
            remedy = "Check the cluster and that its workers have segeval, then run again: finished cases are kept"
            raise UsageError("--scheduler", f"the cluster failed ({error!r})", remedy) from None
        future.release()
        yield index, outcome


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
