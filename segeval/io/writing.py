"""Masks as the bytes of a file. Every mask that segeval writes goes through here."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
from zlib_ng import zlib_ng

from segeval.core.grid import LPS_TO_RAS, Box, Grid, is_sheared, transform
from segeval.core.region import Region, Runs, valued_runs
from segeval.io.nifti_header import NIFTI2_BYTES, parse_header
from segeval.io.source import Source
from segeval.io.stream import open_stream

WRITABLE = ("nii.gz", "nii", "nrrd", "mha", "png")
_SLAB_VOXELS = 2**20
_NIFTI1_MOST_VOXELS_A_SIDE = 32767


def label_map(parts: Iterable[tuple[int, Region]]) -> Runs:
    """Regions that share no voxel, each with its value, in the smallest type that holds the values."""
    runs = valued_runs(parts)
    dtype = np.result_type(*map(np.min_scalar_type, (runs.values.min(initial=0), runs.values.max(initial=0))))
    return Runs(runs.starts, runs.stops, runs.values.astype(dtype))


def default_extension(grid: Grid) -> str:
    """A 2D image stays one, since NIfTI would give its pixels a size."""
    return "nii.gz" if grid.physical else "png" if grid.shape[0] == 1 else "tif"


def stored_axes(source: Source, grid: Grid) -> int:
    """2 for a file that has no third axis, which a grid does not record."""
    if grid.shape[0] > 1 or source.format not in ("nifti", "nrrd", "metaimage"):
        return 3
    if source.format == "nifti":
        with open_stream(source.path) as stream:
            return 2 if parse_header(stream.file.read(NIFTI2_BYTES), source.path).dim[0] == 2 else 3
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(source.path))
    with suppress(RuntimeError):
        reader.ReadImageInformation()
    return 2 if reader.GetDimension() == 2 else 3


def structure_file(case: str, structure: str, extension: str) -> str:
    """The name that the pattern {case}/{label}.<extension> reads."""
    return f"{case}/{safe_name(structure)}.{extension}"


def safe_name(name: str) -> str:
    """For a file or a folder. What no file name may hold is escaped."""
    safe = "".join(quote(char, safe="") if char in '%/\\:*?"<>|' or not char.isprintable() else char for char in name)
    return f"_{safe}" if safe.startswith(".") else safe


def mask_bytes(runs: Runs, grid: Grid, extension: str = "nii.gz", *, slope: float = 1.0, axes: int = 3) -> bytes:
    """The file for these voxels. The grid grows where they reach beyond it. Only NIfTI stores a `slope`.

    With `axes` = 2, a single slice is stored without its third axis.
    """
    box = grid.box.hull(runs.box) if runs else grid.box
    if box != grid.box:
        affine = grid.affine.copy()
        affine[:3, 3:] = transform(grid.affine, np.array(box.low)[:, None])
        grid = replace(grid, shape=box.shape, affine=affine)
    axes = axes if box.shape[0] == 1 else 3
    if extension in ("png", "tif"):
        return _picture(runs, box, extension)
    if extension in ("nrrd", "mha"):
        return _through_itk(runs, box, grid, extension, axes)
    blocks = _nifti(runs, box, grid, slope, axes)
    if extension == "nii":
        return b"".join(blocks)
    deflater = zlib_ng.compressobj(wbits=31)  # gzip, with no time stamp
    return b"".join([*map(deflater.compress, blocks), deflater.flush()])


def _nifti(runs: Runs, box: Box, grid: Grid, slope: float, axes: int) -> Iterator[bytes]:
    """The header, then a slab at a time, so that the volume is never in memory."""
    from nibabel import Nifti1Header, Nifti2Header

    header = (Nifti1Header if max(grid.shape) <= _NIFTI1_MOST_VOXELS_A_SIDE else Nifti2Header)()
    header.set_data_shape(grid.shape[::-1][:axes])
    header.set_data_dtype(runs.values.dtype)
    header.set_xyzt_units("mm")
    header.set_slope_inter(slope, 0)
    header["pixdim"][1:4] = grid.spacing_mm[::-1]
    if grid.positioned:  # both forms, as readers differ in which they take
        # A qform cannot hold a shear, and one that comes near to it would misplace the voxels.
        header.set_qform(grid.xyz_affine, "unknown" if is_sheared(grid.axes_mm) else "scanner")
        header.set_sform(grid.xyz_affine, "scanner")
    header.set_data_offset(header.single_vox_offset)
    yield header.binaryblock.ljust(header.single_vox_offset, b"\0")
    planes = max(_SLAB_VOXELS // (box.shape[1] * box.shape[2]), 1)
    for first in range(box.low[0], box.high[0], planes):
        slab = Box((first, *box.low[1:]), (min(first + planes, box.high[0]), *box.high[1:]))
        start, stop = runs.first_indices[0].searchsorted((first, first + planes))
        if start < stop:
            yield runs.select(np.arange(start, stop)).to_array(slab).tobytes()
        else:
            yield bytes(slab.size * runs.values.itemsize)


def _picture(runs: Runs, box: Box, extension: str) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    first, *rest = map(Image.fromarray, runs.to_array(box))
    if extension == "png":
        first.save(file, "png")
    else:
        first.save(file, "tiff", save_all=True, append_images=rest, compression="tiff_adobe_deflate")
    return file.getvalue()


def _through_itk(runs: Runs, box: Box, grid: Grid, extension: str, axes: int) -> bytes:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(runs.to_array(box))
    affine, spacing_mm = np.diag(LPS_TO_RAS) @ grid.xyz_affine[:3], grid.spacing_mm[::-1]
    image.SetSpacing(spacing_mm.tolist())
    image.SetOrigin(affine[:, 3].tolist())
    image.SetDirection((affine[:, :3] / spacing_mm).ravel().tolist())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"mask.{extension}")
        sitk.WriteImage(image[:, :, 0] if axes == 2 else image, path, useCompression=True)
        return path.read_bytes()
