import hashlib
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import segeval
from tests.support import AFFINE, SEGEVAL, blobs, boxes, csv_files, read_csv, run_process, save, save_cohort

s = np.s_
CUBE, NOTHING = boxes(s[2:6, 2:6, 2:6]), boxes()
FOUR_KINDS = {"found": (CUBE, CUBE), "missed": (CUBE, NOTHING), "clean": (NOTHING, NOTHING), "alarm": (NOTHING, CUBE)}


@pytest.fixture
def evaluate(tmp_path, cli):
    def call(cases, *options):
        ref, pred = save_cohort(tmp_path, cases)
        return cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", *options)

    return call


@pytest.fixture
def rows(tmp_path):
    return lambda name, key: {row[key]: row for row in read_csv(tmp_path / "out" / name)}


def test_700_lesioned_and_800_lesion_free_images_read_065_and_085(tmp_path, cli, rows):
    line = np.zeros((40, 2, 2), np.uint8)
    lesion, shifted = line.copy(), line.copy()
    lesion[:20, 0, 0] = shifted[7:27, 0, 0] = 1  # 13 of 20 voxels shared
    files = [save(tmp_path / f"{n}.nii", mask).read_bytes() for n, mask in enumerate((line, lesion, shifted))]
    for side, role in enumerate(("ref", "pred")):
        (tmp_path / role).mkdir()
        for number, kinds in enumerate([(1, 2)] * 700 + [(0, 0)] * 680 + [(0, 1)] * 120):
            (tmp_path / role / f"{number}.nii").write_bytes(files[kinds[side]])
    outcome = cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out")
    dice = rows("summary.csv", "metric")["dice"]
    assert [dice[column] for column in ("lesioned", "lesion_free", "lesioned_n", "lesion_free_n")] == [
        "0.65",
        "0.85",
        "700",
        "800",
    ]
    assert [float(dice[f"lesion_free_ci_{end}"]) for end in ("low", "high")] == pytest.approx(
        [0.8236, 0.8731], abs=5e-5
    )
    dice_line, clean_line = [
        line for line in outcome.stdout.splitlines() if line.startswith(("Dice", "Proportion clean"))
    ]
    assert dice_line.index("0.650") < clean_line.index("0.850")
    assert max(map(len, outcome.stdout.partition("\nFiles: ")[0].splitlines())) <= 80  # paths are never wrapped


def test_the_rules_for_empty_masks(evaluate, rows):
    assert evaluate(FOUR_KINDS).status == 0
    columns = (
        "lesioned",
        "clean",
        "dice",
        "nsd",
        "lesion_f1",
        "pq",
        "precision",
        "lesion_precision",
        "fp",
        "pred_volume_ml",
    )
    found = {case: [row[column] for column in columns] for case, row in rows("cases.csv", "case").items()}
    assert found == {
        "alarm": ["0", "0", "", "", "", "", "", "", "64", "0.192"],
        "clean": ["0", "1", "", "", "", "", "", "", "0", "0"],
        "found": ["1", "", "1", "1", "1", "1", "1", "1", "0", "0.192"],
        "missed": ["1", "", "0", "0", "0", "0", "", "", "0", "0"],
    }
    distances = [row["hd95_mm"] for row in rows("cases.csv", "case").values()]
    assert distances == ["", "", "0", f"{np.linalg.norm([20, 27, 24]):.10g}"]
    evaluate(FOUR_KINDS, "--miss-distance", 99)
    assert rows("cases.csv", "case")["missed"]["assd_mm"] == "99"


def test_lesions_are_placed_in_ras_millimetres(evaluate, rows):
    evaluate(FOUR_KINDS)
    lesions = rows("lesions.csv", "case")
    assert {case: row["outcome"] for case, row in lesions.items()} == {
        "alarm": "false_positive",
        "found": "detected",
        "missed": "missed",
    }
    assert [float(lesions["found"][f"{axis}_mm"]) for axis in "xyz"] == [3.5 - 11, 3.5 * 1.5 + 7, 3.5 * 2 + 30]


def test_only_the_chosen_metrics_appear(evaluate, rows):
    evaluate(FOUR_KINDS, "--metrics", "hd95_mm,dice")
    assert list(rows("cases.csv", "case")["found"])[8:] == ["dice", "hd95_mm"]


