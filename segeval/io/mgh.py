"""FreeSurfer's .mgh and .mgz. The voxels are streamed."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from segeval.core.grid import Grid, check_shape
from segeval.core.mask import Mask
from segeval.io.headers import unplaced_grid
from segeval.io.source import DamagedFile, ReadRequest, Source, not_this_format
from segeval.io.stream import open_stream
from segeval.io.values import Volume, decode

_DATA_OFFSET = 284
_VOXEL_TYPES = {0: "u1", 1: ">i4", 3: ">f4", 4: ">i2", 10: ">u2"}


def probe(source: Source, request: ReadRequest) -> Grid:
    with _open_volume(source.path, request) as volume:
        return volume.grid


def read(source: Source, request: ReadRequest) -> Mask:
    with _open_volume(source.path, request) as volume:
        return decode(volume, request)


@contextmanager
def _open_volume(path: Path, request: ReadRequest) -> Iterator[Volume]:
    with open_stream(path) as stream:
        block = stream.file.read(_DATA_OFFSET)
        # The version is the last of four bytes. Newer files keep an intent in the two before it.
        if len(block) < _DATA_OFFSET or (block[0], block[3]) != (0, 1):
            raise not_this_format(path, "MGH")
        *shape, frames, voxel_type, _, has_geometry = struct.unpack_from(">6ih", block, 4)
        check_shape((frames, *shape[::-1]))
        if voxel_type not in _VOXEL_TYPES:
            raise DamagedFile(path, f"its header gives the unknown voxel type {voxel_type}")
        if has_geometry > 0:
            # Three numbers each: the spacing, the direction of each axis, and the position of the image's middle.
            rows = np.frombuffer(block, ">f4", 15, 30).reshape(5, 3)
            affine = np.eye(4, dtype=np.float32)
            affine[:3, :3] = rows[1:4].T * rows[0]
            affine[:3, 3] = rows[4] - affine[:3, :3] @ shape / 2
            grid = Grid.from_xyz(tuple(shape), affine)
        else:
            grid = unplaced_grid(shape, request.spacing_mm, path)
        chunks = stream.chunks(
            _DATA_OFFSET, np.dtype(_VOXEL_TYPES[voxel_type]), grid.box.size * frames, has_footer=True
        )
        yield Volume(str(path), grid, chunks, frames)
