"""How this process uses threads and memory while it works."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

_KEPT_MEMORY_BYTES = 31 * 2**20
_OBJECTS_PER_COLLECTION = 100_000


@cache
def keep_freed_memory() -> None:
    """Once glibc has seen a large block freed, it keeps freed memory. Fresh pages cost more than the arithmetic."""
    np.empty(_KEPT_MEMORY_BYTES, np.uint8)
    np.empty(_KEPT_MEMORY_BYTES - 2**20, np.uint8)  # this one lies on the heap, for which NumPy now asks for huge pages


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
