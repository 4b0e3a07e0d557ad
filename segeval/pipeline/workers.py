"""Where tasks run: in this process, in a pool of local workers, or on a cluster."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from segeval.dataset.atlases import TEXT
from segeval.errors import InputError, SegevalError
from segeval.io.formats import preload
from segeval.io.source import Source
from segeval.options.groups import RunOptions
from segeval.pipeline.process import keep_freed_memory
from segeval.results.fingerprint import from_here

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_FEWEST_TASKS_TO_SPAWN = 8  # a new interpreter takes longer to start than a few cases take
_MORE_MEMORY = "Run again with fewer --jobs or more memory"
_SCHEDULER_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
)


def available_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask, the control groups' quotas and the scheduler's allocation."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [int(text) for name in _SCHEDULER_VARIABLES if (text := os.environ.get(name, "")).isdecimal()]
    return min(limit for limit in (*limits, *_quotas(root)) if limit > 0)


def _quotas(root: Path) -> Iterator[int]:
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update((own, *own.parents))
    mount = root / "sys/fs/cgroup"
    for group in groups:
        for files in (
            [mount / group / "cpu.max"],
            [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")],
        ):
            with suppress(OSError, ValueError):  # no such controller, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                yield math.ceil(quota / period)


@dataclass(frozen=True)
class Failure:
    message: str  # the file, the cause and the remedy


class Executor:
    """A context, so that a cluster that does not answer is refused before any result is touched."""

    def __init__(self, options: RunOptions) -> None:
        self._options, self._stack = options, ExitStack()
        self._client: Any = None

    def __enter__(self) -> Self:
        if self._options.scheduler is not None:
            from segeval.pipeline.cluster import connect

            self._client = self._stack.enter_context(connect(self._options.scheduler))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(
        self,
        work: Callable[[Task], Outcome],
        tasks: Sequence[Task],
        sources: Callable[[Task], Sequence[Source]],
    ) -> Iterator[tuple[Task, Outcome | Failure]]:
        """Each task with its outcome, as they finish. `sources` gives the masks that a task reads.

        `work` and the tasks must be picklable. The largest tasks start first, so that none is left to the end.
        """
        tasks = sorted(tasks, key=lambda task: -sum(source.size_bytes for source in sources(task)))
        named = [(task, " and ".join(str(source.path) for source in sources(task))) for task in tasks]
        guarded = partial(_guarded, work)
        workers = self._options.jobs or available_cpus()
        finished: Any
        if self._client is not None:
            from segeval.pipeline.cluster import run_on_cluster

            finished = run_on_cluster(guarded, named, self._client, _died)
        elif self._runs_here(workers, len(tasks)):
            keep_freed_memory()
            finished = ((index, guarded(task)) for index, task in enumerate(named))
        else:
            from segeval.pipeline.pool import run_in_pool

            preload(source for task in tasks for source in sources(task) if source.format != TEXT)
            finished = run_in_pool(guarded, named, workers, _died)
        self._stack.callback(finished.close)
        return (
            (tasks[index], Failure(from_here(outcome.message)) if isinstance(outcome, Failure) else outcome)
            for index, outcome in finished
        )

    def _runs_here(self, workers: int, tasks: int) -> bool:
        """Unless it was asked for, only where workers cost much: a crash in a worker loses just one case."""
        if self._options.jobs == 1:
            return True
        import multiprocessing  # slow to import

        if multiprocessing.current_process().daemon:
            return True
        return not can_fork() and (workers == 1 or tasks < _FEWEST_TASKS_TO_SPAWN)


def _guarded(work: Callable[[Task], Outcome], named: tuple[Task, str]) -> Outcome | Failure:
    task, files = named
    try:
        return work(task)
    except SegevalError as error:
        return Failure(str(error))
    except MemoryError:
        return Failure(str(InputError(files, "there is not enough memory for this case", _MORE_MEMORY)))
    except Exception as error:  # from deep in a library, or our own fault: either way, only this case's
        remedy = "Check that the files open in a viewer. If they do, please report this as a bug in segeval"
        return Failure(str(InputError(files, f"it failed unexpectedly ({error!r})", remedy)))


def _died(named: tuple[object, str], how: str) -> Failure:
    cause = f"the worker died ({how}), most likely from a lack of memory or a crash on a damaged file"
    return Failure(str(InputError(named[1], cause, _MORE_MEMORY)))


def can_fork() -> bool:
    """A forked worker starts in milliseconds, with all imports done. But it hangs on a lock that a thread held."""
    return sys.platform == "linux" and threading.active_count() == 1