def test_a_missing_prediction_is_refused_before_any_work(evaluate, tmp_path):
    outcome = evaluate({"patient_01": (CUBE, None), "patient_1": (None, CUBE), "b": (CUBE, CUBE)})
    assert outcome.status == 2
    assert "patient_01 (nearest: patient_1)" in outcome.stderr
    assert "--pairs" in outcome.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("rule", "dice", "lesion_free_row"),
    [
        ("empty", ["0.5", "1"], ["missing", "1", "0"]),
        ("worst", ["0.5", "0.5"], ["missing", "0", ""]),
        ("skip", ["1", "1"], None),
    ],
)
def test_the_rules_for_missing_predictions(evaluate, rows, rule, dice, lesion_free_row):
    cases = {"a": (CUBE, CUBE), "b": (CUBE, None), "c": (NOTHING, NOTHING), "d": (NOTHING, None)}
    outcome = evaluate(cases, "--missing", rule)
    summary, row = rows("summary.csv", "metric"), rows("cases.csv", "case").get("d")
    assert [summary["dice"][group] for group in ("lesioned", "lesion_free")] == dice
    assert [summary["missing_predictions"][group] for group in ("lesioned", "lesion_free")] == ["1", "1"]
    assert (row and [row["status"], row["clean"], row["lesion_fp"]]) == lesion_free_row
    assert ": b, d" in outcome.stderr


@pytest.mark.parametrize(("rule", "status"), [("empty", 1), ("worst", 0), ("skip", 0)])
def test_worst_and_skip_also_cover_unreadable_predictions(evaluate, tmp_path, rule, status):
    (tmp_path / "pred").mkdir()
    (tmp_path / "pred/b.nii.gz").write_bytes(b"")
    outcome = evaluate({"a": (CUBE, CUBE), "b": (CUBE, None)}, "--missing", rule)
    assert outcome.status == status
    assert "0 bytes" in outcome.stderr


def test_a_forgotten_threshold_is_not_skipped(evaluate):
    outcome = evaluate({"a": (CUBE, CUBE), "b": (CUBE, CUBE * 0.9)}, "--missing", "skip")
    assert (outcome.status, "--threshold" in outcome.stderr) == (1, True)


def test_predictions_without_a_reference_are_listed(evaluate):
    outcome = evaluate({"a": (CUBE, CUBE), "extra": (None, CUBE)})
    assert outcome.status == 0
    assert "without a reference, not scored: extra" in outcome.stderr


def test_names_stay_text(evaluate, rows, tmp_path, cli):
    names = ["007", "NA", "=1+1", "-x", "@a", 'a,"b"', "Läsion v1.2", "esc\x1b[2J", "two\nlines"]
    outcome = evaluate(dict.fromkeys(names, (CUBE, None)), "--missing", "empty", "--case-files")
    assert set(rows("cases.csv", "case")) == {"'" + name if name[0] in "=-@" else name for name in names}
    assert "\x1b" not in outcome.stderr
    assert read_csv(tmp_path / "out/cases/007.csv") == [rows("cases.csv", "case")["007"]]
    assert list(segeval.summarize(tmp_path / "out").cases.case) == sorted(names)


def test_a_name_that_is_not_utf8_is_scored(evaluate, rows):
    name = os.fsdecode(b"l\xe4sion")
    assert evaluate({name: (CUBE, CUBE)}).status == 0
    assert list(rows("cases.csv", "case")) == ["l\\xe4sion"]
    assert evaluate({name: (CUBE, CUBE * 0.5)}).status == 1
    assert "l\\xe4sion.nii.gz" in rows("cases.csv", "case")["l\\xe4sion"]["note"]


def test_run_json_holds_settings_versions_counts_and_hashes(evaluate, tmp_path):
    evaluate(FOUR_KINDS, "--connectivity", 6)
    run = json.loads((tmp_path / "out/run.json").read_text())
    assert (run["format_version"], run["settings"]["connectivity"], run["counts"]["ok"]) == (1, 6, 4)
    assert run["versions"]["numpy"] == np.__version__
    expected = hashlib.sha256((tmp_path / "pred/alarm.nii.gz").read_bytes()).hexdigest()
    assert run["inputs"]["alarm"]["pred"]["sha256"] == expected


