"""The studies' results for stdout."""

from segeval.errors import counted
from segeval.output.layout import columns, number
from segeval.stats.table import Table, rows_of

_PLANTED = {
    "add_edits": "Missed",
    "delete_edits": "False",
    "merge_edits": "Split",
    "split_edits": "Merged pairs",
    "relabel_edits": "Mislabelled",
    "reshape_edits": "Misshapen",
}


def phantom_text(tables: dict[str, Table]) -> str:
    truth = tables["truth"]
    counts = {"ref_lesions": "Reference lesions", "pred_lesions": "Predicted lesions", **_PLANTED}
    lines = columns([(title, str(sum(truth[column]))) for column, title in counts.items()])
    return "\n".join([counted(len(set(truth["case"])), "synthetic case"), *lines, *_sweep(tables.get("sweep", {}))])


def _sweep(sweep: Table) -> list[str]:
    if not sweep:
        return []
    dice: dict[str, list[str]] = {}
    for row in rows_of(sweep):
        if row["grade"]:
            dice.setdefault(f"{row['error']} {row['grade']:g}", []).append(number(row["dice"]))
    heading = ("Dice for lesions of", *(f"{size:g} mL" for size in dict.fromkeys(sweep["lesion_ml"])))
    return ["", *columns([heading, *((error, *values) for error, values in dice.items())])]
