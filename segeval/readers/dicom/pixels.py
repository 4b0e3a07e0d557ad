"""A DICOM file's stored pixel values, a frame at a time."""

import math
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options
from zlib_ng import zlib_ng

from segeval.errors import InputError
from segeval.masks.box import Box, Index
from segeval.masks.grid import MAX_AXIS_VOXELS
from segeval.masks.runs import Array, Runs
from segeval.readers.damage import DamagedFile
from segeval.readers.dicom.elements import UNDEFINED_LENGTH, Header, parsing, shown_uid
from segeval.readers.native_output import captured_stderr
from segeval.readers.values import CHUNK_BYTES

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
        raise DamagedFile(header.path, "it holds no pixels: it is cut short, or was saved without them")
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
            cause = f"its header claims compressed frames of {columns}x{rows} pixels, past the limit of 2^27"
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
            _refuse_cut(header, stream)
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
        _refuse_cut(header, stream)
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


def _refuse_cut(header: Header, stream: BinaryIO) -> None:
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
