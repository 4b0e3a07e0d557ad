"""Raw or compressed voxels from one file or many, a chunk at a time."""

import bz2
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from segeval.core.region import Array, changes
from segeval.io.chunks import CHUNK_BYTES
from segeval.io.source import DamagedFile
from segeval.io.values import MAX_LABELS

MAX_DEFLATE_RATIO = 1032
_HARMLESS_PADDING_BYTES = 4096
Encoding = Literal["raw", "gzip", "zlib", "bzip2", "text"]
AT_THE_END = -1  # in place of a number of bytes to skip: the voxels end with the file
_MAX_RATIO = {"gzip": MAX_DEFLATE_RATIO, "zlib": MAX_DEFLATE_RATIO, "bzip2": 2**21}
_COMPRESSED_BLOCK_BYTES = 2**15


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
        with decompressing(path), gzip_ng.GzipNGFile(fileobj=file) as decompressed:  # type: ignore[no-untyped-call]
            yield VoxelStream(path, decompressed, size * MAX_DEFLATE_RATIO)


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


@dataclass(frozen=True)
class Storage:
    header: Path
    files: tuple[Path, ...]  # each holds an equal part of the voxels
    encoding: Encoding
    dtype: np.dtype[Any]
    start: int = 0  # bytes before the encoded data
    skipped_lines: int = 0  # after those
    skipped_bytes: int = 0  # of the decoded data

    def channels(self, voxels: int, count: int, *, interleaved: bool) -> Iterator[Array]:
        """Flat pieces, a channel after a channel."""
        if count == 1 or not interleaved:
            yield from self._chunks(voxels * count, 1)
            return
        if count > MAX_LABELS:
            raise DamagedFile(self.header, f"its header claims {count:,} channels, above the limit of {MAX_LABELS:,}")
        # Kept as runs of equal voxels, so that the file is read once and the volume is never in memory.
        all_starts, all_values, filled = [], [], 0
        for chunk in self._chunks(voxels, count):
            differing = (chunk[count:] != chunk[:-count]).nonzero()[0] // count + 1
            starts = np.append(0, changes(differing)[1])
            all_starts.append(starts + filled)
            all_values.append(chunk.reshape(-1, count)[starts])
            filled += len(chunk) // count
        starts = np.concatenate(all_starts)
        for values in np.concatenate(all_values).T:
            kept, values = changes(values)
            yield from _expanded(starts[kept], values, voxels)

    def _chunks(self, voxels: int, values_each: int) -> Iterator[Array]:
        per_file, rest = divmod(voxels, len(self.files))
        if rest:
            raise DamagedFile(self.header, f"its {len(self.files)} data files cannot hold equal parts of the image")
        for path in self.files:
            if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
                raise DamagedFile(self.header, f"its data file {path} is missing", "Keep the two files together")
            with path.open("rb") as file:
                file.seek(min(self.start, path.stat().st_size))
                for _ in zip(range(self.skipped_lines), file, strict=False):
                    pass
                if self.encoding == "text":
                    yield from _written_out(file, path, self.dtype, per_file * values_each, values_each)
                else:
                    voxel = np.dtype((np.void, self.dtype.itemsize * values_each))
                    yield from (chunk.view(self.dtype) for chunk in self._decoded(file, path, voxel, per_file))

    def _decoded(self, file: io.BufferedReader, path: Path, voxel: np.dtype[Any], count: int) -> Iterator[Array]:
        size, start = path.stat().st_size, file.tell()
        if self.encoding == "raw":
            surplus = max(size - start - count * voxel.itemsize, 0)
            start += surplus if self.skipped_bytes == AT_THE_END else self.skipped_bytes
            yield from VoxelStream(path, file, size).chunks(start, voxel, count)
            return
        if self.skipped_bytes == AT_THE_END:
            raise DamagedFile(self.header, "its header does not say where the compressed voxels begin")
        opener: Any = {"gzip": gzip_ng.open, "bzip2": bz2.open, "zlib": _ZlibFile}[self.encoding]
        with decompressing(path), opener(file) as decoded:
            capacity = (size - start) * _MAX_RATIO[self.encoding]
            yield from VoxelStream(path, decoded, capacity).chunks(self.skipped_bytes, voxel, count)


class _ZlibFile(io.BufferedIOBase):
    """A zlib stream, read forward. Like a gzip file, it raises EOFError if it is cut."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._decompressor = file, zlib_ng.decompressobj(32 + zlib_ng.MAX_WBITS)  # also takes a gzip header

    def seek(self, offset: int, whence: int = 0) -> int:
        """From the start, and only once."""
        self.read(offset)
        return offset

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None
        parts = []
        while size > 0 and not self._decompressor.eof:
            block = self._decompressor.unconsumed_tail or self._file.read(_COMPRESSED_BLOCK_BYTES)
            parts.append(self._decompressor.decompress(block, size))
            if not block and not parts[-1] and not self._decompressor.eof:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)


def _written_out(file: BinaryIO, path: Path, dtype: np.dtype[Any], count: int, values_each: int) -> Iterator[Array]:
    """Numbers between spaces or commas. Only small images are stored so."""
    try:
        values = np.array(file.read().replace(b",", b" ").split(), np.float64 if dtype.kind == "f" else np.int64)
    except (ValueError, OverflowError):
        raise DamagedFile(path, "it is corrupt: its voxels are stored as text, and one is not a number") from None
    if len(values) != count:
        state = "truncated" if len(values) < count else "damaged"
        raise DamagedFile(path, f"it is {state}: it holds {len(values):,} values, and its header says {count:,}")
    step = CHUNK_BYTES // values.itemsize * values_each
    return (values[start : start + step] for start in range(0, count, step))


def _expanded(starts: Array, values: Array, count: int) -> Iterator[Array]:
    """Runs as flat pieces again."""
    step = CHUNK_BYTES // values.itemsize
    for low in range(0, count, step):
        high = min(low + step, count)
        first, last = starts.searchsorted(low, "right") - 1, starts.searchsorted(high)
        if last - first == 1:
            yield np.full(high - low, values[first], values.dtype)
        else:
            yield values[first:last].repeat(np.diff(np.maximum(starts[first:last], low), append=high))


def existing(files: tuple[Path, ...]) -> tuple[Path, ...]:
    """Only regular files are hashed: a header may name a pipe or a device."""
    return tuple(filter(os.path.isfile, files))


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
