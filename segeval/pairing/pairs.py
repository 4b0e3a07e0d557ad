"""References and predictions, paired by name."""

from pathlib import Path

from segeval.errors import UsageError, counted, listing, suggestion
from segeval.options.evaluate import InputOptions
from segeval.pairing.case import Case, Pairing
from segeval.pairing.finding import case_name, find_masks, require_masks
from segeval.pairing.matching import match_names


def pair_cases(options: InputOptions) -> Pairing:
    if options.ref is None or options.pred is None:
        raise UsageError("--ref and --pred", "both are needed", "Give -r REF -p PRED")
    ref_path, pred_path = Path(options.ref), Path(options.pred)
    refs = require_masks(ref_path, "--ref")
    if ref_path.is_file() and pred_path.is_file():
        ((name, ref),), (pred,) = refs.items(), require_masks(pred_path, "--pred").values()
        return Pairing([Case(case_name(options.case or name), ref, pred)])
    preds = find_masks(pred_path, "--pred")
    matches = match_names(refs, preds)
    cases = [Case(name, refs[name], preds[matches[name]] if name in matches else None) for name in sorted(refs)]
    if options.case is None:
        return Pairing(cases, sorted(preds.keys() - matches.values()))
    if options.case not in refs:
        cause = f"no reference is named {options.case}{suggestion(options.case, refs)}"
        raise UsageError("--case", cause, f"Name one of the masks in {ref_path}")
    return Pairing([case for case in cases if case.name == options.case])


def refuse_missing(pairing: Pairing, pred: object) -> None:
    missing = [case.name for case in pairing.cases if case.pred is None]
    if missing:
        names = [name + (suggestion(name, pairing.unpaired) if n < 10 else "") for n, name in enumerate(missing)]
        raise UsageError(
            pred,
            f"no prediction for {counted(len(missing), 'reference')}: {listing(names)}",
            "Add or rename the files, or pass --missing empty, worst or skip",
        )
