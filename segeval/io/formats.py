"""Which files are masks, and which reader takes each. Readers are imported when first needed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from segeval.core.grid import Grid, GridError
from segeval.core.mask import Mask
from segeval.errors import InputError
from segeval.io.dicom import DICOM_HEAD_BYTES, starts_like_dicom
from segeval.io.source import ReadRequest, Source
from segeval.io.unplaced import with_given_spacing


class Reader(Protocol):
    """A module of this package."""

    def probe(self, source: Source, request: ReadRequest) -> Grid | None:
        """The grid, from the header alone; None if the file has none of its own."""

    def read(self, source: Source, request: ReadRequest) -> Mask: ...


class DetachedReader(Reader, Protocol):
    """A reader whose headers may keep their voxels in other files."""

    def data_files(self, header: Path) -> tuple[Path, ...]:
        """Those files. It never raises: reading says what is wrong."""


# Longer extensions come before those that end them.
FORMAT_BY_EXTENSION = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".seg.nrrd": "nrrd",
    ".nrrd": "nrrd",
    ".seg.nhdr": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".mgz": "mgh",
    ".mgh": "mgh",
    ".hdr.gz": "analyze",
    ".hdr": "analyze",
    ".png": "picture",
    ".tiff": "picture",
    ".tif": "picture",
    ".lsm": "picture",
    ".bmp": "picture",
    ".gif": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".vtk": "itk",
    ".gipl.gz": "itk",
    ".gipl": "itk",
    ".mnc": "itk",
    ".mnc2": "itk",
    ".mrc": "itk",
    ".rec": "itk",
    ".h5": "itk",
    ".hdf5": "itk",
    ".pic": "itk",
}
_DICOM_EXTENSION = re.compile(r"(?<=.)((\.seg)?\.(dcm|dicom|ima)|\.seg)$", re.IGNORECASE)
_DETACHED_HEADERS = (".nhdr", ".mhd", ".hdr", ".hdr.gz")
_ANALYZE_VOXELS = re.compile(r"\.img(\.gz)?$", re.IGNORECASE)


def split_extension(file_name: str) -> tuple[str, str | None]:
    """The name without its format's extension, in any letter case, and that format unless it is DICOM."""
    lower = file_name.lower()
    for extension, format_name in FORMAT_BY_EXTENSION.items():
        if lower.endswith(extension):
            return file_name[: -len(extension)], format_name
    return _DICOM_EXTENSION.sub("", file_name), None


def is_dicom(file: Path) -> bool:
    """By its content, since DICOM files have any names. A .dcm file that is something else is a damaged one."""
    if file.name.lower().endswith((".dcm", ".dicom")):
        return True
    try:
        with file.open("rb", buffering=0) as stream:
            return starts_like_dicom(stream.read(DICOM_HEAD_BYTES))
    except OSError:
        return False


def sources_among(files: Sequence[Path]) -> list[Source]:
    """The masks among the files of one folder that their extensions reveal."""
    formats = ((file, split_extension(file.name)[1]) for file in files)
    sources = [_source(file, format_name) for file, format_name in formats if format_name]
    data_files = {file for source in sources for file in source.files[1:]}
    return [source for source in sources if source.path not in data_files] if data_files else sources


def header_of(file: Path) -> Path:
    """The .hdr beside an .img. Any other file is its own header."""
    stem, is_voxels = _ANALYZE_VOXELS.subn("", file.name)
    headers = (file.with_name(stem + extension) for extension in (".hdr", ".hdr.gz", ".HDR", ".HDR.GZ"))
    return next((header for header in headers if header.is_file()), file) if is_voxels else file


def _source(file: Path, format_name: str) -> Source:
    if file.name.lower().endswith(_DETACHED_HEADERS):
        data_files = cast(DetachedReader, _reader(format_name)).data_files(file)
        return Source(file, format_name, (file, *(data for data in data_files if data != file)))
    return Source(file, format_name, (file,))


def preload(sources: Iterable[Source]) -> None:
    """Import the readers once, before workers are forked."""
    parts = (part for source in sources for part in (source, *dict(source.structures).values()))
    for format_name in {part.format for part in parts}:
        _reader(format_name)


def probe_grid(source: Source, request: ReadRequest) -> Grid | None:
    with _in_users_words(source):
        grid = _reader(source.format).probe(source, request)
        return None if grid is None else with_given_spacing(grid, request, source.path)


def read_mask(source: Source, request: ReadRequest) -> Mask:
    with _in_users_words(source):
        mask = _reader(source.format).read(source, request)
        grid = with_given_spacing(mask.grid, request, source.path)
        return mask if grid is mask.grid else replace(mask, grid=grid)


def _reader(format_name: str) -> Reader:
    return cast(Reader, import_module(f"segeval.io.{format_name}"))


@contextmanager
def _in_users_words(source: Source) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # damaged headers overflow; the checks on the result refuse them
            yield
    except GridError as error:
        raise InputError(source.path, str(error), "Save it again with the scan's geometry") from None
    except OSError as error:
        raise unreadable(error, source.path) from None


def unreadable(error: OSError, path: Path) -> InputError:
    cause = f"it cannot be read ({error.strerror or error})"
    return InputError(
        error.filename or path, cause, "Check that the file, or the link's target, exists and is readable"
    )
