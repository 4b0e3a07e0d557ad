"""FreeSurfer's .mgh and .mgz: nibabel parses the header, and the voxels are streamed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader, header_dtype

from segeval.core.grid import Grid, check_shape
from segeval.core.mask import Mask
from segeval.io.headers import unplaced_grid
from segeval.io.source import DamagedFile, ReadRequest, Source, not_this_format
from segeval.io.stream import open_stream
from segeval.io.values import Volume, decode


def probe(source: Source, request: ReadRequest) -> Grid:
    with _open_volume(source.path, request) as volume:
        return volume.grid


def read(source: Source, request: ReadRequest) -> Mask:
    with _open_volume(source.path, request) as volume:
        return decode(volume, request)


@contextmanager
def _open_volume(path: Path, request: ReadRequest) -> Iterator[Volume]:
    with open_stream(path) as stream:
        block = stream.file.read(DATA_OFFSET)
        # The version is the last of four bytes. Newer files keep an intent in the two before it.
        if len(block) < DATA_OFFSET or (block[0], block[3]) != (0, 1):
            raise not_this_format(path, "MGH")
        header = MGHHeader(block[: header_dtype.itemsize], check=False)
        *shape, frames = header["dims"].tolist()
        check_shape((frames, *shape[::-1]))
        try:
            dtype = header.get_data_dtype()
        except KeyError:
            raise DamagedFile(path, f"its header gives the unknown voxel type {int(header['type'])}") from None
        # nibabel replaces geometry that is marked as absent, so the mark is read from the bytes.
        mark = header_dtype.fields["goodRASFlag"][1]
        if int.from_bytes(block[mark : mark + 2], signed=True) > 0:
            grid = Grid.from_xyz(tuple(shape), header.get_affine())
        else:
            grid = unplaced_grid(shape, request.spacing_mm, path)
        yield Volume(
            str(path), grid, stream.chunks(DATA_OFFSET, dtype, grid.box.size * frames, has_footer=True), frames
        )
