"""The fields of a NIfTI-1 or NIfTI-2 header as they are stored, with no silent repairs.

nibabel is not used here, because importing it takes longer than reading a cohort's headers.
"""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segeval.core.grid import Floats
from segeval.io.source import not_this_format

NIFTI1_BYTES, NIFTI2_BYTES = 348, 540
# Each field's byte offset and struct format, in NIfTI-1 and in NIfTI-2.
_FIELDS = {
    "magic": ((344, "4s"), (4, "4s")),
    "dim": ((40, "8h"), (16, "8q")),
    "intent_code": ((68, "h"), (504, "i")),
    "datatype": ((70, "h"), (12, "h")),
    "pixdim": ((76, "4f"), (104, "4d")),
    "vox_offset": ((108, "f"), (168, "q")),
    "scaling": ((112, "2f"), (176, "2d")),
    "xyzt_units": ((123, "B"), (500, "i")),
    "qform_code": ((252, "h"), (344, "i")),
    "sform_code": ((254, "h"), (348, "i")),
    "quatern": ((256, "6f"), (352, "6d")),
    "srow": ((280, "12f"), (400, "12d")),
}
_VOXEL_TYPES = {
    **{2: "u1", 256: "i1", 4: "i2", 512: "u2", 8: "i4", 768: "u4", 1024: "i8", 1280: "u8", 16: "f4", 64: "f8"},
    **{32: "c8", 1792: "c16", 128: "u1,u1,u1", 2304: "u1,u1,u1,u1"},
}


class Header(NamedTuple):
    size_bytes: int
    byte_order: str
    magic: bytes
    dim: tuple[int, ...]  # the number of axes, then their sizes
    intent_code: int
    datatype: int
    pixdim: tuple[float, ...]  # the qform's handedness, then the spacing
    vox_offset: float
    scaling: tuple[float, float]  # the slope and the intercept
    xyzt_units: int
    qform_code: int
    sform_code: int
    quatern: tuple[float, ...]  # b, c and d, then the offset
    srow: tuple[float, ...]

    def has_magic(self, mark: bytes) -> bool:
        """`mark` is + for a single file, and i for a pair of .hdr and .img. Analyze has neither."""
        return self.magic == b"n%b%d\0" % (mark, 1 if self.size_bytes == NIFTI1_BYTES else 2)

    @property
    def least_offset(self) -> int:
        """Of the voxels in a single file. Four bytes after the header say whether extensions follow."""
        return self.size_bytes + 4

    @property
    def dtype(self) -> np.dtype[Any] | None:
        code = _VOXEL_TYPES.get(self.datatype)
        return None if code is None else np.dtype(self.byte_order + code)

    def extensions(self, before_voxels: bytes) -> Iterator[bytes]:
        """The content of each. It follows its size and its code, of four bytes each."""
        start = self.least_offset
        while start + 8 < len(before_voxels) and before_voxels[self.size_bytes]:
            (size,) = struct.unpack_from(self.byte_order + "i", before_voxels, start)
            yield before_voxels[start + 8 : start + size]
            start += max(size, 8)

    def sform(self) -> Floats:
        return np.array((*self.srow, 0, 0, 0, 1), np.float64).reshape(4, 4)

    def qform(self, spacing: Floats) -> Floats | None:
        """None if the quaternion is no rotation."""
        b, c, d, *offset = self.quatern
        rest = 1 - (b * b + c * c + d * d)
        rounding = 3 * 2.0 ** (-23 if self.size_bytes == NIFTI1_BYTES else -52)
        if not rest > -rounding:
            return None
        a = math.sqrt(rest) if rest >= rounding else 0.0
        rows = (
            (a * a + b * b - c * c - d * d, 2 * (b * c - a * d), 2 * (b * d + a * c)),
            (2 * (b * c + a * d), a * a - b * b + c * c - d * d, 2 * (c * d - a * b)),
            (2 * (b * d - a * c), 2 * (c * d + a * b), a * a - b * b - c * c + d * d),
        )
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = np.divide(rows, a * a + b * b + c * c + d * d) * spacing, offset
        if self.pixdim[0] < 0:
            affine[:3, 2] *= -1
        return affine


def parse_header(block: bytes, path: Path) -> Header:
    for version, size in enumerate((NIFTI1_BYTES, NIFTI2_BYTES)):
        for order in "<>":
            if len(block) >= size and struct.unpack_from(order + "i", block) == (size,):
                places = (both[version] for both in _FIELDS.values())
                fields = (struct.unpack_from(order + kind, block, offset) for offset, kind in places)
                return Header._make((size, order, *(field if field[1:] else field[0] for field in fields)))
    raise not_this_format(path, "NIfTI")
