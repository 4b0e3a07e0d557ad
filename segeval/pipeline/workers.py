"""Where tasks run: in this process, in a pool of local workers, or on a cluster."""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, Self, TypeVar, cast

from segeval.dataset.atlases import TEXT
from segeval.errors import InputError, SegevalError
from segeval.io.formats import preload
from segeval.io.source import Source
from segeval.options.groups import RunOptions
from segeval.results.fingerprint import from_here

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_FEWEST_TASKS_TO_SPAWN = 8  # a new interpreter takes longer to start than a few cases take
_SPAWNING = threading.Lock()
_KEPT_MEMORY_BYTES = 31 * 2**20
_OBJECTS_PER_COLLECTION = 100_000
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
            preload(source for task in tasks for source in sources(task) if source.format != TEXT)
            finished = run_in_pool(guarded, named, workers, _died)
        self._stack.callback(finished.close)
        return (
            (tasks[index], Failure(from_here(outcome.message)) if isinstance(outcome, Failure) else outcome)
            for index, outcome in finished
        )

    def _runs_here(self, workers: int, tasks: int) -> bool:
        """Unless it was asked for, only where workers cost much: a crash in a worker loses just one case."""
        if self._options.jobs == 1 or multiprocessing.current_process().daemon:
            return True
        return not _can_fork() and (workers == 1 or tasks < _FEWEST_TASKS_TO_SPAWN)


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


def _can_fork() -> bool:
    """A forked worker starts in milliseconds, with all imports done. But it hangs on a lock that a thread held."""
    return sys.platform == "linux" and threading.active_count() == 1


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A spawned worker would run the caller's script again, which needs a main guard. Ours use nothing of it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@cache
def keep_freed_memory() -> None:
    """Once glibc has seen a large block freed, it keeps freed memory. Fresh pages cost more than the arithmetic."""
    bytes(_KEPT_MEMORY_BYTES)


class _Worker(Generic[Task, Outcome]):
    def __init__(self, work: Callable[[Task], Outcome], tasks: Sequence[Task], others: list[Connection]) -> None:
        forks = _can_fork()
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        self.pipe, far_end = context.Pipe()
        inherited = [self.pipe, *others] if forks else []
        self.process = context.Process(target=_serve, args=(work, tasks, far_end, inherited), daemon=True)
        if forks:
            self.process.start()
        else:
            with _SPAWNING, _without_main_module():
                self.process.start()
        far_end.close()
        self.assigned: deque[int] = deque()

    def assign(self, index: int) -> None:
        self.assigned.append(index)
        with suppress(OSError):  # it has died, which the next read shows
            self.pipe.send(index)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def run_in_pool(
    work: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    workers: int,
    on_death: Callable[[Task, str], Outcome],
) -> Iterator[tuple[int, Outcome]]:
    """Each task's index and outcome, as they finish. Tasks start in the order given.

    A worker that dies takes only its current task with it.
    """
    waiting = deque(range(len(tasks)))
    pool: dict[Connection, _Worker[Task, Outcome]] = {}
    try:
        while waiting or any(worker.assigned for worker in pool.values()):
            while len(pool) < workers and len(waiting) > sum(not worker.assigned for worker in pool.values()):
                worker = _Worker(work, tasks, list(pool))
                pool[worker.pipe] = worker
            # A few tasks ahead keep a worker busy on tiny cases; near the end they would unbalance the load.
            for depth in range(min(1 + len(waiting) // (16 * workers), 4)):
                for worker in pool.values():
                    if waiting and len(worker.assigned) <= depth:
                        worker.assign(waiting.popleft())
            for pipe in wait([pipe for pipe, worker in pool.items() if worker.assigned]):
                worker = pool[cast(Connection, pipe)]
                index = worker.assigned.popleft()
                try:
                    outcome = worker.pipe.recv()
                except (EOFError, OSError):
                    pool.pop(worker.pipe).stop()
                    waiting.extendleft(reversed(worker.assigned))
                    outcome = on_death(tasks[index], _ending(worker.process.exitcode))
                yield index, outcome
    finally:
        for worker in pool.values():
            worker.stop()


def _serve(
    work: Callable[[Task], Outcome], tasks: Sequence[Task], pipe: Connection, inherited: list[Connection]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops us
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for connection in inherited:  # or we would not notice the parent's death
        connection.close()
    keep_freed_memory()
    with one_thread(), suppress(EOFError, ConnectionError):
        while True:
            pipe.send(work(tasks[pipe.recv()]))


def _ending(exit_code: int) -> str:
    return f"signal {-exit_code}, {signal.strsignal(-exit_code)}" if exit_code < 0 else f"exit status {exit_code}"


@contextmanager
def one_thread() -> Iterator[None]:
    """The libraries are asked, not the environment, which may have changed since they read it."""
    # Those that have one thread are left alone: after a fork, any setting makes OpenBLAS start threads anew.
    before = [(library, threads) for library in _libraries() if (threads := library.num_threads) > 1]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)


@contextmanager
def few_collections() -> Iterator[None]:
    """Records are many objects with no cycles, among which Python would search for garbage again and again."""
    before = gc.get_threshold()
    if not 0 < before[0] < _OBJECTS_PER_COLLECTION:  # the caller's choice, or another thread's call
        yield
        return
    gc.set_threshold(_OBJECTS_PER_COLLECTION, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


@cache  # finding them is slow
def _libraries() -> list[Any]:
    import pykdtree.kdtree  # noqa: F401 - it must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().lib_controllers)
