import ast
import doctest
import inspect
import logging
import multiprocessing
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import segeval
from segeval import api, training
from segeval.commands.evaluate import EvaluateOptions
from segeval.options.schema import declarations
from segeval.options.wording import flags_as_arguments
from tests.api import keywords
from tests.support import AFFINE, ROOT, blobs, boxes, save_cohort


def test_evaluate_returns_the_tables_that_it_writes(tmp_path):
    ref, pred = save_cohort(tmp_path, {f"c{n}": (blobs(n) * (n > 0), blobs(n + 1)) for n in range(7)})
    result = segeval.evaluate(str(ref), pred, out=tmp_path / "out", metrics=["overlap", "lesion"])
    for name in ("cases", "lesions", "summary"):
        written = pd.read_csv(tmp_path / f"out/{name}.csv", dtype={"label": str})
        pd.testing.assert_frame_equal(getattr(result, name), written, check_dtype=False)


def test_evaluate_writes_nothing_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = save_cohort(tmp_path, {"a": (blobs(0), blobs(0))})
    before = sorted(tmp_path.rglob("*"))
    assert segeval.evaluate(*folders).cases.dice[0] == 1
    assert sorted(tmp_path.rglob("*")) == before


def dice_of(folders):
    return segeval.evaluate(*folders).cases.dice[0]


def test_evaluate_works_inside_a_worker_that_may_have_no_children(tmp_path):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(dice_of, [save_cohort(tmp_path, {"a": (blobs(0), blobs(0))})]) == [1]


def test_a_mistyped_option_is_an_error():
    with pytest.raises(TypeError, match="nearest: threshold"):
        segeval.evaluate("ref", "pred", treshold=0.5)
    with pytest.raises(segeval.UsageError, match="true or false"):
        segeval.evaluate("ref", "pred", binary="no")


def test_the_signature_shows_the_options():
    parameters = inspect.signature(segeval.evaluate).parameters
    assert list(parameters)[:3] == ["ref", "pred", "out"]
    assert parameters["binary"].kind is inspect.Parameter.KEYWORD_ONLY


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda mask: mask.astype(bool)[..., None]])
def test_score_agrees_with_evaluate_in_any_memory_order(tmp_path, layout):
    ref, pred = blobs(1), blobs(2)
    row = segeval.evaluate(*save_cohort(tmp_path, {"a": (ref, pred)})).cases.iloc[0]
    scores = segeval.score(
        layout(ref), pred[..., None] if layout(ref).ndim > 3 else pred, spacing=AFFINE.diagonal()[:3]
    )
    numbers = [name for name in scores if name not in ("label", "clean")]
    assert len(numbers) > 30
    assert {name: scores[name] for name in numbers} == pytest.approx(dict(row[numbers]))


def test_without_a_spacing_millimetres_stay_undefined():
    scores = segeval.score([[1, 1, 0], [0, 0, 0]], [[0, 1, 1], [0, 0, 0]])
    assert [scores[name] for name in ("dice", "hd_mm", "nsd", "ref_volume_ml")] == [0.5, None, None, None]


def test_score_lists_lesions_by_the_arrays_axes():
    lesions = segeval.score(boxes(np.s_[1, 2, 3]), boxes(), spacing=(1, 10, 100)).lesions
    assert lesions[["outcome", "x_mm", "y_mm", "z_mm"]].to_numpy().tolist() == [["missed", 1, 20, 300]]


def test_several_labels_are_never_mixed():
    mask = blobs(1) + blobs(2)
    with pytest.raises(segeval.UsageError, match="several labels: 1, 2"):
        segeval.score(mask, mask)["dice"]


@pytest.mark.parametrize(
    ("ref", "pred", "spacing", "words"),
    [
        (np.ones((2, 2)), np.ones((2, 3)), None, "shape"),
        (np.ones(4), np.ones(4), None, "axes"),
        (np.ones((2, 0)), np.ones((2, 0)), None, "impossible size"),
        (np.ones((2, 2, 2)), np.ones((2, 2, 2)), (1, 1), "2 values for 3 axes"),
        (np.ones((2, 2)), np.ones((2, 2)), (1, 0), "out of range"),
        (np.full((2, 2), None), np.ones((2, 2)), None, "label map"),
    ],
)
def test_bad_arrays_are_refused(ref, pred, spacing, words):
    with pytest.raises(segeval.SegevalError, match=words):
        segeval.score(ref, pred, spacing=spacing)


def test_workers_do_not_hang_after_the_caller_has_used_openmp(tmp_path):
    """Dask, for one, sets these variables long after the libraries have read them."""
    script = """
import os, sys, numpy as np, segeval
from pykdtree.kdtree import KDTree
KDTree(np.ones((99, 3))).query(np.ones((999, 3)))
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
print(segeval.evaluate(*sys.argv[1:]).cases.hd_mm[0])
"""
    folders = save_cohort(tmp_path, {"a": (boxes(np.s_[0, 0, 0]), boxes(np.s_[19, 0, 0]))})
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    done = subprocess.run(
        [sys.executable, "-c", script, *folders], env=environment, capture_output=True, timeout=60, check=True
    )
    assert float(done.stdout) == 19


