"""The resolver on plain data, for any roles."""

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
