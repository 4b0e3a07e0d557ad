"""A DICOM file's frames: their pixel values, and where they lie in the patient."""

import math
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options
from zlib_ng import zlib_ng

from segeval.core.grid import LPS_TO_RAS, MAX_AXIS_VOXELS, Box, Floats, Grid, Index
from segeval.core.region import Array, Runs
from segeval.errors import InputError
from segeval.io.chunks import CHUNK_BYTES
from segeval.io.dicom.header import UNDEFINED_LENGTH, Header, Item, frame_of_reference, parsing, shown_uid
from segeval.io.headers import unplaced_grid
from segeval.io.source import DamagedFile
from segeval.io.stream import captured_stderr

MAX_COMPRESSED_FRAME_PIXELS = 2**27
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_COMPRESSIONS = (
    uid.RLELossless,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
)
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
_UNDECODABLE = "its pixels cannot be decoded: they are damaged, or the header describes them wrongly"


def stored_shape(header: Header) -> Index:
    """Frames, rows and columns, checked against what the file holds."""
    if header.pixels is None:
        raise DamagedFile(header.path, "it holds no pixels: it is truncated, or was saved without them")
    if header.integer("SamplesPerPixel") not in (None, 1):
        raise InputError(header.path, "its pixels are colours", "Save it as a label map")
    sizes = {"NumberOfFrames": header.integer("NumberOfFrames") or 1}
    sizes |= {keyword: header.integer(keyword) or 0 for keyword in ("Rows", "Columns", "BitsAllocated")}
    for keyword, size in sizes.items():
        if not 1 <= size <= MAX_AXIS_VOXELS:
            raise header.damaged(keyword)
    frames, rows, columns, bits = sizes.values()
    if header.pixels.length == UNDEFINED_LENGTH:
        if rows * columns > MAX_COMPRESSED_FRAME_PIXELS:
            cause = f"its header claims compressed frames of {columns}x{rows} pixels, which is above the limit of 2^27"
            raise InputError(header.path, cause, "Export it again, uncompressed")
        return frames, rows, columns
    expected = math.ceil(frames * rows * columns * bits / 8)
    if not expected <= header.pixels.length <= expected + 8:
        cause = f"its header describes {expected:,} bytes of pixels, but it stores {header.pixels.length:,}"
        raise DamagedFile(header.path, cause)
    return frames, rows, columns


def frames_of(header: Header) -> Iterator[Array]:
    count, rows, columns = shape = stored_shape(header)
    assert header.pixels is not None
    if header.pixels.length != UNDEFINED_LENGTH and header.integer("BitsAllocated") == 1:
        runs = _runs_of_bits(header, shape)
        yield from (runs.to_array(Box.of_shape((1, rows, columns), (frame, 0, 0)))[0] for frame in range(count))
        return
    with header.open_pixels() as stream, parsing(header.path, _UNDECODABLE):
        options = as_pixel_options(header.dataset, number_of_frames=count, samples_per_pixel=1)
        options |= {"pixel_keyword": header.pixels.keyword, "photometric_interpretation": "MONOCHROME2"}
        if header.pixels.length == UNDEFINED_LENGTH:
            frames = (_decompressed(stored, header, options) for stored in _compressed_frames(header, stream, count))
        else:
            _check_complete(header, stream)
            is_little_endian = header.dataset.original_encoding[1]
            decoder = get_decoder(uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian)
            frames = (frame for frame, _ in decoder.iter_array(stream, pixel_vr=header.pixels.vr or "OW", **options))
        for _ in range(count):
            yield next(frames).reshape(rows, columns)


def runs_of(header: Header) -> Runs:
    """The runs of all frames, with the frame's number for the index of the slice."""
    shape = stored_shape(header)
    assert header.pixels is not None
    if header.pixels.length != UNDEFINED_LENGTH and header.integer("BitsAllocated") == 1:
        return _runs_of_bits(header, shape)
    return Runs.joined([Runs.from_array(frame[None], (n, 0, 0)) for n, frame in enumerate(frames_of(header))])


