import pytest

from segeval.errors import group_by_cause


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("it differs from My Data/Ann Lee.nii.gz", "it differs from My Data/Bo.nrrd"),
        ("it holds the values 1, 2, 3 and 7 more", "it holds the values -0.5"),
        ("its grid is 4 x 4 x 2 at (0.5, -1e-05, 3) mm, RAS", "its grid is 512 x 512 at (1, 1) mm, LP"),
    ],
)
def test_messages_that_differ_in_files_numbers_or_grids_are_one(first, second):
    messages = {"Bo": f"p/Bo.nii: {second}. Fix it.", "Ann Lee": f"p/Ann Lee.nii: {first}. Fix it."}
    assert group_by_cause(messages) == [f"{messages['Ann Lee']} The same cause in 1 more case: Bo."]


def test_other_causes_or_remedies_stay_apart():
    messages = {"a": "a.nii: it is empty. Copy it.", "b": "b.nii: it is cut. Copy it.", "c": "c.nii: it is cut. Wait."}
    assert group_by_cause(messages) == list(messages.values())
