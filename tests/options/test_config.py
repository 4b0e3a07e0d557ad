from types import SimpleNamespace

import numpy as np
import pytest

import segeval
from segeval.commands import Subcommand, find_subcommand, subcommand_names
from segeval.commands.check import CheckOptions
from segeval.commands.evaluate import EvaluateOptions
from segeval.commands.phantom import PhantomOptions
from segeval.commands.summarize import SummarizeOptions
from segeval.errors import UsageError
from segeval.options.schema import REQUIRED, declarations
from tests.support import boxes, csv_files, save_cohort

TABLES = """
tolerance = 1.5
[label.core]
values = [1, 3]
tolerance = "2"
require = "dice>=0.5"
[label.GTV]
values = ["GTV: primary"]
pred-values = 2
aliases = ["GTVp", "gtv_1"]
require = ["hd95_mm<=5"]
[label.liver]
tolerance = 0.00001
"""


@pytest.fixture
def options(tmp_path):
    def read(text, kind=EvaluateOptions, **given):
        (tmp_path / "segeval.toml").write_text(text, encoding="utf-8-sig")
        parsed = Subcommand(kind, "", "", ()).parse({"config": str(tmp_path / "segeval.toml"), **given})
        return SimpleNamespace(**parsed.flat(), parsed=parsed)

    return read


def test_keys_are_spelled_either_way_and_paths_are_relative_to_the_file(options, tmp_path):
    found = options('ref = "a/{case}.nii"\npred = "/b"\nMiss-Distance = 9\ncase_files = true\nmetrics = "dice"')
    assert (found.ref, str(found.pred)) == (tmp_path / "a/{case}.nii", "/b")
    assert (found.miss_distance, found.case_files, found.metrics) == (9, True, ("dice",))


def test_label_tables_stand_for_options(options):
    found = options(TABLES)
    assert found.label == ("core=1,3", "GTV=GTV  primary:2", "liver=liver")
    assert found.alias == ("GTV=GTVp,gtv_1",)
    assert found.parsed.settings.labels.tolerances_mm == {"core": 2, "liver": 0.00001}
    assert found.require == ("core:dice>=0.5", "GTV:hd95_mm<=5")


def test_short_forms(options):
    found = options("[labels]\ncore = [1, 3]\nedema = 2\n[alias]\nGTV = ['a', 'b']\n[label-tolerance]\ncore = 2.5")
    assert (found.label, found.alias, found.label_tolerance) == (("core=1,3", "edema=2"), ("GTV=a,b",), ("core=2.5",))


def test_tables_without_values_choose_no_labels(options):
    found = options("[label.2]\ntolerance = 3")
    assert (found.label, found.parsed.settings.labels.tolerances_mm) == ((), {"2": 3})


def test_what_is_given_directly_wins(options):
    assert options("seed = 3", seed="4").seed == 4
    assert options(TABLES, label_tolerance=["Core=7"]).parsed.settings.labels.tolerances_mm == {
        "Core": 7,
        "liver": 0.00001,
    }
    assert options(TABLES, require=["iou>0"]).require == ("iou>0",)
    assert not options("binary = true", binary=False).binary
    assert not options("binary = true", label=["2"]).binary
    assert options('ref = "a"\npred = "b"', pairs="c.csv").ref is None
    assert options('pairs = "c.csv"', ref="a", pred="b").pairs is None
    assert options('report = true\noverlay = ["a"]', report=False).overlay == ()


def test_labels_that_are_set_aside_take_their_limits_with_them(options):
    binary = options(TABLES, binary=True)
    assert (binary.label, binary.require, binary.label_tolerance) == ((), (), ())
    chosen = options(TABLES, label=["core", "edema=2"])
    assert (chosen.label, chosen.require) == (("core=1,3", "edema=2"), ("core:dice>=0.5",))


def test_one_file_serves_every_command(options, tmp_path):
    text = 'out = "all"\nlabels = "dataset.json"\nexpect = "ref"\nseed = 4\n[evaluate]\nseed = 5\n[phantom]\ncases = 3'
    assert (options(text).seed, options(text, CheckOptions).seed) == (5, 5)
    summarize = options(text, SummarizeOptions, results=["x"])
    assert (summarize.seed, summarize.expect, summarize.out) == (4, tmp_path / "ref", tmp_path / "all")
    assert (options(text, PhantomOptions).labels, options(text, PhantomOptions).cases) == (1, 3)
    assert options(TABLES, SummarizeOptions, results=["x"]).require == ("core:dice>=0.5", "GTV:hd95_mm<=5")


def test_each_commands_table_has_the_commands_name(options):
    for name in set(subcommand_names()) - {"metrics", "view"}:  # these read no config file
        kind = find_subcommand(name).options
        required = {declared.name: "x" for declared in declarations(kind) if declared.default is REQUIRED}
        assert options(f"[{name}]\nquiet = true", kind, **required).quiet


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tolerence = 2", r"tolerence is not an option \(nearest: tolerance\)"),
        ("[evalute]\nseed = 1", r"nearest: evaluate"),
        ("[summarize]\ntolerance = 2", r"\[summarize\]: tolerance is not an option"),
        ("[label.a]\nvalue = 1", r"label a: value is not a setting of a label \(nearest: values\)"),
        ("[label.a]\nvalues = 1\njobs = 2", "go above the first table"),
        ("[label.a]\nvalues = []", "is not valid"),
        ("[label.a]\ntolerance = -1", "tolerance -1 is not valid"),
        ("[label.a]\nrequire = 0.7", "is not a valid limit"),
        ("tolerance = 1,5", "line 1"),
        ('tolerance = "1,5"', r"segeval\.toml, tolerance: '1,5' is not valid"),
        ("labels = 3", "labels: 3 is not valid"),
        ("[metrics]\ndice = true", "it is a table"),
        ("case-files = true\ncase_files = false", "given twice"),
        ('config = "other.toml"', "config is not an option"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(options, text, cause):
    with pytest.raises(UsageError, match=cause):
        options(text)


def test_a_config_file_past_the_limit_for_text_is_refused(tmp_path, cli):
    with (tmp_path / "huge.toml").open("wb") as file:
        file.truncate(2**28 + 1)
    outcome = cli("evaluate", "--config", tmp_path / "huge.toml")
    assert (outcome.status, "256 MiB" in outcome.stderr) == (2, True)


def test_file_command_line_and_python_give_the_same_tables(tmp_path, cli):
    mask = boxes(np.s_[2:6, 2:6, 2:6]) + boxes(np.s_[9:12, 2:6, 2:6], value=3)
    refs, preds = save_cohort(tmp_path, {"a": (mask, np.roll(mask, 2, 0))})
    config = tmp_path / "segeval.toml"
    config.write_text('ref = "ref"\npred = "pred"\nout = "file"\n[label.core]\nvalues = [1, 3]\ntolerance = 1.5\n')
    typed = ("-r", refs, "-p", preds, "--label", "core=1,3", "--tolerance", "1.5", "-o", tmp_path / "typed")
    assert cli("evaluate", *typed).status == cli("evaluate", "--config", config).status == 0
    segeval.evaluate(config=config, out=tmp_path / "python")
    assert csv_files(tmp_path / "file") == csv_files(tmp_path / "typed") == csv_files(tmp_path / "python")
