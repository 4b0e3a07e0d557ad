"""Savings that are safe only in a process of our own, so the Python functions do without them."""

import gc
import os
import sys
from importlib import import_module


def tune_process() -> None:
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    gc.set_threshold(100_000)  # imports and records make many objects, and few cycles


def import_nibabel_alone() -> None:
    """nibabel imports pydicom, for header extensions that we never read. That takes longer than all the rest of it."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]
