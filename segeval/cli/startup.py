"""Savings that are safe only in a process of our own, so the Python functions do without them."""

import gc
import os
import sys
from importlib import import_module

from segeval.options.running import THREAD_VARIABLES


def tune_process() -> None:
    # Parallel work is by process, so the libraries' own threads would only compete with it.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    gc.set_threshold(100_000)  # imports and records make many objects, and few cycles


def import_nibabel_alone() -> None:
    """nibabel imports pydicom, for header extensions that we never read. That takes longer than all the rest of it."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]
