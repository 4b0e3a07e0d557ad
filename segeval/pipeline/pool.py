"""Local worker processes. One that dies takes only its current task with it."""

import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar, cast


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


@cache  # finding them is slow
def _libraries() -> list[Any]:
    import pykdtree.kdtree  # noqa: F401 - it must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().lib_controllers)


Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# Forked workers start in milliseconds, with all imports done. Elsewhere, forking is not safe.
CAN_FORK = sys.platform == "linux"
_KEPT_MEMORY_BYTES = 31 * 2**20


class _Worker(Generic[Task, Outcome]):
    def __init__(self, work: Callable[[Task], Outcome], tasks: Sequence[Task], others: list[Connection]) -> None:
        context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
        self.pipe, far_end = context.Pipe()
        inherited = [self.pipe, *others] if CAN_FORK else []
        self.process = context.Process(target=_serve, args=(work, tasks, far_end, inherited), daemon=True)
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
    """Each task's index and outcome, as they finish. Tasks start in the order given."""
    waiting = deque(range(len(tasks)))
    pool: dict[Connection, _Worker[Task, Outcome]] = {}
    try:
        while waiting or any(worker.assigned for worker in pool.values()):
            while len(pool) < workers and len(waiting) > sum(not it.assigned for it in pool.values()):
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
    # Once glibc has seen a large block freed, it keeps freed memory. Fresh pages cost more than the arithmetic.
    bytes(_KEPT_MEMORY_BYTES)
    with one_thread(), suppress(EOFError, ConnectionError):
        while True:
            pipe.send(work(tasks[pipe.recv()]))


def _ending(exit_code: int) -> str:
    return f"signal {-exit_code}, {signal.strsignal(-exit_code)}" if exit_code < 0 else f"exit status {exit_code}"
