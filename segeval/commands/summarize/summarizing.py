"""Joining and regrouping stored results."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from segeval.commands.evaluate.evaluation import STANDARD_FILES, Publisher
from segeval.commands.summarize import SummarizeOptions
from segeval.dataset.discovery import require_masks
from segeval.dataset.matching import match_names
from segeval.errors import UsageError, format_list, pluralize
from segeval.options.schema import declarations
from segeval.options.settings import StatisticsOptions
from segeval.pipeline.result import Result
from segeval.pipeline.runner import report_problems
from segeval.results.folder import (
    RUN_FILE,
    ResultFolder,
    refuse_dropping_cases,
    refuse_input_folder,
    refuse_other_command,
)
from segeval.results.joining import join_facts, joined_records, load_parts, only_copies
from segeval.results.store import RECORDS_FILE, SCORING_COMMANDS, StoredResult, copy_records, stored_inputs


def run_summarize(options: SummarizeOptions) -> Result:
    """Join shards or single-case results, or regroup one result. No image is read."""
    if not options.results:
        raise UsageError("RESULTS", "no result folder was given", "Name at least one")
    options.refuse_report_without(options.out)
    parts = load_parts([Path(folder) for folder in options.results])
    records = joined_records(parts)
    names = [record.case for record in records]
    if options.expect is not None:
        _refuse_other_cases(Path(options.expect), [record.case for record in records if "ref" in record.inputs])
        refuse_input_folder(Path(options.out or "-"), [Path(options.expect)])
    if options.out is not None:
        refuse_other_command(Path(options.out), SCORING_COMMANDS)
    options = _with_options_of_shards(options, [part for part in parts if "shard" in part.run])
    publisher = Publisher("summarize", names, parts[0].settings, options)
    unpaired = {name for part in parts for name in part.run.get("unpaired_predictions", ())}
    facts = {
        "unpaired_predictions": sorted(unpaired.difference(names)),
        "images": parts[0].run.get("images"),
        "scored_with": parts[0].run.get("scored_with", parts[0].run["versions"]),
    }
    with nullcontext() if options.out is None else ResultFolder(Path(options.out), STANDARD_FILES) as folder:
        if folder is not None:
            home, paths = folder.path.resolve(), [part.path.resolve() for part in parts]
            facts |= join_facts(folder.path, parts)
            if not options.overwrite:
                refuse_dropping_cases(folder.path, stored_inputs(only_copies(folder.path)), names)
            # run.json stays, as the folder may be the only copy of what is being summarised.
            folder.clear(keep=[RECORDS_FILE, RUN_FILE] if home in paths else [RECORDS_FILE])
            copy_records(folder, parts)
        report_problems(records, quiet=options.quiet)
        return publisher.publish(records, folder, facts)


def _with_options_of_shards(options: SummarizeOptions, shards: list[StoredResult]) -> SummarizeOptions:
    """A shard can neither judge limits nor make statistics, so those options must not get lost."""
    taken: dict[str, Any] = {}
    if not options.require:
        taken["require"] = list(dict.fromkeys(limit for shard in shards for limit in shard.run["require"]))
    for declared in declarations(StatisticsOptions):
        if getattr(options, declared.name) != declared.default:
            continue
        # In JSON, a tuple and a list are alike.
        default = json.dumps(declared.default)
        stored = (shard.run.get("statistics", {}).get(declared.name, declared.default) for shard in shards)
        values = sorted(set(map(json.dumps, stored)) - {default})
        if len(values) > 1:
            cause = f"the shards were given different values: {format_list(values)}"
            raise UsageError(declared.flag, cause, f"Give {declared.flag} to summarize")
        if values:
            taken[declared.name] = json.loads(values[0])
    return replace(options, **taken)


def _refuse_other_cases(expect: Path, names: list[str]) -> None:
    expected = require_masks(expect, "--expect")
    matches = match_names(expected, names)
    if absent := sorted(expected.keys() - matches.keys()):
        cause = f"no result for {pluralize(len(absent), 'reference')}: {format_list(absent)}"
        raise UsageError(expect, cause, "Score them, and give their result folders too")
    if stale := sorted(set(names) - set(matches.values())):
        cause = f"no reference for {pluralize(len(stale), 'result')}: {format_list(stale)}"
        raise UsageError(expect, cause, "Leave out the results of cases that are gone")
