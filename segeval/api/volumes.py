"""Volumes and outliers, with no reference."""

from functools import partial

from segeval.api.calling import python_call
from segeval.api.result import Result
from segeval.api.studying import Study
from segeval.options.volumes import VolumesOptions
from segeval.studies.cases import mask_settings
from segeval.studies.finding import mask_sets, within_regions
from segeval.studies.naming import Naming
from segeval.studies.outliers import FEWEST_TO_JUDGE, review_table
from segeval.studies.volumes import ROLE, Measured, lesion_table, measure_case, volume_summary, volume_table


def run_volumes(options: VolumesOptions) -> Result:
    """Measure each case and lesion, and rank the outliers: the tables `volumes`, `lesions`, `review` and `summary`."""
    settings = mask_settings(options)
    cases = within_regions(mask_sets({ROLE: (options.masks, "MASKS")}, options), options)
    study = Study("volumes", options, "summary", [options.masks, options.images, options.roi])
    with study.open(cases, ("volumes.csv", "lesions.csv", "review.csv")):
        studied = study.by_name(partial(measure_case, settings), cases)
        naming = Naming(list(studied.values()), [ROLE], settings)
        measured = {name: Measured(it.apart.grid, naming.renamed(it.apart.lesions)) for name, it in studied.items()}
        notes = {name: [note.removeprefix(f"{ROLE}: ") for note in it.notes] for name, it in studied.items()}
        study.note(*naming.notes)
        study.note_cases(notes)
        if len(measured) < FEWEST_TO_JUDGE:
            study.note(f"with fewer than {FEWEST_TO_JUDGE} cases, no case can be judged an outlier")
        volumes = study.with_status(volume_table(measured, naming.names), naming.names, notes)
        lesions = lesion_table(measured, naming.names)
        tables = {
            "volumes": volumes,
            "lesions": lesions,
            "review": review_table(volumes, lesions, options.outlier_score),
            "summary": volume_summary(volumes, naming.names),
        }
        return study.finish(tables, {"labels": naming.names}, naming.failure)


volumes = python_call(VolumesOptions, run_volumes)
