"""One phantom, with non-square pixels, odd sizes and an oblique grid, is the same mask in every format."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import segeval
from segeval.io.dicom.synthetic import write_mask_series, write_rtstruct
from tests.dicom_support import OBLIQUE, lesions, mask_of, save_by_highdicom, save_scan
from tests.io.masks_on_disk import nrrd_geometry, save_itk, save_nrrd
from tests.support import read_csv, save

PHANTOM = lesions(slices=[1, 2, 3, 6]).astype(np.uint8)
PHANTOM[2, 3:12, 4:15] = 1
PHANTOM[2, 6:9, 7:11] = 0  # a hole
VOLUME_ML = PHANTOM.sum() * 1.0 * 1.5 * 2.0 / 1000


def write_all(folder):
    xyz, affine, mask = PHANTOM.T, OBLIQUE.xyz_affine, mask_of(OBLIQUE, lesion=PHANTOM)
    save(folder / "nifti.nii.gz", xyz, affine)
    save(folder / "one_hot.nii", np.stack((1 - xyz, xyz), -1), affine)
    for name in ("nrrd.nrrd", "nhdr.nhdr", "mha.mha", "mhd.mhd"):
        save_itk(folder / name, xyz, affine)
    segment = ["Segment0_ID:=1", "Segment0_Name:=lesion", "Segment0_Layer:=0", "Segment0_LabelValue:=1"]
    save_nrrd(folder / "slicer.seg.nrrd", xyz, [*nrrd_geometry(affine), *segment])
    nib.save(nib.MGHImage(xyz, affine), folder / "mgz.mgz")
    nib.save(nib.Nifti1Pair(xyz, affine), folder / "pair.hdr")
    pages = [Image.fromarray(page) for page in PHANTOM]
    pages[0].save(folder / "tiff.tif", save_all=True, append_images=pages[1:])
    write_mask_series(folder / "series", mask, "s")
    scan = save_scan(folder / "rtstruct" / "ct", OBLIQUE)
    write_rtstruct(folder / "rtstruct" / "rs.dcm", mask, "s")
    for kind in ("BINARY", "FRACTIONAL", "LABELMAP"):
        save_by_highdicom(folder / f"seg_{kind.lower()}.dcm", scan, PHANTOM, ["lesion"], kind)
    return sorted(
        path for path in folder.iterdir() if path.suffix not in (".raw", ".zraw", ".gz", ".img") or "nii" in path.name
    )


@pytest.mark.parametrize("has_images", [True, False])
def test_every_format_scores_dice_1_against_every_other(tmp_path, has_images):
    masks = write_all(tmp_path / "masks")
    assert len(masks) == 15
    if not has_images:  # a SEG alone is a crop, which a picture cannot place
        masks = [path for path in masks if path.suffix != ".tif"]
    images = tmp_path / "masks" / "rtstruct" / "ct" if has_images else None
    pairs = [f"{ref.name} {pred.name},{ref},{pred}" for ref, pred in itertools.permutations(masks, 2)]
    (tmp_path / "pairs.csv").write_text("\n".join(["case,ref,pred", *pairs]))
    segeval.evaluate(
        pairs=tmp_path / "pairs.csv", out=tmp_path / "out", binary=True, spacing=(1, 1.5, 2), images=images, jobs=1
    )
    rows = read_csv(tmp_path / "out" / "cases.csv")
    assert len(rows) == len(masks) * (len(masks) - 1)
    for row in rows:
        assert (row["dice"], row["hd_mm"]) == ("1", "0") and row["alignment"] != "resampled", row["case"]
        volumes_ml = [float(row[column]) for column in ("ref_volume_ml", "pred_volume_ml", "pred_native_ml")]
        assert volumes_ml == pytest.approx([VOLUME_ML] * 3, rel=1e-6), row["case"]
