"""Joining and regrouping stored results."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from segeval.commands import find_subcommand, subcommand_names
from segeval.commands.summarize import SummarizeOptions
from segeval.dataset.atlases import ATLAS, ATLAS_NAMES
from segeval.dataset.cases import AUTOMATIC, PRED, ROI
from segeval.dataset.discovery import require_masks
from segeval.dataset.matching import match_names
from segeval.errors import CohortError, UsageError, format_list, pluralize
from segeval.options.schema import Declaration, declarations
from segeval.pipeline.command import Command, Result, Run
from segeval.pipeline.runner import conclude, folder_kinds, planned_files, prepared, report_problems
from segeval.results.folder import (
    RUN_FILE,
    ResultFolder,
    check_no_case_lost,
    check_not_input_folder,
    check_same_command,
)
from segeval.results.joining import join_facts, joined_records, load_parts, only_copies
from segeval.results.records import CaseRecord
from segeval.results.store import RECORDS_FILE, SCORING_COMMANDS, StoredResult, copy_records, stored_inputs

_OWN_OPTIONS = ("results", "expect")
# Of the run that made a part, not of its result.
_NOT_INHERITED = ("settings", "run", "page", "files")


def run_summarize(options: SummarizeOptions) -> Result:
    """Join shards or single-case results, or regroup one result. No image is read."""
    if not options.results:
        raise UsageError("RESULTS", "no result folder was given", "Name at least one")
    out = None if options.run.out is None else Path(options.run.out)
    options.page.check_has_folder(out)
    result_types = _ResultTypes()
    parts = load_parts([Path(folder) for folder in options.results], result_types)
    first, records = parts[0].run, joined_records(parts)
    command, names = result_types.command, [record.case for record in records]
    if options.expect is not None:
        _check_expected(Path(options.expect), [record.case for record in records if _has_reference(record)])
        check_not_input_folder(out or Path("-"), [Path(options.expect)])
    if out is not None:
        check_same_command(out, folder_kinds(command))
    own_options = _options_for(command, options, parts)
    roles = command.roles(own_options)
    if first.roles:  # their names may come from relative paths
        roles = [replace(role, name=name) for role, name in zip(roles, first.roles, strict=True)]
    unpaired = sorted({name for part in parts for name in part.run.unpaired_predictions}.difference(names))
    labels = first.labels if len(parts) == 1 else ()
    run = prepared(command, Run(own_options, first.settings, roles, names, unpaired, stored_labels=labels), [])
    facts: dict[str, Any] = {"images": first.images, "scored_with": first.scored_with or first.versions}
    if command.name in SCORING_COMMANDS:
        facts["command"] = "summarize"
    with nullcontext() if out is None else ResultFolder(out, planned_files(command, run)) as folder:
        if folder is not None:
            home, paths = folder.path.resolve(), [part.path.resolve() for part in parts]
            facts |= join_facts(folder.path, parts)
            if not options.run.overwrite:
                check_no_case_lost(folder.path, stored_inputs(only_copies(folder.path)), names)
            # run.json stays, as the folder may be the only copy of what is being summarised.
            folder.clear(keep=[RECORDS_FILE, RUN_FILE] if home in paths else [RECORDS_FILE])
            copy_records(folder, parts)
        report_problems(records)
        try:
            return conclude(command, run, records, folder, facts)
        except CohortError as error:
            raise _for_scoring_again(error, command.name) from None


def find_command(name: str) -> Command[Any] | None:
    """The command that wrote a result, from its name in run.json. The module that runs it declares COMMAND."""
    name = "evaluate" if name in SCORING_COMMANDS else name
    if name not in subcommand_names():
        return None
    return getattr(import_module(find_subcommand(name).work.partition(":")[0]), "COMMAND", None)


class _ResultTypes(dict[str, object]):
    """The class of a case's result, for the one command whose results are joined. It is known once a part is read."""

    command: Command[Any]

    def __contains__(self, name: object) -> bool:
        command = find_command(str(name))
        if command is None or not command.resumes:
            return False
        if self and command is not self.command:
            cause = f"they are results of both `segeval {self.command.name}` and `segeval {command.name}`"
            raise UsageError("RESULTS", cause, "Give results of one command")
        self.command, self[str(name)] = command, command.result_type
        return True


def _has_reference(record: CaseRecord) -> bool:
    return bool(record.inputs.keys() - {PRED, AUTOMATIC, ROI, ATLAS, ATLAS_NAMES})


def _options_for(command: Command[Any], options: SummarizeOptions, parts: list[StoredResult]) -> Any:
    """The command's own options: those given to `summarize`, over those that the parts were run with.

    A shard can neither judge limits nor make statistics, so those options must not get lost.
    """
    offered = {declared.name: declared for declared in declarations(command.options)}
    given = {}
    for declared in declarations(SummarizeOptions):
        value = options.flat()[declared.name]
        if value != declared.default and declared.name not in _OWN_OPTIONS:
            if declared.name not in offered:
                raise UsageError(
                    declared.flag, f"it does not apply to results of `segeval {command.name}`", "Remove it"
                )
            given[declared.name] = value
    given.pop("config", None)
    settings, shards = parts[0].run.settings, [part for part in parts if part.run.shard]
    if command.name in SCORING_COMMANDS:
        parts = shards
        given.setdefault("require", list(dict.fromkeys(limit for shard in shards for limit in shard.run.require)))
    for name, declared in offered.items():
        if name not in given and not set(declared.groups).intersection(_NOT_INHERITED):
            given |= _stored_option(declared, parts, is_input=not declared.groups and declared.kind is Path)
    own = command.options.from_flat(given)
    return replace(own, settings=settings) if hasattr(own, "settings") else own


def _stored_option(declared: Declaration, parts: list[StoredResult], *, is_input: bool) -> dict[str, Any]:
    """Its value, if a part was given one. Only the paths of the masks may differ between parts."""
    # In JSON, a tuple and a list are alike.
    values = {json.dumps(part.run.options[declared.name]) for part in parts if declared.name in part.run.options}
    values -= {json.dumps(declared.default, default=str)}
    if len(values) > 1 and not is_input:
        cause = f"the shards were given different values: {format_list(sorted(values))}"
        is_offered = any(own.name == declared.name for own in declarations(SummarizeOptions))
        remedy = f"Give {declared.flag} to summarize" if is_offered else "Run them again with the same value"
        raise UsageError(declared.flag, cause, remedy)
    return {declared.name: json.loads(min(values))} if values else {}


def _for_scoring_again(error: CohortError, command: str) -> CohortError:
    """A remedy may name an option that decides the records, which `summarize` only reads."""
    offered = {declared.flag for declared in declarations(SummarizeOptions)}
    if set(re.findall(r"--[a-z-]+", error.remedy)) <= offered:
        return error
    remedy = f"{error.remedy}. These are options of `segeval {command}`: run it again with them, and then summarize"
    again = CohortError(error.subject, error.cause, remedy)
    again.result = error.result
    return again


def _check_expected(expect: Path, names: list[str]) -> None:
    expected = require_masks(expect, "--expect")
    matches = match_names(expected, names)
    if absent := sorted(expected.keys() - matches.keys()):
        cause = f"no result for {pluralize(len(absent), 'reference')}: {format_list(absent)}"
        raise UsageError(expect, cause, "Score them, and give their result folders too")
    if stale := sorted(set(names) - set(matches.values())):
        cause = f"no reference for {pluralize(len(stale), 'result')}: {format_list(stale)}"
        raise UsageError(expect, cause, "Leave out the results of cases that are gone")
