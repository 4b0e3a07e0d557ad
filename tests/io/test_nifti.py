import gzip

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import segeval
from tests.support import AFFINE, SHAPE, blobs, boxes, oblique, read_csv, save, save_cohort

MASK = blobs(0) + blobs(1) * (1 - blobs(0)) * 2
GOOD = nib.Nifti1Image(MASK, AFFINE).to_bytes()


def with_header(source=GOOD, **fields):
    header = nib.Nifti1Header(source[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + source[348:]


def stored(array, affine=AFFINE, kind=nib.Nifti1Image, **options):
    return kind(array, affine, dtype=array.dtype, **options).to_bytes()


def with_qform(affine, sform_code):
    image = nib.Nifti1Image(MASK, AFFINE)
    image.set_qform(affine, 1)
    return with_header(image.to_bytes(), sform_code=sform_code, srow_x=AFFINE[0], srow_y=AFFINE[1], srow_z=AFFINE[2])


def scaled_by_nibabel():
    return nib.Nifti1Image(MASK.astype(np.float32), AFFINE, dtype=np.uint8).to_bytes()


def with_extension():
    image = nib.Nifti1Image(MASK, AFFINE)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"x" * 1000))
    return image.to_bytes()


def flipped_bit(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


SAME_MASK = {
    "nifti2": stored(MASK, kind=nib.Nifti2Image),
    "big-endian": stored(MASK.astype(">i2"), header=nib.Nifti1Header(endianness=">")),
    "float64": stored(MASK.astype(np.float64)),
    "nearly whole": stored(MASK + np.random.default_rng(0).uniform(-0.02, 0.02, SHAPE)),
    "slope": scaled_by_nibabel(),
    "intercept": with_header(stored(MASK + 5), scl_slope=1, scl_inter=-5),
    "slope 0": with_header(scl_slope=0, scl_inter=5),
    "intercept NaN": with_header(scl_slope=1, scl_inter=np.nan),
    "offset 0": with_header(vox_offset=0),
    "extension": with_extension(),
    "trailing axes": stored(MASK[..., None, None]),
    "one-hot": stored(np.eye(3, dtype=np.uint8)[MASK]),
    "one-hot without background": stored(np.eye(3, dtype=np.float32)[MASK][..., 1:]),
    "qform only": with_qform(AFFINE, sform_code=0),
    "sform wins": with_qform(oblique(), sform_code=3),
    "zero sform": with_header(with_qform(AFFINE, sform_code=1), srow_x=0, srow_y=0, srow_z=0),
    "zero pixdim": with_header(pixdim=0),
    "no position": with_header(sform_code=0, pixdim=[1, -1, 1.5, 2, 0, 0, 0, 0]),
    "metres": with_header(stored(MASK, np.diag([1e-3] * 3 + [1]) @ AFFINE), xyzt_units=1),
    "microns": with_header(stored(MASK, np.diag([1e3] * 3 + [1]) @ AFFINE), xyzt_units=3 + 8),
    "invalid unit": with_header(xyzt_units=5),
    "gzip under a plain name": gzip.compress(GOOD),
    "two gzip members": gzip.compress(GOOD[:999]) + gzip.compress(GOOD[999:]),
}


@pytest.mark.parametrize("name", SAME_MASK)
def test_other_ways_to_store_a_mask_give_the_same_mask(tmp_path, name):
    (tmp_path / "odd.nii").write_bytes(SAME_MASK[name])
    cases = segeval.evaluate(tmp_path / "odd.nii", save(tmp_path / "plain.nii.gz", MASK)).cases
    assert list(cases.dice) == [1, 1]
    assert list(cases.ref_volume_ml) == pytest.approx([(value == MASK).sum() * 0.003 for value in (1, 2)])


def test_a_scaled_value_on_the_threshold_is_background(tmp_path):
    (tmp_path / "a.nii").write_bytes(with_header(stored(MASK + 4), scl_slope=0.1, scl_inter=0))
    cases = segeval.evaluate(save(tmp_path / "b.nii", MASK // 2), tmp_path / "a.nii", threshold=0.5).cases
    assert cases.dice[0] == 1


def test_a_choice_between_forms_is_recorded(tmp_path):
    (tmp_path / "a.nii").write_bytes(SAME_MASK["sform wins"])
    assert "sform and qform disagree" in segeval.evaluate(tmp_path / "a.nii", tmp_path / "a.nii").cases.note[0]


def test_runs_carry_on_across_rows_and_chunks(tmp_path):
    mask = boxes(np.s_[:, :, 3:20], np.s_[5, :, 40:], shape=(300, 250, 45), dtype=np.int16)
    row = segeval.evaluate(save(tmp_path / "a.nii.gz", mask), save(tmp_path / "b.nii", mask), metrics="overlap,lesion")
    assert (row.cases.tp[0], row.cases.ref_lesions[0]) == (mask.sum(), 2)


def test_many_single_voxel_objects_are_no_scan():
    mask = np.zeros((40, 40, 4), np.uint16)
    mask[::2, ::2, 0] = np.arange(1, 401).reshape(20, 20)
    assert segeval.score(mask, mask, instances=True)["lesion_tp"] == 400


def test_hundreds_of_touching_objects_are_no_scan():
    seeds = np.random.default_rng(0).random((48, 48, 48)) < 0.008
    nearest = ndimage.distance_transform_edt(~seeds, return_distances=False, return_indices=True)
    cells = (seeds.cumsum().reshape(seeds.shape) * seeds)[tuple(nearest)]
    assert segeval.score(cells, cells, instances=True)["lesion_tp"] == seeds.sum() > 800


NOISE = np.random.default_rng(0).normal(100, 40, SHAPE)
PACKED = gzip.compress(GOOD, compresslevel=0)
BAD = {
    "cut gzip": (PACKED[:-900], "truncated", "Copy"),
    "gzip without its trailer": (PACKED[:-4], "truncated", "Copy"),
    "flipped bit": (flipped_bit(PACKED, 2000), "checksum", "Copy"),
    "flipped checksum": (flipped_bit(PACKED, -6), "checksum", "Copy"),
    "cut voxels": (GOOD[:-1], "truncated", "Copy"),
    "cut voxels in whole gzip": (gzip.compress(GOOD[:-1]), "truncated", "Copy"),
    "cut header": (GOOD[:200], "no valid NIfTI header", "Copy"),
    "wrong voxel type": (with_header(stored(MASK.astype(np.int32)), datatype=2), "more voxels than", "Copy"),
    "zero bytes": (b"", "0 bytes", "Copy"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS", "git lfs pull"),
    "web page": (b"<!DOCTYPE html><html>Sign in</html>", "web page", "Download"),
    "terabytes": (gzip.compress(with_header(dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])), "above the limit", "Save"),
    "gigabytes": (gzip.compress(with_header(dim=[3, 2000, 2000, 2000, 1, 1, 1, 1])), "more than the file can", "Copy"),
    "negative size": (with_header(dim=[3, 20, -18, 12, 1, 1, 1, 1]), "impossible size", "Save"),
    "unknown type": (with_header(datatype=77), "unknown voxel type", "Copy"),
    "zero spacing": (with_header(sform_code=0, pixdim=[1, 1, 0, 2, 0, 0, 0, 0]), "spacing (1 x 0 x 2) is zero", "Save"),
    "probabilities": (stored(MASK * 0.4), "probability map", "--threshold"),
    "scan": (stored(NOISE.astype(np.int16)), "scan, not a mask", "segmentation"),
    "enlarged scan": (
        stored(np.random.default_rng(0).integers(1, 600, (40, 40, 40), np.int16).repeat(2, 0)),
        "scan, not a mask",
        "segmentation",
    ),
    "small enlarged scan": (
        stored((NOISE * 5 + 999).astype(np.int16).repeat(2, 0)),
        "scan, not a mask",
        "segmentation",
    ),
    "complex": (stored(MASK.astype(np.complex64)), "complex", "label map"),
    "time series": (stored(np.stack([blobs(0)] * 2, -1)), "4D", "3D label map"),
    "empty first channel": (stored(np.stack([0 * MASK, blobs(0)], -1)), "first channel is empty", "3D label map"),
    "too many labels": (stored(np.arange(1, 70001, dtype=np.int32).repeat(2).reshape(100, 70, 20).T), "65,535", "Save"),
    "no position, other spacing": (with_header(sform_code=0, pixdim=1), "without a position", "--ignore-geometry"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_one_message_and_the_other_cases_are_kept(tmp_path, cli, name):
    content, cause, remedy = BAD[name]
    ref, pred = save_cohort(tmp_path, {"bad": (MASK, None), "good": (MASK, MASK)})
    (pred / "bad.nii.gz").write_bytes(content)
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out")
    (message,) = [line for line in outcome.stderr.splitlines() if "bad.nii.gz" in line]
    assert outcome.status == 1
    assert cause in message
    assert remedy in message
    rows = read_csv(tmp_path / "out/cases.csv")
    assert [(row["status"], row["dice"]) for row in rows] == [("error", "")] * 2 + [("ok", "1")] * 2
    assert cause in rows[0]["note"]
    assert not (tmp_path / "out/summary.csv").exists()


def test_a_reference_names_its_own_threshold_option():
    with pytest.raises(segeval.InputError, match=r"ref_threshold[`=]"):
        segeval.score(MASK * 0.4, MASK)


def test_a_dead_link_is_an_error_of_its_case(tmp_path, cli):
    ref, pred = save_cohort(tmp_path, {"a": (MASK, None)})
    (pred / "a.nii.gz").symlink_to(tmp_path / "gone")
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out")
    assert outcome.status == 1
    assert "a.nii.gz: it cannot be read" in outcome.stderr