def _runs_of_bits(header: Header, shape: Index) -> Runs:
    """Frames of single bits follow each other without padding. Only the words in which a bit changes are unpacked."""
    assert header.pixels is not None
    box, toggles, carry = Box.of_shape(shape), [], np.zeros(1, "<u8")
    is_swapped = header.pixels.vr == "OW" and not header.dataset.original_encoding[1]
    with header.open_pixels() as stream:
        _check_complete(header, stream)
        for first_byte in range(0, header.pixels.length, CHUNK_BYTES):
            stored = stream.read(min(CHUNK_BYTES, header.pixels.length - first_byte))
            words = np.frombuffer(stored + bytes(-len(stored) % 8), "<u8")
            words = words.view("u2").byteswap().view("<u8") if is_swapped else words
            changed = words ^ (words << 1) ^ np.concatenate((carry, words[:-1] >> 63))
            carry = words[-1:] >> 63
            places = (changed != 0).nonzero()[0]
            bits = np.unpackbits(changed[places].view(np.uint8), bitorder="little").view(bool).nonzero()[0]
            toggles.append(first_byte * 8 + places[bits >> 6] * 64 + (bits & 63))
    positions = np.concatenate(toggles)
    positions = positions[positions < box.size]
    return Runs.from_changes(positions, (np.arange(1, len(positions) + 1) & 1).astype(np.uint8), box)


def _check_complete(header: Header, stream: BinaryIO) -> None:
    assert header.pixels is not None
    if stream.seek(0, 2) < header.pixels.offset + header.pixels.length:
        raise DamagedFile(header.path, "it is truncated: the pixels end before the header says they do")
    stream.seek(header.pixels.offset)


def _compressed_frames(header: Header, stream: BinaryIO, count: int) -> Iterator[bytes]:
    stored = stream.read()
    if _END_OF_FRAGMENTS not in stored:
        raise DamagedFile(header.path, "it is truncated: the compressed pixels end early")
    return generate_frames(stored, number_of_frames=count)


def _decompressed(stored: bytes, header: Header, options: dict[str, Any]) -> Array:
    syntax = header.dataset.file_meta.get("TransferSyntaxUID", "")
    pixels, bits = options["rows"] * options["columns"], options["bits_allocated"]
    options = options | {"number_of_frames": 1, "extended_offsets": None}
    if bits == 1:
        options |= {"bits_allocated": 8}
    if syntax == _DEFLATED_FRAMES:
        size = math.ceil(pixels * bits / 8)
        inflated = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS).decompress(stored, size)
        if bits == 1:
            return _unpacked(np.frombuffer(inflated, np.uint8, size), pixels)
        return get_decoder(uid.ExplicitVRLittleEndian).as_array(inflated, **options)[0]
    if syntax not in _COMPRESSIONS:
        cause = f"its pixels are compressed in a way that segeval cannot read (transfer syntax {shown_uid(syntax)})"
        raise InputError(header.path, cause, "Export it again, uncompressed")
    decoder, fragment = get_decoder(syntax), encapsulate([stored])
    if syntax == uid.RLELossless and bits == 1:
        with suppress(RuntimeError):  # some writers spend a byte on each pixel
            return decoder.as_array(fragment, **options)[0]
        options |= {"rows": 1, "columns": math.ceil(pixels / 8), "bits_stored": 8}
        return _unpacked(decoder.as_array(fragment, validate=False, **options)[0], pixels)
    if not decoder.is_available or syntax == uid.JPEGExtended12Bit:
        if stored.startswith(b"\xff\xd8"):  # not JPEG 2000
            _check_jpeg_frame(stored, options)
        return _decoded_by_itk(fragment, syntax, options)
    return decoder.as_array(fragment, **options)[0]


def _unpacked(packed: Array, pixels: int) -> Array:
    return np.unpackbits(packed.reshape(-1), count=pixels, bitorder="little")


def _check_jpeg_frame(stored: bytes, options: dict[str, Any]) -> None:
    """ITK's decoders end the process on a frame that is not as the DICOM header describes it."""
    start = 2
    while stored[start + 1] not in _JPEG_FRAME_MARKERS:
        start += 1 if stored[start + 1] == 0xFF else 2 + int.from_bytes(stored[start + 2 : start + 4])
    bits, *shape = struct.unpack_from(">BHHB", stored, start + 4)
    if not 2 <= bits <= min(options["bits_allocated"], 16) or shape != [options["rows"], options["columns"], 1]:
        raise ValueError(bits, shape)


