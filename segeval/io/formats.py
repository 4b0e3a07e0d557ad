"""Which files are masks, and which reader takes each. Readers are imported when first needed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from segeval.core.alignment import align
from segeval.core.grid import Grid, GridError
from segeval.core.mask import Mask, ProbabilityMap
from segeval.errors import InputError
from segeval.io.dicom import DICOM_HEAD_BYTES, starts_like_dicom
from segeval.io.headers import with_given_spacing
from segeval.io.source import ReadRequest, Source
from segeval.notes import Note


class Reader(Protocol):
    """A module of this package."""

    def probe(self, source: Source, request: ReadRequest) -> Grid | None:
        """The grid, from the header alone; None if the file has none of its own."""

    def read(self, source: Source, request: ReadRequest) -> Mask: ...


class DetachedReader(Reader, Protocol):
    """A reader whose headers may keep their voxels in other files."""

    def data_files(self, header: Path) -> tuple[Path, ...]:
        """Those files. It never raises: reading says what is wrong."""


# A new format needs a Reader module and a line here.
_EXTENSIONS = {
    "nifti": ".nii.gz .nii",
    "nrrd": ".seg.nrrd .nrrd .seg.nhdr .nhdr",
    "metaimage": ".mha .mhd",
    "mgh": ".mgz .mgh",
    "analyze": ".hdr.gz .hdr",
    "picture": ".png .tiff .tif .lsm .bmp .gif .jpg .jpeg",
    "itk": ".vtk .gipl.gz .gipl .mnc .mnc2 .mrc .rec .h5 .hdf5 .pic",
}
FORMAT_BY_EXTENSION = {extension: name for name, line in _EXTENSIONS.items() for extension in line.split()}
_KNOWN_EXTENSION = re.compile(rf"(?:{'|'.join(map(re.escape, FORMAT_BY_EXTENSION))})\Z")
_SHARED_READERS = {"analyze": "nifti"}  # any other format is read by the module of its name
_DICOM_EXTENSION = re.compile(r"(?<=.)((\.seg)?\.(dcm|dicom|ima)|\.seg)$", re.IGNORECASE)
_DETACHED_HEADERS = (".nhdr", ".mhd", ".hdr", ".hdr.gz")
_ANALYZE_VOXELS = re.compile(r"\.img(\.gz)?$", re.IGNORECASE)


def split_extension(file_name: str) -> tuple[str, str | None]:
    """The name without its format's extension, in any letter case, and that format unless it is DICOM."""
    if match := _KNOWN_EXTENSION.search(file_name.lower()):
        return file_name[: -len(match[0])], FORMAT_BY_EXTENSION[match[0]]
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
    parts = (part for source in sources for part in dict(source.structures).values() or [source])
    for format_name in {part.format for part in parts}:
        _reader(format_name)


def probe_grid(source: Source, request: ReadRequest) -> Grid | None:
    if source.structures:
        grids = [grid for _, part in source.structures if (grid := probe_grid(part, request))]
        return _widest(grids) if grids else None
    with _as_input_errors(source):
        grid = _reader(source.format).probe(source, request)
        return None if grid is None else with_given_spacing(grid, request, source.path)


def read_mask(source: Source, request: ReadRequest) -> Mask:
    with _as_input_errors(source):
        if source.structures:
            return _read_structures(source, request)
        mask = _reader(source.format).read(source, request)
        grid = with_given_spacing(mask.grid, request, source.path)
        return mask if grid is mask.grid else replace(mask, grid=grid)


@cache
def _reader(format_name: str) -> Reader:
    return cast(Reader, import_module(f"segeval.io.{_SHARED_READERS.get(format_name, format_name)}"))


def _read_structures(source: Source, request: ReadRequest) -> Mask:
    """A file for each structure. All that is not zero in a file belongs to its structure."""
    parts = {name: read_mask(part, replace(request, binary=True)) for name, part in source.structures}
    grid = _widest([part.grid for part in parts.values()])
    base = next(part for part in parts.values() if part.grid is grid)
    structures, maps, notes = {}, {}, [note for part in parts.values() for note in part.notes]
    for name, part in parts.items():
        region = part.joined()
        if not region and not part.probability_maps:
            structures[name] = region  # an empty file's grid is often a placeholder
            continue
        # Each file may be cropped to its structure, so the fields of view need not meet.
        alignment = align(
            part.grid, grid, part.source_name, base.source_name, may_lie_apart=part.grid.flat_axis is None
        )
        structures[name] = alignment.region(region)
        if part.probability_maps:
            maps[name] = alignment.field(reduce(ProbabilityMap.maximum, part.probability_maps.values()))
        if alignment.kind == "resampled":
            wording = "{name} was resampled onto the grid of the other structures"
            notes.append(Note("resampled_structure", wording, data={"name": name}))
        if len(part.structures) > 1:
            data = {"count": len(part.structures), "name": name}
            notes.append(Note("joined_labels", "the {count} labels in the file of {name} were joined", data=data))
    threshold = next((part.threshold for part in parts.values() if part.probability_maps), None)
    return Mask(str(source.path), grid, structures, maps, threshold, tuple(dict.fromkeys(notes)))


def _widest(grids: list[Grid]) -> Grid:
    return max(grids, key=lambda grid: (not grid.is_crop, grid.box.size))


@contextmanager
def _as_input_errors(source: Source) -> Iterator[None]:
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
