"""A .hdr with its .img, either perhaps gzipped: a NIfTI pair, or plain Analyze 7.5."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti2 import Nifti2Header

from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Array
from segeval.errors import InputError
from segeval.io.nifti import describe, parse_header
from segeval.io.source import DamagedFile, ReadRequest, Source
from segeval.io.stream import existing, open_stream
from segeval.io.values import Volume, decode

# Analyze keeps other things in these bytes. The scale is where SPM put it, and where NIfTI has it.
_ONLY_IN_NIFTI = ("intent_code", "xyzt_units", "qform_code", "sform_code")


def data_files(header: Path) -> tuple[Path, ...]:
    stem = re.sub(r"\.hdr(\.gz)?$", "", header.name, flags=re.IGNORECASE)
    spellings = ((".img", ".IMG"), (".img.gz", ".IMG.GZ", ".IMG.gz"))
    found = (existing(tuple(header.with_name(stem + ending) for ending in endings)) for endings in spellings)
    return tuple(files[0] for files in found if files)


def probe(source: Source, request: ReadRequest) -> Grid:
    return _volume(source.path, request).grid


def read(source: Source, request: ReadRequest) -> Mask:
    return decode(_volume(source.path, request), request)


def _volume(path: Path, request: ReadRequest) -> Volume:
    with open_stream(path) as stream:
        header = parse_header(stream.file.read(Nifti2Header.sizeof_hdr), path)
        while stream.file.read(2**16):  # past any extensions, to the checksum
            pass
    if header["magic"].item() not in (header.pair_magic, header.single_magic):
        for name in _ONLY_IN_NIFTI:
            header[name] = 0
        header["dim"][4:][header["dim"][4:] == 0] = 1  # old writers count an axis of time, and leave it empty
    offset = float(header["vox_offset"])
    if not (math.isfinite(offset) and offset >= 0):
        raise DamagedFile(path, "its header does not say where the voxels begin")

    def chunks(dtype: np.dtype[Any], count: int) -> Iterator[Array]:
        with open_stream(_image_file(path)) as voxels:
            yield from voxels.chunks(int(offset), dtype, count)

    return describe(header, path, chunks, request.spacing_mm)


def _image_file(header: Path) -> Path:
    files = data_files(header)
    if not files:
        raise DamagedFile(header, "its .img file, which holds the voxels, is missing", "Keep the two files together")
    if len(files) > 1:
        raise InputError(header, f"both {files[0].name} and {files[1].name} lie beside it", "Keep one of them")
    return files[0]
