"""A pool of local workers, in which a crash costs one task."""

import multiprocessing
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any, Generic, cast

from segeval.pipeline.process import keep_freed_memory, one_thread
from segeval.pipeline.workers import Outcome, Task, can_fork

_SPAWNING = threading.Lock()


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A spawned worker would run the caller's script again, which needs a main guard. Ours use nothing of it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _Worker(Generic[Task, Outcome]):
    def __init__(self, work: Callable[[Task], Outcome], tasks: Sequence[Task], others: list[Connection]) -> None:
        forks = can_fork()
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