def test_jobs_change_nothing(tmp_path, cli):
    ref, pred = save_cohort(tmp_path, {f"c{n}": (blobs(n) * (n % 3), blobs(n + 1) * (n % 4)) for n in range(24)})
    for jobs in (1, 3):
        assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / str(jobs), "--jobs", jobs).status == 0
    assert csv_files(tmp_path / "1") == csv_files(tmp_path / "3")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--metrics", "dise"], "nearest: dice"),
        (["--metrics", ""], "--metrics"),
        (["--missing", "emty"], "nearest: empty"),
        (["--jobs", "0"], "--jobs"),
        (["--threshold", "nan"], "--threshold"),
        (["--threshold", "0,5"], "point for decimals"),
        (["--tolerance", "-1"], "--tolerance"),
        (["--connectivity", "8"], "6, 18, 26"),
        (["--shard", "0/3"], "--shard"),
        (["--binnary"], "--binary"),
    ],
)
def test_bad_options_are_refused_before_any_work(evaluate, tmp_path, options, words):
    outcome = evaluate(FOUR_KINDS, *options)
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not (tmp_path / "out").exists()


def test_bad_paths_are_refused(tmp_path, cli):
    ref, pred = save_cohort(tmp_path, FOUR_KINDS)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    for arguments, words in [
        (["-r", tmp_path / "nowhere", "-p", pred, "-o", tmp_path / "out"], "no such file"),
        (["-r", tmp_path / "empty", "-p", pred, "-o", tmp_path / "out"], "no mask"),
        (["-r", ref, "-p", pred], "-o OUT"),
        (["-r", ref, "-p", pred, "-o", pred], "input folder"),
        (["-r", ref, "-p", pred, "-o", tmp_path / "file/out"], "file/out: it cannot be written"),
    ]:
        outcome = cli("evaluate", *arguments)
        assert outcome.status == 2
        assert words in outcome.stderr


def test_json_is_strict_and_alone_on_stdout(evaluate):
    outcome = evaluate(FOUR_KINDS, "--json")
    summary = {row["metric"]: row for row in json.loads(outcome.stdout, parse_constant=pytest.fail)}
    assert (summary["dice"]["lesioned"], summary["dice"]["lesion_free"], summary["iou"]["lesion_free"]) == (
        0.5,
        0.5,
        None,
    )


def test_quiet_prints_only_errors(evaluate):
    assert evaluate(FOUR_KINDS | {"extra": (None, CUBE)}, "--quiet") == (0, "", "")


@pytest.mark.parametrize("no_color", [False, True])
def test_a_terminal_gets_a_bar_with_the_time_left(tmp_path, no_color):
    ref, pred = save_cohort(tmp_path, FOUR_KINDS)
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    environment |= {"TERM": "xterm-256color"} | ({"NO_COLOR": "1"} if no_color else {})
    command = [*SEGEVAL, "evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    assert "4/4" in shown
    assert "left" in shown
    assert ("\x1b[3" in shown) != no_color


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *SEGEVAL[1:], *arguments], capture_output=True, text=True, check=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_slow_libraries_are_imported_only_where_needed(tmp_path):
    ref, pred = save_cohort(tmp_path, FOUR_KINDS)
    save(pred / "found.nii.gz", CUBE, np.diag([1.1, 1, 1, 1]) @ AFFINE)
    imported = imported_by("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out")
    assert "numpy" in imported
    assert not imported & {"pandas", "SimpleITK", "shapely", "matplotlib", "scipy.stats", "scipy.ndimage", "rich"}
    assert "numpy" not in imported_by("--help")


def test_version():
    assert run_process("--version").stdout == f"segeval {segeval.__version__}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "status"), [("| true", 0), (">&- 2>&-", 0), ("2>/dev/full", 0), (">/dev/full", 1)]
)
def test_the_summary_follows_the_exit_status_whatever_becomes_of_the_streams(tmp_path, redirection, status):
    save_cohort(tmp_path, FOUR_KINDS | {"extra": (None, CUBE)})
    shell = ["bash", "-o", "pipefail", "-c", f'"$@" evaluate -r ref -p pred -o out {redirection}', "-", *SEGEVAL]
    done = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, (tmp_path / "out/summary.csv").exists()) == (status, status == 0)
    assert "Traceback" not in done.stderr
