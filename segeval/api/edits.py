"""Edit-based validation."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from segeval.api.calling import python_call
from segeval.api.result import Result
from segeval.api.studying import Study, subjects_of
from segeval.errors import CohortError, UsageError, counted, listing
from segeval.options.edits import EditsOptions
from segeval.pairing.label_files import with_label_file
from segeval.studies.cases import mask_settings
from segeval.studies.edits.case import AUDITED, CORRECTED, edit_case
from segeval.studies.edits.learning import Proposals, propose_rules
from segeval.studies.edits.rules import RULES_FILE, refuse_edited_rules, rules_bytes
from segeval.studies.edits.tables import edit_tables
from segeval.studies.finding import AUTOMATIC, MaskSet, expecting_automatic, listed_sets, mask_sets, within_regions
from segeval.studies.naming import Naming

_FILES = ("edits.csv", "cases.csv", "kinds.csv", "rules.csv", RULES_FILE)


def run_edits(options: EditsOptions) -> Result:
    """Infer the edits that turned automatic masks into corrected ones, and propose rules that would save some.

    The tables are `edits`, `cases`, `kinds`, `rules` and `summary` and, when asked for, `audit` and `groups`.
    """
    settings = mask_settings(options)
    found = _found(options)
    cases = [case for case in found if CORRECTED in case.masks]
    uncorrected = [case.name for case in found if CORRECTED not in case.masks]
    cases = expecting_automatic(cases, options.missing, options.auto or options.pairs, uncorrected)
    cases = within_regions(cases, options)
    audited = sum(AUDITED in case.masks for case in cases)
    if options.audited is not None and not audited:
        raise UsageError(options.audited, "none of its masks has a corrected one", "Name the files alike")
    subject_of = subjects_of(cases, options)
    if options.out is not None:
        refuse_edited_rules(Path(options.out, RULES_FILE))
    inputs = [options.auto, options.corrected, options.audited, options.pairs, options.images, options.roi]
    with Study("edits", options, "summary", [*inputs, options.metadata]).open(cases, _FILES) as study:
        if uncorrected:
            study.note(
                f"{counted(len(uncorrected), 'case')} without a corrected mask, left out: {listing(uncorrected)}"
            )
        if 0 < audited < len(cases):
            study.note(f"{audited:,} of {counted(len(cases), 'case')} audited")
        outcomes = study.by_name(partial(edit_case, settings), cases)
        studied = {name: case for name, case in outcomes.items() if case is not None}
        if skipped := sorted(outcomes.keys() - studied.keys()):
            study.note(
                f"{counted(len(skipped), 'case')} without a readable automatic mask, skipped: {listing(skipped)}"
            )
        naming = Naming(list(studied.values()), [CORRECTED, AUTOMATIC, AUDITED], settings)
        if not studied and not study.failures:
            naming.failure = CohortError("--missing skip", "it left no case", "Drop it to see the causes")
        study.note(*naming.notes)
        study.note_cases({name: case.notes for name, case in studied.items()})
        edited = {name: naming.found(case) for name, case in studied.items()}
        tables = edit_tables(edited, naming, subject_of, options.seed)
        tables["cases"] = study.with_status(tables["cases"], naming.names, {it: studied[it].notes for it in studied})
        if options.groups:
            from segeval.studies.edits.groups import group_edits

            tables["edits"]["group"], tables["groups"] = group_edits(tables["edits"], options.seed)
        if not study.failures and not naming.failure:
            proposals = propose_rules(edited, naming, subject_of, options.loss_weight, options.seed)
            study.note(proposals.remark)
            tables["rules"] = proposals.table()
            study.write({RULES_FILE: _rules_file(proposals, naming, options)})
        return study.finish(tables, {"labels": naming.names}, naming.failure)


edits = python_call(EditsOptions, run_edits)


def _found(options: EditsOptions) -> list[MaskSet]:
    audited = {} if options.audited is None else {AUDITED: (options.audited, "--audited")}
    if options.pairs is not None:
        if options.auto or options.corrected:
            raise UsageError("--pairs", "it takes the place of --auto and --corrected", "Drop it, or drop them")
        return mask_sets(audited, options, listed_sets(options.pairs, CORRECTED, options))
    if options.auto is None or options.corrected is None:
        raise UsageError("--auto and --corrected", "both are needed", "Give them, or --pairs FILE.csv")
    paths = {CORRECTED: (options.corrected, "--corrected"), AUTOMATIC: (options.auto, "--auto")}
    return mask_sets(paths | audited, options)


def _rules_file(proposals: Proposals, naming: Naming, options: EditsOptions) -> bytes:
    # A joined label has a name that the automatic masks do not use.
    rules = [it._replace(rule=replace(it.rule, label=None)) if naming.is_joined else it for it in proposals.rules]
    return rules_bytes(rules, with_label_file(options), proposals.remark)
