import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import surface_distance
from PIL import Image
from statsmodels.stats.inter_rater import fleiss_kappa

from segeval import evaluate, phantom, raters
from segeval.io import nifti
from tests.support import AFFINE, ROOT, blobs, boxes, csv_files, oblique, save

s = np.s_
SAMPLE = ROOT / "sample_data"


def rated(folder, masks, affine=AFFINE, **options):
    """The result for one case, and its consensus."""
    paths = [save(folder / f"r{number}/a.nii", mask, affine).parent for number, mask in enumerate(masks)]
    result = raters(paths, out=folder / "out", quiet=True, **options)
    return result, np.asarray(nib.load(folder / "out/consensus/a.nii.gz").dataobj)


def statistics(result):
    return result.summary.set_index("statistic")


def noisy_raters(count):
    truth = blobs(0, smoothness=2.5)
    return [
        truth ^ (blobs(seed, share=0.02 * seed) & blobs(0, smoothness=2.5, share=0.5)) for seed in range(1, count + 1)
    ]


@pytest.mark.parametrize(
    ("options", "least_votes"),
    [({}, 3), ({"ties": "foreground"}, 2), ({"consensus": "union"}, 1), ({"consensus": "intersection"}, 4)],
)
def test_the_consensus_and_the_agreement_count_the_votes(tmp_path, options, least_votes):
    masks = [blobs(seed, share=0.4) for seed in range(4)]
    _, consensus = rated(tmp_path, masks, oblique(), **options)
    assert np.array_equal(consensus, sum(masks) >= least_votes)
    path = tmp_path / "out/agreement/a.nii.gz"
    assert np.allclose(nib.load(path).affine, oblique(), atol=1e-5)
    assert np.allclose(nib.load(path).get_fdata(), sum(masks) / 4)
    assert np.allclose(sitk.GetArrayFromImage(sitk.ReadImage(path)).T, sum(masks) / 4)


def test_labels_compete_for_each_voxel_as_in_simpleitks_label_voting(tmp_path):
    masks = [blobs(seed, share=0.4) * (1 + 3 * blobs(seed + 9, share=0.5)) for seed in range(5)]
    voted = sitk.GetArrayFromImage(sitk.LabelVoting([sitk.GetImageFromArray(mask) for mask in masks], 99))
    _, consensus = rated(tmp_path, masks)
    assert np.array_equal(consensus[voted != 99], voted[voted != 99])
    assert (voted == 99).any()
    assert consensus[voted == 99].all()  # among five, a tie means that three or more marked the voxel


@pytest.mark.parametrize("count", [3, 4, 9])
def test_staple_equals_simpleitks(tmp_path, count):
    masks = noisy_raters(count)
    chances = sitk.GetArrayFromImage(sitk.STAPLE([sitk.GetImageFromArray(mask) for mask in masks], 1))
    assert np.array_equal(rated(tmp_path, masks, consensus="staple")[1], chances > 0.5)


def test_each_pair_has_the_summary_that_evaluate_gives(tmp_path):
    folders = [SAMPLE / "raters" / name for name in "abc"]
    result = raters(folders, out=tmp_path, quiet=True)
    for ref, pred in ("ab", "ba", "ca"):
        expected = evaluate(*(SAMPLE / "raters" / rater for rater in (ref, pred)), quiet=True).summary
        expected = expected[~expected.metric.isin(["missing_predictions", "unpaired_predictions"])].reset_index(
            drop=True
        )
        found = result.pairwise.query("rater_a == @ref and rater_b == @pred").reset_index(drop=True)
        pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)
    assert result.cases.raters.tolist() == [3] * 17 + [2]
    assert len(evaluate(tmp_path / "consensus", SAMPLE / "pred", quiet=True).cases) == 18
    by_share = evaluate(tmp_path / "agreement", tmp_path / "consensus", ref_threshold=0.5, quiet=True).cases
    assert by_share.fp.sum() == by_share.fn.sum() == 0


