"""Raw voxels from a file, gzipped or not, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile
from segeval.readers.values import CHUNK_BYTES

MAX_DEFLATE_RATIO = 1032
_HARMLESS_PADDING_BYTES = 4096


class VoxelStream:
    def __init__(self, path: Path, file: BufferedIOBase, capacity_bytes: int) -> None:
        self.path, self.file, self.capacity_bytes = path, file, capacity_bytes

    def chunks(self, offset: int, dtype: np.dtype[Any], count: int, *, has_footer: bool = False) -> Iterator[Array]:
        """`count` voxels from byte `offset` on. The file is read to its end, where the checksum is."""
        expected = count * dtype.itemsize
        if offset + expected > self.capacity_bytes:
            raise DamagedFile(
                self.path,
                f"it is truncated, or its header is wrong: the header claims {offset + expected:,} bytes, "
                "more than the file can hold",
            )
        self.file.seek(offset)
        step = CHUNK_BYTES - CHUNK_BYTES % dtype.itemsize
        for done in range(0, expected, step):
            wanted = min(step, expected - done)
            if len(chunk := self.file.read(wanted)) < wanted:
                raise DamagedFile(self.path, "it is truncated: the voxels end before the header says they do")
            yield np.frombuffer(chunk, dtype)
        surplus = 0
        while rest := self.file.read(_HARMLESS_PADDING_BYTES):
            surplus += len(rest)
            if surplus > min(_HARMLESS_PADDING_BYTES, max(expected - 1, 512)) and not has_footer:
                raise DamagedFile(self.path, "it holds more voxels than its header describes")


@contextmanager
def open_stream(path: Path) -> Iterator[VoxelStream]:
    """Goes by the content, since people rename .nii and .nii.gz files freely."""
    with path.open("rb") as file:
        size = path.stat().st_size
        if file.peek(2)[:2] != b"\x1f\x8b":
            yield VoxelStream(path, file, size)
            return
        with decompressing(path), gzip_ng.GzipNGFile(fileobj=file) as inflated:  # type: ignore[no-untyped-call]
            yield VoxelStream(path, inflated, size * MAX_DEFLATE_RATIO)


@contextmanager
def decompressing(path: Path) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise DamagedFile(path, "it is truncated: the compressed data ended early") from None
    except (OSError, zlib_ng.error) as error:  # type: ignore[misc]
        if getattr(error, "errno", None):  # the disk's fault, not the data's
            raise
        raise DamagedFile(path, f"it is corrupt: the compressed data or its checksum is bad ({error})") from None