def _decoded_by_itk(fragment: bytes, syntax: str, options: dict[str, Any]) -> Array:
    """Lossless JPEG and JPEG-LS. ITK is given the frame alone, so that it rescales nothing."""
    import SimpleITK as sitk

    frame = Dataset()
    frame.file_meta = FileMetaDataset()
    frame.file_meta.TransferSyntaxUID = uid.UID(syntax)
    frame.SOPClassUID, frame.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    frame.Rows, frame.Columns, frame.SamplesPerPixel = options["rows"], options["columns"], 1
    frame.BitsAllocated, frame.BitsStored = options["bits_allocated"], options["bits_stored"]
    frame.HighBit, frame.PixelRepresentation = options["bits_stored"] - 1, options["pixel_representation"]
    frame.PhotometricInterpretation, frame.PixelData = "MONOCHROME2", fragment
    with tempfile.TemporaryDirectory() as folder, captured_stderr() as printed:
        frame.save_as(path := Path(folder, "frame.dcm"), enforce_file_format=True)
        pixels: Array = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
    if b"Corrupt JPEG data" in printed:  # libjpeg only warns of this, and makes up the pixels
        raise ValueError(printed)
    return pixels


GIVE_SERIES = "Put the DICOM series that it was drawn on beside it, or give --images DIR"
THICKEST_SLICE_MM = 10.1
_ROUNDING_MM = 0.011  # between two positions that were written with two decimals


class Frames:
    """The frames of one file."""

    def __init__(self, header: Header) -> None:
        self.header, self.shape = header, stored_shape(header)
        self._own = header.items("PerFrameFunctionalGroupsSequence")
        self._shared = header.items("SharedFunctionalGroupsSequence")
        if self._own and len(self._own) != self.shape[0]:
            raise header.damaged("PerFrameFunctionalGroupsSequence")

    def group(self, keyword: str) -> list[Item]:
        """For each frame its own functional group, else the shared one, else the header, where older images have it."""
        common = next((item for shared in self._shared for item in shared.items(keyword)), self.header)
        return [next(iter(own.items(keyword)), common) for own in self._own] or [common] * self.shape[0]

    def numbers(self, group: str, keyword: str, count: int) -> Floats | None:
        """A row for each frame, or None if no frame has the element."""
        items = self.group(group)
        parsed = {key: item.numbers(keyword, count) for key, item in {id(item): item for item in items}.items()}
        rows = [row for item in items if (row := parsed[id(item)]) is not None]
        if 0 < len(rows) < len(items):
            raise self.header.damaged(keyword)
        return np.array(rows) if rows else None

    def stated_mm(self, keyword: str) -> float | None:
        """SliceThickness or SpacingBetweenSlices, which some writers give a sign."""
        return abs(self._measures.number(keyword) or self.header.number(keyword) or 0) or None

    @cached_property
    def _measures(self) -> Item:
        return self.group("PixelMeasuresSequence")[0]


@dataclass(frozen=True)
class Planes:
    """Parallel frames of one size, in RAS millimetres."""

    size: Index  # rows and columns
    axes_mm: Floats  # two columns: the step to the next row, and that to the next column
    origins_mm: Floats  # a row for each frame
    frame_of_reference: str | None
    patient_id: str | None = field(repr=False)

    @cached_property
    def normal(self) -> Floats:
        across: Floats = np.cross(self.axes_mm[:, 1], self.axes_mm[:, 0])
        return across / np.linalg.norm(across)

    @cached_property
    def heights_mm(self) -> Floats:
        return self.origins_mm @ self.normal

    def grid(self, slices: int, step_mm: Floats, origin_mm: Floats, *, is_crop: bool = False) -> Grid:
        affine = np.eye(4)
        affine[:3] = np.column_stack((step_mm, self.axes_mm, origin_mm))
        return self.own(Grid((slices, *self.size), affine, is_crop=is_crop))

    def own(self, grid: Grid) -> Grid:
        """A grid, with the frame of reference and the patient of these frames."""
        return replace(grid, frame_of_reference=self.frame_of_reference, patient_id=self.patient_id)