def test_kappa_and_icc(tmp_path):
    # The table of Shrout and Fleiss (1979), whose ICC(2,1) is 0.29, and cases in which some raters see nothing.
    sizes = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7], [0] * 4, [0] * 4]
    folders = [tmp_path / name for name in "abcd"]

    def summary():
        for case, row in enumerate(sizes):
            for folder, size in zip(folders, row, strict=True):
                save(folder / f"{case}.nii", boxes(s[:size, 0, 0]))
        return statistics(raters(folders, metrics="dice", quiet=True))

    assert summary().value["volume_icc"] == pytest.approx(0.29, abs=0.005)
    sizes += [[1, 0, 0, 0], [1, 1, 0, 1], [0, 2, 2, 0]]
    marked = np.count_nonzero(sizes, axis=1)
    assert summary().value["presence_kappa"] == pytest.approx(fleiss_kappa(np.c_[marked, 4 - marked]))


def test_a_method_is_scored_against_the_share_of_raters_and_against_the_others(tmp_path):
    masks, method = noisy_raters(3), blobs(0, smoothness=2.5, share=0.25)
    result, _ = rated(tmp_path, masks, pred=save(tmp_path / "method/a.nii", method).parent)

    def dice(one, other):
        return 2 * (one * other).sum() / (one.sum() + other.sum())

    pairs = [dice(masks[one], masks[other]) for one, other in ((0, 1), (0, 2), (1, 2))]
    values = statistics(result).value
    assert values["rater_weighted_dice"] == pytest.approx(dice(sum(masks) / 3, method))
    assert values["left_out_rater_dice"] == pytest.approx(np.mean(pairs))
    assert values["method_dice"] == pytest.approx(np.mean([dice(mask, method) for mask in masks]))
    assert list(result.by_rater.dice) == pytest.approx([(sum(pairs) - pair) / 2 for pair in pairs[::-1]])
    assert "non_inferior" not in values  # it needs a margin


def test_a_method_as_good_as_the_raters_is_non_inferior_and_a_poor_one_is_not(tmp_path):
    design = {"cases": 40, "lesion_free": 0, "shape": (64, 64, 32), "spacing": (1, 1, 2), "lesion_ml": (0.5, 1.5)}
    for number, ragged in enumerate((1.5, 1.5, 1.5, 1.5, 4)):
        phantom(out=tmp_path / str(number), method=number, ragged=ragged, lesions=1, quiet=True, **design)
    folders = [tmp_path / f"{number}/pred" for number in range(5)]
    alike, poor = (
        statistics(raters(folders[:3], pred=folder, margin=0.05, metrics="dice", quiet=True)) for folder in folders[3:]
    )
    assert (alike.value["non_inferior"], poor.value["non_inferior"]) == (1, 0)
    assert poor.ci_high["dice_difference"] < alike.ci_low["dice_difference"]


def test_a_careless_rater_does_not_make_a_poor_method_non_inferior(tmp_path):
    for case in range(8):
        for name, length in {"a": 20, "b": 19, "careless": 2, "method": 11 + case % 2}.items():
            save(tmp_path / name / f"{case}.nii", boxes(s[:length, 0, 0], shape=(24, 3, 3)))
    folders = [tmp_path / name for name in ("a", "b", "careless")]
    found = statistics(raters(folders, pred=tmp_path / "method", margin=0.02, metrics="dice", quiet=True))
    assert found.ci_low["dice_difference"] > 0 and found.value["non_inferior"] == 0


def test_the_tolerance_covers_95_percent_of_the_raters_surfaces(tmp_path):
    masks = noisy_raters(2)
    tolerance = statistics(rated(tmp_path, masks)[0]).value["suggested_tolerance_mm"]
    distances = surface_distance.compute_surface_distances(*(mask > 0 for mask in masks), (1, 1.5, 2))
    below, at = (
        surface_distance.compute_surface_dice_at_tolerance(distances, tolerance + offset) for offset in (-1e-6, 1e-6)
    )
    assert below < 0.95 <= at


