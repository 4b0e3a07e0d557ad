"""The resolver on plain data, for any roles."""

import pytest

from segeval.errors import InputError
from segeval.labels.checks import check_names
from segeval.labels.resolver import CaseStructures, case_labels, resolve_labels
from segeval.labels.spec import LabelSpec


def resolve(*cases, is_part=False, **options):
    """Each case has its structures by role. The role "pred" is a prediction."""
    given = [
        CaseStructures(f"c{number}", {role: dict.fromkeys(names, True) for role, names in case.items()}, {})
        for number, case in enumerate(cases)
    ]
    return resolve_labels(LabelSpec.from_options(**options), given, list(cases[0]), is_part=is_part)


def test_each_role_takes_the_values_of_its_kind():
    spec = LabelSpec.from_options(label="tumour=2,9:1", ignore_label="9")
    structures = {"anna": ["1", "2", "9"], "ben": ["2"], "model": ["1", "2"]}
    assert case_labels(spec, structures, ["model"]) == {"tumour": {"anna": ("2",), "ben": ("2",), "model": ("1",)}}


def test_lone_structures_of_three_roles_are_one_label():
    labels = resolve({"anna": ["1"], "ben": ["255"], "cleo": ["Liver"]}, {"ben": ["255"]})
    assert (labels.names, labels.name_of("255"), labels.failure) == (["Liver"], "Liver", None)


def test_raters_who_number_a_structure_differently_are_refused():
    labels = resolve(*[{"anna": ["1", "4"], "ben": ["1", "3"]}] * 3)
    assert "only the masks of anna hold 4" in labels.failure.cause


def test_one_case_of_a_cohort_may_have_the_wrong_class_but_not_another_scale():
    case = {"ref": ["1"], "pred": ["2"]}
    assert resolve(case).failure
    labels = resolve(case, is_part=True)
    assert (labels.names, labels.failure) == (["1", "2"], None)
    assert [note.code for note in labels.notes] == ["one_sided_label"] * 2
    assert resolve({"ref": ["1", "2"], "pred": ["255"]}, is_part=True).failure


@pytest.mark.parametrize(
    ("predicted", "label"), [(["Lung_L", "Lung_Rr"], "lungs=Lung_L,Lung_R"), (["Lungs"], "lungs=Lung_L,Lung_R:Lungs")]
)
def test_a_misnamed_part_of_a_union_is_refused_and_the_remedy_finds_it(predicted, label):
    case = {"ref": ["Lung_L", "Lung_Rr"], "pred": predicted}
    assert "--alias Lung_R=Lung_Rr" in resolve(case, label=label).failure.remedy
    labels = resolve(case, label=label, alias="Lung_R=Lung_Rr")
    assert (labels.failure, labels.notes) == (None, [])


def test_a_part_that_no_mask_has_is_noted_if_no_name_is_like_it():
    labels = resolve({"ref": ["Lung_L", "Heart"], "pred": ["Lung_L"]}, label="lungs=Lung_L,Lung_R")
    assert (labels.failure, [note.code for note in labels.notes]) == (None, ["absent_part"])
    spec = LabelSpec.from_options(label="lungs=Lung_L,Lung_R")
    assert spec.lacking_name("lungs", ["Lung_L"], is_prediction=False) == "Lung_R"


def test_a_hyphen_that_may_be_a_minus_needs_an_alias():
    masks = [("a.dcm", ["PTV-5", "Heart"]), ("b.dcm", ["PTV5", "Heart"])]
    for options in ({}, {"label": "PTV5"}):
        with pytest.raises(InputError, match="--alias PTV-5=PTV5"):
            check_names(LabelSpec.from_options(**options), masks)
    for options in ({"alias": "PTV-5=PTV5"}, {"label": "x=PTV-5:PTV5"}, {"label": "Heart"}, {"binary": True}):
        check_names(LabelSpec.from_options(**options), masks)
    check_names(LabelSpec(), [("a.dcm", ["GTV-1"]), ("b.nii", ["gtv_1"])])


def test_a_label_with_both_sides_chooses_between_names_that_differ_in_letter_case():
    structures = {"ref": ["GTV", "gtv"], "pred": ["Gtv"]}
    for options in ({}, {"label": "GTV"}):
        with pytest.raises(InputError, match="one of them, pass --label NAME=REF_NAME:PRED_NAME"):
            check_names(LabelSpec.from_options(**options), list(structures.items()))
    for side in ("GTV", "gtv", "GTV,gtv"):
        spec = LabelSpec.from_options(label=f"x={side}:GTV")
        check_names(spec, list(structures.items()))
        assert case_labels(spec, structures, ["pred"]) == {"x": {"ref": tuple(side.split(",")), "pred": ("Gtv",)}}