def planes_of(files: Sequence[Frames]) -> Planes | None:
    """The frames of all the files, in their order. None if they give no position."""
    origins, axes = [], []
    for file in files:
        positions = file.numbers("PlanePositionSequence", "ImagePositionPatient", 3)
        directions = file.numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
        if positions is None or directions is None:
            if len(files) == 1:
                return None
            raise file.header.damaged("ImagePositionPatient" if positions is None else "ImageOrientationPatient")
        spacing = file.numbers("PixelMeasuresSequence", "PixelSpacing", 2)
        if spacing is None or spacing.min() <= 0:
            raise file.header.damaged("PixelSpacing")
        # The orientation begins with the direction along a row, and the spacing with the distance between rows.
        directions = directions.reshape(-1, 2, 3)[:, ::-1]
        lengths = np.linalg.norm(directions, axis=2, keepdims=True)
        if np.abs(lengths - 1).max() > 0.02 or np.abs(directions.prod(axis=1).sum(axis=1)).max() > 0.02:
            raise file.header.damaged("ImageOrientationPatient")
        axes.append(directions / lengths * spacing[:, :, None] * LPS_TO_RAS)
        origins.append(positions * LPS_TO_RAS)
        is_alike = np.abs(axes[-1] - axes[0][0]).max() <= 1e-3 * spacing.max() and file.shape[1:] == files[0].shape[1:]
        if not is_alike:
            cause = "its frames differ in orientation, size or pixel spacing"
            if file is not files[0]:
                cause = f"it differs from {files[0].header.path.name} in orientation, size or pixel spacing"
            raise InputError(file.header.path, cause, "Give one stack of parallel slices")
    frame = frame_uid(files[0].header)
    if len(files) > 2 and not any(frame_uid(file.header) == frame for file in files[1:]):
        frame = None  # the writer made one up for each slice
    return Planes(files[0].shape[1:], axes[0][0].T, np.concatenate(origins), frame, patient_id(files[0].header))


def frame_uid(header: Item) -> str | None:
    text = frame_of_reference(header)
    return text if shown_uid(text) == text else None


def patient_id(header: Item) -> str | None:
    """Only for comparing. It is never shown."""
    return header.text("PatientID").casefold() or None


def picture_grid(file: Frames, spacing_mm: tuple[float, ...] | None) -> Grid:
    """For one slice with no position, such as a radiograph's."""
    stored = file.numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    pixel_mm = file.header.numbers("ImagerPixelSpacing", 2) if stored is None else stored[0]
    if pixel_mm is not None:
        spacing_mm = (*pixel_mm[::-1].tolist(), file.stated_mm("SliceThickness") or 1.0)
    return unplaced_grid(file.shape[:0:-1], spacing_mm, file.header.path)


def tolerance_mm(step_mm: float) -> float:
    """How far a slice may lie from its place: 1% of a step, or what rounding explains."""
    return min(max(0.01 * step_mm, _ROUNDING_MM), 0.1 * step_mm)


def levels(heights: Floats, tolerance: float) -> tuple[Floats, NDArray[np.intp]]:
    """The distinct heights in ascending order, and which of them each height is."""
    order = heights.argsort(kind="stable")
    is_new = np.diff(heights[order], prepend=-np.inf) > tolerance
    which = np.empty(len(heights), np.intp)
    which[order] = is_new.cumsum() - 1
    return heights[order][is_new], which


def fitted_step_mm(levels_mm: Floats, step_mm: float) -> float | None:
    """The exact step near `step_mm` of which every gap between the levels is a multiple, if there is one."""
    counts = np.append(0, (np.diff(levels_mm) / step_mm).round().cumsum())
    rises_mm, tolerance = levels_mm - levels_mm[0], tolerance_mm(step_mm)
    if (np.diff(counts) < 1).any():
        return None
    for fitted in (step_mm, float(rises_mm[-1] / max(counts[-1], 1))):
        if abs(fitted - step_mm) <= tolerance and np.abs(rises_mm - counts * fitted).max() <= tolerance:
            return fitted
    return None


def extended(grid: Grid, box: Box) -> tuple[Grid, Index]:
    """The grid grown to hold the box, and what that adds to its indices."""
    whole = grid.box.hull(box)
    affine = grid.affine.copy()
    affine[:3, 3] += grid.axes_mm @ whole.low
    return replace(grid, shape=whole.shape, affine=affine), tuple(-low for low in whole.low)