def test_the_typed_keywords_are_those_of_the_options():
    written, expected = (ast.dump(ast.parse(text)) for text in (keywords.PATH.read_text("utf-8"), keywords.source()))
    assert written == expected, "Run `python -m tests.api.keywords`"


def test_the_released_positional_order_is_kept():
    released = {
        "evaluate": "ref pred out", "check": "ref pred out", "score": "ref pred", "summarize": "results out",
        "compare": "results out", "report": "result", "volumes": "masks", "raters": "masks", "phantom": "",
        "edits": "auto corrected audited", "apply_rules": "rules masks",
    }  # fmt: skip
    for name, expected in released.items():
        code = getattr(api, name).__code__
        assert list(code.co_varnames[: code.co_argcount]) == expected.split()


def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_data/bids", tmp_path / "sample_data/bids")
    cohort = {f"case_00{n + 3}": (blobs(n), blobs(n + 1)) for n in range(3)}
    ref, pred = save_cohort(tmp_path, cohort)
    for name, source in (("ref", ref), ("pred", pred), ("pred_sensitive", ref)):
        shutil.copytree(source, tmp_path / "sample_data" / name)
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(api, extraglobs={"segeval": segeval})
    assert (failed, tried > 11) == (0, True)
    assert doctest.testmod(training, extraglobs={"segeval": segeval}) == (0, 3)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass --missing empty", 'Pass missing="empty"'),
        ("Pass --missing empty, worst or skip.", 'Pass missing="empty", "worst" or "skip".'),
        ("--missing is not advised", "`missing` is not advised"),
        ("Pass --ignore-geometry if it fits", "Pass ignore_geometry=True if it fits"),
        ("Pass --label a=1 --label b=2, or --binary", 'Pass label=["a=1", "b=2"], or binary=True'),
        ("Pass --label core=1,3 or --threshold 0.5.", 'Pass label="core=1,3" or threshold=0.5.'),
        ("Pass --spacing X,Y,Z in mm", "Pass spacing=(X, Y, Z) in mm"),
        ("Pass --connectivity 6", "Pass connectivity=6"),
        ("--plot-label 'left lung' adds them", 'plot_label="left lung" adds them'),
        ("Choose another -o", "Choose another `out`"),
        ("see a/--binary/b.nii and x--binary", "see a/--binary/b.nii and x--binary"),
        ("see my --binary masks/a.nii", "see my --binary masks/a.nii"),
        ("'a --binary b' is unknown", "'a --binary b' is unknown"),
        ("Run `segeval evaluate -o OUT --report`", "Run `segeval evaluate -o OUT --report`"),
    ],
)
def test_flags_become_arguments(message, expected):
    assert flags_as_arguments(message, declarations(EvaluateOptions), ["my --binary masks"]) == expected


def test_errors_name_arguments_and_keep_paths(tmp_path):
    (folder := tmp_path / "run --binary 2").mkdir()
    ref, pred = save_cohort(folder, {"a": (blobs(0), blobs(0)), "b": (blobs(1), blobs(1))})
    next(pred.glob("b.*")).unlink()
    with pytest.raises(segeval.UsageError, match='missing="empty"') as caught:
        segeval.evaluate(ref, pred, jobs=1)
    assert "run --binary 2" in str(caught.value)
    assert "--" not in str(caught.value).replace("run --binary 2", "")


@pytest.mark.parametrize("quiet", [False, True])
def test_notes_are_logged_and_the_caller_keeps_its_settings(tmp_path, caplog, quiet):
    folders = save_cohort(tmp_path, {"a": (blobs(0), blobs(0))})
    segeval.evaluate(*folders, tmp_path / "out", jobs=1, quiet=True)

    def settings():
        logger = logging.getLogger("segeval")
        return logger.level, logger.propagate, [*logger.handlers], threadpool_info(), dict(os.environ)

    before = settings()
    segeval.evaluate(*folders, tmp_path / "out", jobs=1, quiet=quiet)
    assert any("reused 1 of 1" in message for message in caplog.messages) is not quiet
    assert settings() == before


def test_an_explicit_none_overrides_the_config_files_folder(tmp_path):
    folders = save_cohort(tmp_path, {"a": (blobs(0), blobs(0))})
    (config := tmp_path / "segeval.toml").write_text('out = "configured"')
    segeval.evaluate(*folders, out=None, config=config, jobs=1)
    assert not (tmp_path / "configured").exists()
    segeval.evaluate(*folders, config=config, jobs=1)
    assert (tmp_path / "configured/summary.csv").exists()
