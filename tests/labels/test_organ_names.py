import pytest

from segeval.errors import InputError
from segeval.labels.checks import check_names
from segeval.labels.spec import LabelSpec


def pairs(ref, pred, **options):
    labels = LabelSpec.from_options(**options).labels(ref, pred)
    return {(*label.ref, *label.pred) for label in labels if label.ref and label.pred}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("Lung_L", name) for name in ("Lt Lung", "L_LUNG", "left-lung", "LeftLung", "lungl", "Lung (Left)")),
        ("Femoral_Head_R", "rt femoralhead"),
        ("Bowel_Small", "Small Bowel"),
        ("SPINALCORD", "Spinal_Cord"),
        ("Rib_L_1", "left rib 1"),
    ],
)
def test_these_are_one_name(one, other):
    assert pairs([one], [other]) == {(one, other)}
    assert LabelSpec.from_options(label_tolerance=f"{one}=3").tolerance_mm(other, 1) == 3


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("Lung_L", name) for name in ("Lung_R", "Rt Lung", "Lung", "Lung_L_PRV")),
        ("Lung-GTV", "GTV_Lung"),
        ("Liver minus Bowel", "Bowel minus Liver"),
        ("Vertebra_L1", "Left Vertebra 1"),
        ("Node_1_2", "Node_2_1"),
        ("Cord+5", "5 Cord"),
    ],
)
def test_these_are_two_names(one, other):
    assert pairs([one], [other]) == set()


def test_two_wordings_within_one_mask_are_not_joined():
    assert pairs(["Lung_L", "Lt Lung"], ["Lung_L"]) == {("Lung_L", "Lung_L")}


def test_a_wildcard_takes_no_structure_of_the_other_side():
    assert pairs(["Parotis li", "Parotis_R"], ["Parotid_L"], alias="Parotid_L=paroti*") == {("Parotis li", "Parotid_L")}


def test_a_structure_that_two_wildcards_take_is_refused():
    spec = LabelSpec.from_options(alias=["Cord=Spinal*", "Canal=*canal"])
    with pytest.raises(InputError, match="matches the aliases of Cord and Canal"):
        check_names(spec, [("ref.dcm", ["SpinalCanal"])])
