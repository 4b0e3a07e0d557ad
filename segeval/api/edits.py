"""Edit-based validation."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from segeval.api.calling import python_call
from segeval.api.result import Result
from segeval.api.studying import Study, subjects_of
from segeval.errors import UsageError, counted, listing
from segeval.options.edits import EditsOptions
from segeval.pairing.label_files import with_label_file
from segeval.run.store import read_run
from segeval.studies.cases import AUTOMATIC, mask_sets, mask_settings, refuse_gaps
from segeval.studies.edits.case import AUDITED, CORRECTED, edit_case
from segeval.studies.edits.learning import Proposals, propose_rules
from segeval.studies.edits.rules import RULES_FILE, rules_text
from segeval.studies.edits.tables import edit_tables
from segeval.studies.naming import Naming

_FILES = ("edits.csv", "cases.csv", "kinds.csv", "rules.csv", RULES_FILE)


def run_edits(options: EditsOptions) -> Result:
    """Infer the edits that turned automatic masks into corrected ones, and propose rules that would save some.

    The tables are `edits`, `cases`, `kinds`, `rules` and `summary` and, when asked for, `audit` and `groups`.
    """
    settings = mask_settings(options)
    paths = {CORRECTED: (options.corrected, "--corrected"), AUTOMATIC: (options.auto, "--auto")}
    paths |= {} if options.audited is None else {AUDITED: (options.audited, "--audited")}
    found = mask_sets(paths, options.images)
    cases = [case for case in found if CORRECTED in case.sources]
    uncorrected = [case.name for case in found if CORRECTED not in case.sources]
    refuse_gaps(cases, AUTOMATIC, options.auto, uncorrected)
    audited = sum(AUDITED in case.sources for case in cases)
    if options.audited is not None and not audited:
        raise UsageError(options.audited, "none of its masks has a corrected one", "Name the files alike")
    subject_of = subjects_of(cases, options)
    _refuse_edited_rules(options)
    inputs = [*(path for path, _ in paths.values()), options.images, options.metadata]
    with Study("edits", options, "summary", inputs).open(cases, _FILES) as study:
        if uncorrected:
            study.note(
                f"{counted(len(uncorrected), 'case')} without a corrected mask, left out: {listing(uncorrected)}"
            )
        if 0 < audited < len(cases):
            study.note(f"{audited:,} of {counted(len(cases), 'case')} audited")
        studied = study.by_name(partial(edit_case, settings), cases)
        naming = Naming(list(studied.values()), list(paths), settings)
        study.note(*naming.notes)
        study.note_cases({name: case.notes for name, case in studied.items()})
        edited = {name: naming.found(case) for name, case in studied.items()}
        tables = edit_tables(edited, naming, subject_of, options.seed)
        facts: dict[str, object] = {"labels": naming.names}
        if options.groups:
            from segeval.studies.edits.groups import group_edits

            tables["edits"]["group"], tables["groups"] = group_edits(tables["edits"], options.seed)
        if not study.failures and not naming.failure:
            proposals = propose_rules(edited, naming, subject_of, options.loss_weight, options.seed)
            study.note(proposals.remark)
            tables["rules"], text = proposals.table(), _rules_file(proposals, naming, options)
            study.write({RULES_FILE: text})
            facts["rules_sha256"] = hashlib.sha256(text).hexdigest()
        return study.finish(tables, facts, naming.failure)


edits = python_call(EditsOptions, run_edits)


def _rules_file(proposals: Proposals, naming: Naming, options: EditsOptions) -> bytes:
    # A joined label has a name that the automatic masks do not use.
    rules = [(replace(rule, label=None) if naming.is_joined else rule, seen) for rule, seen in proposals.rules]
    return rules_text(rules, with_label_file(options), proposals.remark).encode()


def _refuse_edited_rules(options: EditsOptions) -> None:
    if options.out is None or options.overwrite:
        return
    path, written, present = Path(options.out, RULES_FILE), None, None
    with suppress(OSError, UsageError):
        written, present = read_run(path.parent).get("rules_sha256"), hashlib.sha256(path.read_bytes()).hexdigest()
    if written and written != present:
        raise UsageError(path, "it was edited, and this run would replace it", "Move it, or pass --overwrite")
