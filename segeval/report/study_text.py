"""The rows of `raters` and `edits` in words, each with its unit, for the terminal and the report."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from segeval.errors import pluralize
from segeval.report.display import estimate_text, number
from segeval.report.terminal import MOST_LABELS_IN_FULL, columns, wrapped
from segeval.stats.summary import GROUPS
from segeval.table import NamedRows, Table

AGREEMENT = {
    "marked_by_all": ("Cases marked by all raters", ""),
    "marked_by_some": ("Cases marked by some", ""),
    "marked_by_none": ("Cases marked by none", ""),
    "dice": ("Dice between raters", ""),
    "presence_kappa": ("Kappa of lesion presence", ""),
    "volume_icc": ("ICC of volumes", ""),
    "suggested_tolerance_mm": ("Suggested NSD tolerance, mm", "mm"),
    "rater_weighted_dice": ("Method: rater-weighted Dice", ""),
    "method_clean": ("Method: share clean where none marked", ""),
    "left_out_rater_dice": ("Dice with the others' consensus: a rater", ""),
    "method_dice": ("Dice with the same consensus: the method", ""),
    "dice_difference": ("Method minus rater", ""),
}
VERDICTS = {
    1: "The method lies within the raters' own variation",
    0: "The method falls short of the raters",
    None: "These cases do not show whether the method lies within the raters' own variation",
}
EFFORT = {
    "images": ("Images", ""),
    "untouched": ("Share left untouched", ""),
    "edits": ("Edits per image", "edits"),
    "added_ml": ("Added, mL", "mL"),
    "removed_ml": ("Removed, mL", "mL"),
    "apl_mm": ("Added path length, mm", "mm"),
    "dice": ("Dice", ""),
}


_REVIEWS_SHOWN = 5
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
    return "\n".join(
        [pluralize(len(set(truth["case"])), "synthetic case"), *lines, *_sweep(tables.get("sweep", Table()))]
    )


def _sweep(sweep: Table) -> list[str]:
    if not sweep:
        return []
    dice: dict[str, list[str]] = {}
    for row in sweep.rows():
        if row["grade"]:
            dice.setdefault(f"{row['error']} {row['grade']:g}", []).append(number(row["dice"]))
    heading = ("Dice for lesions of", *(f"{size:g} mL" for size in dict.fromkeys(sweep["lesion_ml"])))
    return ["", *columns([heading, *((error, *values) for error, values in dice.items())])]


def volumes_text(tables: dict[str, Table]) -> str:
    sizes = ("median_ml", "min_ml", "max_ml")
    rows = [
        (row["label"], *(number(row[it]) for it in (*GROUPS, "lesions")), *(number(row[it], "mL") for it in sizes))
        for row in tables["summary"].rows()
    ]
    lines = columns([("Label", "Lesioned", "Lesion-free", "Lesions", "Median mL", "Least", "Most"), *rows], gap=2)
    count = len(tables["review"]["rank"])
    lines += ["", f"{pluralize(count, 'outlier')} in review.csv:" if count else "Nothing stands out for review."]
    for row in islice(tables["review"].rows(), _REVIEWS_SHOWN):
        place = ", ".join([row["case"], *(f"{it} {row[it]}" for it in ("label", "lesion") if row[it] is not None)])
        lines += wrapped(f"{row['rank']}. {place}: {row['reason']}", hanging=3)
    return "\n".join(lines)


def raters_text(tables: dict[str, Table]) -> str:
    by_label = tables["summary"].rows_by_label("statistic")
    if len(by_label) > MOST_LABELS_IN_FULL:
        titles = {"dice": "Dice", "presence_kappa": "Kappa", "volume_icc": "ICC", "suggested_tolerance_mm": "Tol. mm"}
        titles |= {"dice_difference": "Method - rater"} if "dice_difference" in tables["summary"]["statistic"] else {}
        table = [(label, *(number(rows[it]["value"]) for it in titles)) for label, rows in by_label.items()]
        return "\n".join(columns([("Label", *titles.values()), *table]))
    lines = []
    for label, rows in by_label.items():
        shown = [(title, rows[name], unit) for name, (title, unit) in AGREEMENT.items() if name in rows]
        table = [(title, _estimate(row, "value", "", unit), str(row["n"])) for title, row, unit in shown]
        lines += columns([(f"Label {label}", "Value [95% interval]", "Cases"), *table])
        if "within_rater_variation" in rows:
            verdict, margin = VERDICTS[rows["within_rater_variation"]["value"]], rows["dice_margin"]["value"]
            lines += ["", *wrapped(f"{verdict} (margin: {margin:.3f} Dice).")]
        lines.append("")
    return "\n".join(lines[:-1])


def edits_text(tables: dict[str, Table]) -> str:
    blocks = [*_effort(tables["summary"].rows_by_label("metric")), _kinds(tables)]
    if "groups" in tables:
        heading = ("Group", "Label", "Edit", "Edits", "Cases", "Median mL", "Elongation", "Off centre, mm")
        medians = ("median_volume_ml", "median_elongation", "median_off_centre_mm")
        groups = [
            (*(str(row[it.lower()]) for it in heading[:5]), *(number(row[it], "mL") for it in medians))
            for row in islice(tables["groups"].rows(), 2 * _REVIEWS_SHOWN)
        ]
        blocks.append(columns([heading, *groups], gap=2))
    rules = [
        line
        for row in tables["rules"].rows()
        for line in wrapped(
            f"Rule {row['rule']}, label {row['label']}: delete if {row['delete_if']}. On other subjects, it fixes "
            f"{row['errors_fixed']} of {row['errors_seen']} false lesions and loses {row['true_lesions_lost']} of "
            f"{row['true_lesions_seen']} true ones." + (" That is too many, so it is withdrawn." * row["withdrawn"]),
            hanging=3,
        )
    ]
    blocks += [
        rules + (["No deletion rule helps."] if all(tables["rules"]["withdrawn"]) else []),
        ["A corrected mask favours its source, so these scores are optimistic."],
    ]
    return "\n\n".join(map("\n".join, blocks))


def _effort(by_label: dict[str, NamedRows]) -> list[list[str]]:
    if len(by_label) > MOST_LABELS_IN_FULL:
        cells = [(name, group) for group in GROUPS for name in ("images", "edits", "untouched")]
        table = [
            (label, *(number(rows[it][group], EFFORT[it][1]) for it, group in cells))
            for label, rows in by_label.items()
        ]
        headings = [("", "Lesioned", "", "", "Lesion-free", "", ""), ("Label", *(name for name, _ in cells))]
        return [columns([*headings, *table], gap=2)]
    return [
        columns(
            [(f"Label {label}", "Lesioned", "Lesion-free")]
            + [
                (title, *(_estimate(rows[name], group, f"{group}_", unit) for group in GROUPS))
                for name, (title, unit) in EFFORT.items()
            ]
        )
        for label, rows in by_label.items()
    ]


def _kinds(tables: dict[str, Table]) -> list[str]:
    audit = tables.get("audit", Table(edit=[], audit=[]))
    audited = Counter(zip(audit["edit"], audit["audit"], strict=True))
    verdicts = ("kept", "amended", "undone", "added") if "audit" in tables else ()
    lines: list[Sequence[str]] = [("Edit", "Count", "mL", *(it.capitalize() for it in verdicts))]
    for kind in dict.fromkeys(tables["kinds"]["edit"]):
        rows = [row for row in tables["kinds"].rows() if row["edit"] == kind]
        volumes_ml = [row["changed_ml"] for row in rows]
        total_ml = number(None if None in volumes_ml else sum(volumes_ml), "mL")
        lines.append(
            (kind, str(sum(row["edits"] for row in rows)), total_ml, *(str(audited[kind, it]) for it in verdicts))
        )
    return columns(lines)


def apply_rules_text(tables: dict[str, Table]) -> str:
    changes = tables["changes"]
    lines = [f"Deleted {pluralize(len(changes['case']), 'lesion')} in {pluralize(len(set(changes['case'])), 'case')}."]
    for (rule, text), count in sorted(Counter(zip(changes["rule"], changes["delete_if"], strict=True)).items()):
        lines += wrapped(f"Rule {rule} ({text}): {count:,}", hanging=3)
    return "\n".join(lines)


def _estimate(row: dict[str, Any], column: str, prefix: str, unit: str) -> str:
    return estimate_text(row[column], row[f"{prefix}ci_low"], row[f"{prefix}ci_high"], unit)
