"""What `phantom` shows: the errors that it planted."""

from collections.abc import Iterator

from segeval.errors import pluralize
from segeval.report.display import Block, Cell, Presentation, Sheet, count_cell, text_cells, value_cell
from segeval.report.page import Results

_COUNTS = {
    "ref_lesions": "Reference lesions",
    "pred_lesions": "Predicted lesions",
    "add_edits": "Missed",
    "delete_edits": "False",
    "merge_edits": "Split",
    "split_edits": "Merged pairs",
    "relabel_edits": "Mislabelled",
    "reshape_edits": "Misshapen",
}


def phantom_summary(results: Results) -> Iterator[Block]:
    truth, sweep = results.tables["truth"], results.table("sweep")
    rows = [[Cell(text), count_cell(sum(truth[column]))] for column, text in _COUNTS.items()]
    yield Sheet(pluralize(len(set(truth["case"])), "synthetic case"), text_cells("Lesions", "Count"), rows)
    if sweep:
        dice: dict[str, list[Cell]] = {}
        for row in sweep.rows():
            if row["grade"]:
                dice.setdefault(f"{row['error']} {row['grade']:g}", []).append(value_cell(row["dice"]))
        header = text_cells("Error", *(f"{size:g} mL" for size in dict.fromkeys(sweep["lesion_ml"])))
        yield Sheet("Dice by lesion volume", header, [[Cell(error), *cells] for error, cells in dice.items()])


PRESENTATION = Presentation(phantom_summary)
