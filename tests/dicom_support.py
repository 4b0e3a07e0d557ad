"""DICOM files for the tests. Arrays here are indexed slice, row, column."""

from contextlib import contextmanager

import numpy as np
import pydicom

from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.discovery import require_masks
from segeval.io.dicom.synthetic import write_scan
from segeval.io.formats import read_mask
from segeval.io.source import ReadRequest
from tests.support import AFFINE, blobs, oblique

SHAPE = (9, 17, 21)  # a frame's bits fill no whole number of bytes
GRID = Grid.from_xyz(SHAPE[::-1], AFFINE)
OBLIQUE = Grid.from_xyz(SHAPE[::-1], oblique())
TILTED = Grid.from_xyz(SHAPE[::-1], AFFINE + np.outer([0, 0.6, 0, 0], [0, 0, 1, 0]))


def lesions(seed=1, slices=slice(2, 7)):
    array = np.zeros(SHAPE, bool)
    array[slices] = blobs(seed, SHAPE, share=0.3)[slices]
    return array


def mask_of(grid=GRID, **arrays):
    return Mask("", grid, {name: Region.from_array(array) for name, array in arrays.items()})


def save_scan(folder, grid=GRID, subject="s"):
    write_scan(folder, np.random.default_rng(0).integers(-1000, 1000, grid.shape), grid, subject)
    return folder


def read(path, other=None, images=None, **request):
    (source,) = require_masks(path, "--ref", images).values()
    return read_mask(source, ReadRequest(other_grid=lambda: other, **request))


def voxels(mask, name, grid=GRID):
    """A structure on the grid, of which the mask's must be a part."""
    alignment = align(mask.grid, grid, "mask", "grid")
    assert alignment.kind != "resampled"
    region = alignment.region(mask.structures[name])
    assert not region or grid.box.holds(region.box)
    return region.to_array(grid.box)


@contextmanager
def edited(path):
    dataset = pydicom.dcmread(path)
    yield dataset
    dataset.save_as(path)


def delimit(elements):
    """Give the sequences among them an undefined length, as DCMTK does."""
    for element in elements:
        if element.VR == "SQ":
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True


def save_by_highdicom(path, scan, pixels, names, kind="BINARY", **options):
    """`pixels` is a label map, or has a last axis of segments."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    segments = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    images = [pydicom.dcmread(file) for file in sorted(scan.iterdir())]
    pixels = pixels.copy()  # highdicom scales fractions in place
    seg = hd.seg.Segmentation(images, pixels, kind, segments, hd.UID(), 2, hd.UID(), 1, "m", "m", "1", "1", **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    seg.save_as(path)
    return path
