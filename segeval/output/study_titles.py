"""The rows of `raters` and `edits` in words, each with its unit, for the terminal and the report."""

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
