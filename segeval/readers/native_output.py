"""What C libraries print past Python."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def captured_stderr() -> Iterator[bytearray]:
    """Keeps it off the terminal. It is in the buffer once the block has ended."""
    printed, saved = bytearray(), os.dup(2)
    try:
        with tempfile.TemporaryFile() as sink:
            os.dup2(sink.fileno(), 2)
            yield printed
            sink.seek(0)
            printed += sink.read()
    finally:
        os.dup2(saved, 2)
        os.close(saved)
