"""Parallel work is by process. The libraries' own threads would compete with it, and OpenMP's hang after a fork."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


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
