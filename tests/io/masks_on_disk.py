"""Reading a file back as an array, and writers for the forms that no library here writes."""

import bz2
import gzip

import numpy as np
import SimpleITK as sitk

from segeval.dataset.discovery import require_masks
from segeval.io.formats import probe_grid, read_mask
from segeval.io.source import ReadRequest
from tests.support import blobs, oblique

SHAPE = (13, 11, 7)
LABELS = np.where(blobs(1, SHAPE), 1, blobs(2, SHAPE) * 3).astype(np.uint8)
OBLIQUE = oblique()
LPS = np.diag([-1.0, -1, 1, 1])


def read(path, **request):
    (source,) = require_masks(path, "--ref").values()
    return read_mask(source, ReadRequest(**request))


def probe(path, **request):
    (source,) = require_masks(path, "--ref").values()
    return probe_grid(source, ReadRequest(**request))


def arrays(mask):
    """Each structure, indexed x, y, z."""
    return {name: region.to_array(mask.grid.box).T for name, region in mask.structures.items()}


def label_map(mask):
    return sum((int(name) * array for name, array in arrays(mask).items()), np.zeros(mask.grid.shape[::-1], int))


def assert_holds(path, labels=LABELS, affine=OBLIQUE):
    mask = read(path)
    np.testing.assert_array_equal(label_map(mask), labels)
    for grid in (mask.grid, probe(path)):
        assert grid.positioned
        np.testing.assert_allclose(grid.xyz_affine, affine, atol=1e-4)


def save_itk(path, array=LABELS, affine=OBLIQUE, *, compress=True):
    """A fourth axis of the array holds each voxel's components."""
    image = sitk.GetImageFromArray(array.transpose(2, 1, 0, *range(3, array.ndim)), isVector=array.ndim == 4)
    lps = LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    sitk.WriteImage(image, path, compress)
    return path


def vectors(*rows):
    return " ".join("(" + ",".join(map(str, row)) + ")" for row in rows)


def nrrd_geometry(affine=OBLIQUE, before="", space="right-anterior-superior"):
    directions, origin = vectors(*affine[:3, :3].T), vectors(affine[:3, 3])
    return [f"space: {space}", f"space directions: {before}{directions}", f"space origin: {origin}"]


def save_nrrd(path, array, lines, encoding="gzip"):
    """The array's first axis is the file's fastest."""
    raw = array.tobytes("F")
    encoded = {"raw": bytes, "gzip": gzip.compress, "bzip2": bz2.compress}.get(
        encoding, lambda _: " ".join(map(str, array.ravel("F"))).encode()
    )(raw)
    kind = {"float32": "float", "float64": "double"}.get(array.dtype.name, array.dtype.name)
    head = ["NRRD0005", f"type: {kind}", f"dimension: {array.ndim}", "sizes: " + " ".join(map(str, array.shape))]
    head += [f"encoding: {encoding}", "endian: " + ("big" if array.dtype.byteorder == ">" else "little"), *lines]
    path.write_bytes("\n".join([*head, "", ""]).encode() + encoded)
    return path


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    return path
