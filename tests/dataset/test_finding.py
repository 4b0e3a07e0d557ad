import os
import subprocess
import sys

import numpy as np
import pytest

from segeval.dataset.discovery import find_masks, is_single_mask, require_masks
from segeval.dataset.matching import match_names
from segeval.errors import UsageError
from tests.support import boxes, read_csv, save, save_cohort

needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")
    return folder


def test_a_case_is_its_path_without_the_extension(tmp_path):
    touch(tmp_path, "a.1.NII.GZ", "site/a.seg.nrrd", "site/deep/b.mha", "notes.txt", "README", "._a.nii", ".git/c.nii")
    touch(tmp_path, "results/overlay.png")
    (tmp_path / "results/.segeval").write_text('"overlay.png"\n')
    assert sorted(find_masks(tmp_path, "--ref")) == ["a.1", "site/a", "site/deep/b"]


@pytest.mark.parametrize("pattern", ["", "*", "**/{case}.nii", "*/*/{case}.nii", "*/{case}"])
def test_a_result_folder_hides_only_what_segeval_wrote(tmp_path, pattern):
    touch(tmp_path, "s1/gt/a.nii", "s2/gt/b.nii", "s2/gt/written.nii", "s2/consensus/c.nii", "s2/plot.png")
    (tmp_path / "s2/.segeval").write_text('"gt/b.nii"\n["gt/b.nii"]\n"gt/written.nii"\n"consensus/c.nii"\n"plot.png"')
    problems = []  # with */{case}, both are case gt
    found = [source.path for source in find_masks(tmp_path / pattern, "--ref", None, problems).values()]
    assert sorted(map(str, found + [problem.subject for problem in problems])) == [
        str(tmp_path / "s1/gt/a.nii"),
        str(tmp_path / "s2/gt/b.nii"),
    ]


def test_results_saved_beside_a_sites_masks_do_not_hide_that_site(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cube = boxes(np.s_[:4, :4, :4])
    for site, pred in (("s1", cube), ("s2", cube * 0)):
        save(tmp_path / f"data/{site}/gt/{site}.nii", cube)
        save(tmp_path / f"data/{site}/model/{site}.nii", pred)
    cli("evaluate", "-r", "data/s2/gt", "-p", "data/s2/model", "-o", "data/s2", "-j1")
    cli("evaluate", "-r", "data/*/gt/{case}.nii", "-p", "data/*/model/{case}.nii", "-o", "pooled", "-j1")
    assert {row["case"]: row["dice"] for row in read_csv(tmp_path / "pooled/cases.csv")} == {"s1": "1", "s2": "0"}


def test_a_headers_data_file_is_no_case_but_may_be_named(tmp_path):
    touch(tmp_path, "a.hdr", "a.img")
    assert find_masks(tmp_path, "--ref") == find_masks(tmp_path / "a.img", "--ref")
    assert find_masks(tmp_path, "--ref")["a"].files == (tmp_path / "a.hdr", tmp_path / "a.img")


def test_two_files_for_one_case_are_raised_or_listed(tmp_path):
    touch(tmp_path, "a.nii", "a.nii.gz", "b.nii", "b.nrrd", "c.nii")
    with pytest.raises(UsageError, match="both case a"):
        require_masks(tmp_path, "--ref")
    problems = []
    assert sorted(require_masks(tmp_path, "--ref", None, problems)) == ["a", "b", "c"]
    assert [problem.cause[-6:] for problem in problems] == ["case a", "case b"]


def test_a_broken_link_stays_a_case_and_loops_end(tmp_path):
    touch(tmp_path, "site/a.nii")
    (tmp_path / "site" / "up").symlink_to(tmp_path)
    (tmp_path / "lost.nii").symlink_to("nowhere")
    (tmp_path / "self").symlink_to("self")
    assert sorted(find_masks(tmp_path, "--ref")) == ["lost", "site/a"]


@needs_pipes
def test_pipes_are_never_opened(tmp_path):
    touch(tmp_path, "a.nii")
    for name in ("pipe", "pipe.dcm", "pipe.nii"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "link.nii").symlink_to("pipe")
    assert list(find_masks(tmp_path, "--ref")) == list(find_masks(tmp_path / "{case}", "--ref")) == ["a"]
    with pytest.raises(UsageError, match="pipe or a device"):
        find_masks(tmp_path / "pipe.nii", "--ref")


def test_a_folder_of_one_file_is_still_a_cohort(tmp_path):
    touch(tmp_path, "a.nii")
    assert is_single_mask(tmp_path / "a.nii")
    assert not is_single_mask(tmp_path)


def test_a_nifti_run_imports_nothing_for_dicom(tmp_path):
    ref, pred = save_cohort(tmp_path, {"a": (boxes((1, 1, 1)),) * 2})
    touch(ref, "a.json", "README")
    script = "import segeval, sys; segeval.evaluate(*sys.argv[1:], jobs=1); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, ref, pred], capture_output=True, text=True, check=True)
    assert "segeval.io.nifti" in modules.stdout.split()
    assert not {"SimpleITK", "shapely", "segeval.io.dicom.header"} & set(modules.stdout.split())


@pytest.mark.parametrize(
    ("refs", "preds", "expected"),
    [
        (["a_label"], ["A_detection_map"], {"a_label": "A_detection_map"}),
        (["a_gt", "a_seg"], ["a"], {}),
        (["a", "b"], ["a/seg", "b/x/seg"], {"a": "a/seg", "b": "b/x/seg"}),
        (["a/study"], ["A"], {"a/study": "A"}),
        (["a"], ["a/one", "a/two"], {}),
        (["a", "a/b"], ["a/b/seg"], {}),
        (["a", "a/one"], ["a/one"], {"a/one": "a/one"}),
        (["site/a"], ["site/b"], {}),
    ],
)
def test_names_pair_only_without_doubt(refs, preds, expected):
    assert match_names(refs, preds) == expected