def test_storage_order_crops_and_the_value_255_change_nothing(tmp_path):
    masks = [boxes(s[3:9, 3:9, 3:9]), boxes(s[4:10, 3:9, 3:9]), boxes(s[5:12, 3:9, 3:9])]
    plain, _ = rated(tmp_path, masks, consensus="union")
    save(tmp_path / "r0/a.nii", masks[0][:10])
    save(tmp_path / "r1/a.nii", masks[1] * 255)
    nib.save(nib.Nifti1Image(masks[2], AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "r2/a.nii")
    odd = raters([tmp_path / f"r{number}" for number in range(3)], out=tmp_path / "out", consensus="union", quiet=True)
    pd.testing.assert_frame_equal(odd.summary, plain.summary)
    assert np.array_equal(nib.load(tmp_path / "out/consensus/a.nii.gz").dataobj, sum(masks)[:12] > 0)


def test_overlapping_labels_get_a_file_each_and_ignored_voxels_stay_ignored(tmp_path):
    mask = boxes(s[2:8, 2:8, 2:8]) + boxes(s[4:6, 4:6, 4:6])
    result, consensus = rated(tmp_path, [mask, mask + boxes(s[15:, 0, 0], value=9)], ignore_label=9)
    assert (result.cases.dice.tolist(), consensus[15:, 0, 0].tolist()) == ([1, 1], [9] * 5)
    raters([tmp_path / "r0", tmp_path / "r1"], label=["whole=1,2", "core=2"], out=tmp_path / "out", quiet=True)
    pattern = tmp_path / "out/consensus/{case}/{label}.nii.gz"
    cases = evaluate(pattern, tmp_path / "r0", label=["whole=whole:1,2", "core=core:2"], quiet=True).cases
    assert cases[["tp", "dice"]].to_numpy().tolist() == [[216, 1], [8, 1]]
    assert not (tmp_path / "out/consensus/a.nii.gz").exists()


@pytest.mark.parametrize("pages", [1, 3])
def test_pictures_gain_no_size_by_way_of_their_consensus(tmp_path, pages):
    masks = [blobs(seed, (pages, 30, 24), share=0.4) for seed in range(3)]
    for rater, mask in zip("abc", masks, strict=True):
        (tmp_path / rater).mkdir()
        first, *rest = map(Image.fromarray, mask * 255)
        first.save(tmp_path / rater / "x.tif", save_all=True, append_images=rest)
    raters([tmp_path / rater for rater in "abc"], out=tmp_path / "out", quiet=True)
    for maps, options in (("consensus", {}), ("agreement", {"ref_threshold": 0.5})):
        row = evaluate(tmp_path / "out" / maps, tmp_path / "a", quiet=True, **options).cases.iloc[0]
        assert (row.tp, row.fn) == ((masks[0] * (sum(masks) > 1)).sum(), (sum(masks[1:]) > 1 + masks[0]).sum())
        assert np.isnan(row.ref_volume_ml)


def test_each_file_is_read_once(tmp_path, monkeypatch):
    read, paths = nifti.read, []
    monkeypatch.setattr(nifti, "read", lambda source, request: paths.append(source.path) or read(source, request))
    rated(tmp_path, noisy_raters(6), pred=save(tmp_path / "method/a.nii", blobs(0)).parent, jobs=1)
    assert len(paths) == len(set(paths)) == 7


def test_refusals_failures_and_workers(cli, tmp_path):
    for rater in "ab":
        for case in range(3):
            save(tmp_path / f"{rater}/masks/{case}.nii", blobs(case + ord(rater)))
    a, b, out = tmp_path / "a/masks", tmp_path / "b/masks", tmp_path / "out"
    other = save(tmp_path / "c/x.nii", boxes()).parent
    for arguments in ([a], [a, a], [a, b, other], [a, b, "--pred", other], [a, b, "--names", "x"]):
        assert cli("raters", *arguments, "-o", out).status == 2
    assert (
        cli("raters", a, b, "-o", out, "-j", 1).status == cli("raters", a, b, "-o", tmp_path / "2", "-j", 2).status == 0
    )
    assert csv_files(out) == csv_files(tmp_path / "2")
    assert csv_files(out)["pairwise.csv"].splitlines()[1].startswith(b"a,b,1,dice,")
    (b / "1.nii").write_bytes(b"no mask")
    outcome = cli("raters", a, b, "-o", out)
    assert (outcome.status, "1.nii" in outcome.stderr, (out / "summary.csv").exists()) == (1, True, False)
    assert sorted(path.name for path in (out / "consensus").iterdir()) == ["0.nii.gz", "2.nii.gz"]
