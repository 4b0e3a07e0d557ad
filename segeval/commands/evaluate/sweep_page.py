"""sweep.csv in the report."""

from collections.abc import Iterator

from segeval.reports.display import Cell, Sheet, value_cell
from segeval.reports.page import LabelResults

_TITLES = {"dice": "Dice", "lesion_f1": "Lesion F1", "clean": "Proportion clean"}


def sweep_sheets(label: LabelResults) -> Iterator[Sheet]:
    """For each score, a row for each threshold and a column for each size."""
    sweep = label.table("sweep")
    for name, title in _TITLES.items():
        if not (values := [value for value in sweep.get(name, ()) if value is not None]):
            continue
        header = [Cell("Threshold"), *(Cell(f"{size:g}", "mL") for size in dict.fromkeys(sweep["remove_below_ml"]))]
        rows = [
            [
                Cell("Masks" if threshold is None else f"{threshold:g}"),
                *(Cell(value_cell(value).text, "", value == max(values)) for value in own[name]),
            ]
            for threshold, own in sweep.group_by("threshold").items()
        ]
        group, count = ("lesion-free", sweep["clean_n"][0]) if name == "clean" else ("lesioned", sweep["n"][0])
        note = (
            f"Of the {group} images (n = {count:,}), after deleting the predicted lesions below each size. "
            "The highest value is in bold. Choose on validation data, and not on the test data."
        )
        yield Sheet(label.heading(f"{title} by threshold and size"), header, rows, note)
