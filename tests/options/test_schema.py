import dataclasses
import pickle

import pytest

from segeval.commands import find_subcommand, subcommand_names
from segeval.commands.evaluate import EvaluateOptions
from segeval.commands.volumes import VolumesOptions
from segeval.options.schema import declarations
from segeval.options.settings import Settings


@pytest.mark.parametrize("name", subcommand_names())
def test_a_commands_options_have_distinct_names_and_select_real_ones(name):
    options = find_subcommand(name).options
    names = [declared.name for declared in declarations(options)]
    assert len(names) == len(set(names))
    for field in dataclasses.fields(options):
        if "group" in field.metadata:
            only, without = field.metadata["group"]
            known = {word for declared in declarations(field.type) for word in (declared.name, *declared.groups)}
            assert {*only, *without} <= known


def test_flat_values_reach_their_groups_and_come_back():
    options = EvaluateOptions.from_flat({"jobs": "2", "tolerance": "1,2", "seed": 3, "label": {"core": [1, 3]}})
    assert (options.run.jobs, options.settings.metrics.tolerance) == (2, (1, 2))
    assert options.summary.statistics.subjects.seed == 3
    assert EvaluateOptions.from_flat(options.flat()) == options
    assert options.with_flat(seed=4).flat() == options.flat() | {"seed": 4}


def test_a_command_takes_only_what_it_offers():
    with pytest.raises(TypeError, match="no option 'tolerance'"):
        VolumesOptions.from_flat({"masks": "a", "tolerance": 2})


def test_the_label_file_is_read_once_and_settings_outlive_it(tmp_path):
    (path := tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "liver": 1}}')
    settings = Settings.from_flat({"labels": path})
    assert [label.name for label in settings.labels.named] == ["liver"]
    path.unlink()
    assert pickle.loads(pickle.dumps(settings)).labels == settings.labels
    assert Settings.from_stored(settings.stored()).labels == settings.labels
